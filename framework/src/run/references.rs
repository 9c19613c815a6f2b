//! The steps for Ingresses and autoscalers, which Kubernetes accepts whether or not what they name exists.

use std::sync::Arc;

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::time::Instant;

use super::collector::Stop;
use super::rights::{self, Right};
use super::services::{Found, has_port, is_the_tests, latest, look_up};
use super::state::{Reference, RunState};
use crate::api::Collection;
use crate::kinds::service;
use crate::timeline::{Fields, Kind, WriteRecord};
use crate::verdict::autoscaler::{self, is_autoscaler};
use crate::verdict::goal::Goal;
use crate::verdict::pending::Cause;
use crate::waiting::{Subject, Waiter};
use crate::{Error, ErrorKind, Wait};

/// With this for a port, AWS' load balancer takes the Service's name for that of an action in an annotation.
const NO_SERVICE: &str = "use-annotation";

const TO_MAKE_A_SERVICE: &[Right] = &[("create", "", "services")];
const TO_MAKE_A_WORKLOAD: &[Right] = &[("create", "apps", "deployments"), ("create", "apps", "statefulsets")];

/// Custom resources that many charts ship, and from which no operator makes a Service or a workload of theirs.
const MAKE_NOTHING: &[&str] = &[
    "BackendConfig",
    "Certificate",
    "ClusterIssuer",
    "DestinationRule",
    "ExternalSecret",
    "FrontendConfig",
    "GRPCRoute",
    "HTTPRoute",
    "Issuer",
    "ManagedCertificate",
    "Middleware",
    "PodMonitor",
    "Probe",
    "PrometheusRule",
    "ScaledObject",
    "SealedSecret",
    "SecretProviderClass",
    "ServiceMonitor",
    "VerticalPodAutoscaler",
    "VirtualService",
];

enum Fault {
    Absent,
    LacksPort,
    /// The Service's other ports may work.
    DeadPort(Cause),
}

pub(super) async fn judge(state: &mut RunState<'_>) -> Result<(), Stop> {
    let mut outcome = judge_metrics(state).await;
    for reference in all(state).await {
        match fault(state, &reference).await? {
            None => {}
            Some(Fault::Absent) if state.options.test.is_some() => state.left_to_command.push(reference),
            Some(fault) => outcome = outcome.and(report(state, &reference, fault).await),
        }
    }
    outcome
}

pub(super) async fn judge_after_command(state: &RunState<'_>) -> Result<(), Stop> {
    let mut outcome = Ok(());
    for reference in &state.left_to_command {
        match fault(state, reference).await? {
            None => {}
            // A tidy test removes what it has made.
            Some(Fault::Absent) if command_has_written(state, reference) => {}
            Some(fault) => outcome = outcome.and(report(state, reference, fault).await),
        }
    }
    outcome
}

async fn judge_metrics(state: &RunState<'_>) -> Result<(), Stop> {
    let (subjects, mut outcome) = (state.applied.iter().flat_map(|applied| &applied.subjects), Ok(()));
    for subject in subjects.filter(|it| is_autoscaler(&it.kind)) {
        let Ok(object) = latest(subject).await else { continue };
        let (Some(resource), label) = (autoscaler::unmeasured_resource(&object), subject.label()) else {
            continue;
        };
        let error = Error::new(
            ErrorKind::Failed,
            format!("{label} scales on the resource {resource:?}, which is not measured"),
        )
        .advise("name cpu or memory, or use a metric of the type Pods");
        outcome = outcome.and(state.collector.broken(&label, Instant::now(), error));
    }
    outcome
}

async fn all(state: &RunState<'_>) -> Vec<Reference> {
    let mut references = Vec::new();
    for subject in state.applied.iter().flat_map(|applied| &applied.subjects) {
        let targets_of = match (&*subject.kind.name, subject.kind.group()) {
            ("Ingress", "networking.k8s.io") => backends,
            _ if is_autoscaler(&subject.kind) => scaled,
            _ => continue,
        };
        let Ok(object) = latest(subject).await else { continue };
        for (kind, name, port) in targets_of(&object["spec"]) {
            let (from, namespace) = (subject.label(), subject.scope.namespace.clone());
            let reference = Reference { from, namespace, kind, name: name.to_owned(), port: port.clone() };
            // One in `kube-system`, say, is for what this cluster need not have.
            let is_for_this_run =
                is_the_tests(state, &reference.namespace) || namesakes(state, &reference).next().is_some();
            if is_for_this_run && !references.contains(&reference) {
                references.push(reference);
            }
        }
    }
    references
}

/// The run's objects of that kind and name, in whatever namespace.
fn namesakes<'a>(
    state: &'a RunState<'_>,
    reference: &'a Reference,
) -> impl Iterator<Item = &'a Arc<Subject>> {
    let subjects = state.applied.iter().flat_map(|applied| &applied.subjects);
    subjects.filter(|it| it.kind.name == reference.kind.name && it.name() == reference.name)
}

fn backends(ingress: &Value) -> Vec<(Kind, &str, &Value)> {
    let paths = ingress["rules"].items().iter().flat_map(|rule| rule["http"]["paths"].items());
    let services =
        paths.map(|path| &path["backend"]).chain([&ingress["defaultBackend"]]).map(|it| &it["service"]);
    services
        .filter(|it| it.is_object() && it["port"]["name"] != NO_SERVICE)
        .map(|it| {
            let port = it["port"].get("name").unwrap_or(&it["port"]["number"]);
            (Kind::known("v1", "Service"), it["name"].text(), port)
        })
        .collect()
}

fn scaled(autoscaler: &Value) -> Vec<(Kind, &str, &Value)> {
    let target = &autoscaler["scaleTargetRef"];
    vec![(Kind::of(target), target["name"].text(), &Value::Null)]
}

async fn fault(state: &RunState<'_>, reference: &Reference) -> Result<Option<Fault>, Stop> {
    let Reference { from, namespace, kind, name, port } = reference;
    let Some(collection) = state.collector.require(from, served(state, kind, namespace)).await? else {
        return Ok(Some(Fault::Absent));
    };
    Ok(match state.collector.require(from, look_up(state, collection, name)).await? {
        Found::Nothing => Some(Fault::Absent),
        Found::Object(service) if !port.is_null() && !has_port(&service, port) => Some(Fault::LacksPort),
        Found::Object(_) if !port.is_null() => dead_port(state, reference).await.map(Fault::DeadPort),
        Found::Object(_) | Found::Unreadable => None,
    })
}

async fn dead_port(state: &RunState<'_>, reference: &Reference) -> Option<Cause> {
    let shipped = namesakes(state, reference).find(|it| it.scope.namespace == reference.namespace)?;
    let port = reference.port.clone();
    let read = shipped.wait(async move |subject, terms| {
        let waiter = Waiter::new(&subject, &terms, Goal::past("to exist"));
        waiter.read(|timeline, it| service::fault_of_port(timeline, it, &port)).await
    });
    read.await.ok()?
}

/// The autoscalers' controller goes by group and kind, in any version.
fn served(state: &RunState<'_>, kind: &Kind, namespace: &str) -> Wait<Option<Collection>> {
    let (kind, namespace) = (kind.clone(), namespace.to_owned());
    state.namespace.wait(async move |scope, terms| {
        let api = scope.api.under(&terms.context);
        if let Some(collection) = api.discover(&kind, &namespace).await? {
            return Ok(Some(collection));
        }
        let is_it = |it: &Kind| it.group() == kind.group() && autoscaler::means(&kind.name, it);
        let resource = api.resources().await?.into_iter().find(|it| is_it(&it.kind));
        Ok(resource.map(|it| Collection::new(it.kind, &it.plural, Some(&namespace))))
    })
}

async fn report(state: &RunState<'_>, reference: &Reference, fault: Fault) -> Result<(), Stop> {
    let Reference { from, namespace, kind, name, port } = reference;
    let target = kind.label(name);
    let mut advice = format!("compare that with the manifest of the {}", kind.name).into();
    let why = match fault {
        Fault::LacksPort => format!("port {port} of {target}, which has no such port"),
        Fault::DeadPort(cause) => {
            advice = cause.advice;
            format!("port {port} of {target}, and {}", cause.text)
        }
        Fault::Absent if may_be_made(state, reference).await => {
            state.warn(from, &format!("it names {target}, which something else has yet to make"));
            return Ok(());
        }
        Fault::Absent if namesakes(state, reference).any(|it| it.scope.namespace != *namespace) => {
            advice = "put the two into one namespace".into();
            format!("{target}, which is not in its namespace, {namespace}")
        }
        Fault::Absent if port.is_null() => {
            format!("{target}, which does not exist in apiVersion {:?}", kind.api_version)
        }
        Fault::Absent => format!("{target}, which does not exist"),
    };
    let error = Error::new(ErrorKind::Failed, format!("{from} names {why}")).advise(advice);
    state.collector.broken(from, Instant::now(), error)
}

/// A custom resource may have an operator that this run lacks, and a long test has not all of its writes on record.
async fn may_be_made(state: &RunState<'_>, reference: &Reference) -> bool {
    let applied = state.applied.iter().flat_map(|applied| &applied.subjects).map(|it| &it.kind);
    let mut kinds = applied.chain(state.of_command.iter().map(|it| &it.kind));
    let to_make = if reference.port.is_null() { TO_MAKE_A_WORKLOAD } else { TO_MAKE_A_SERVICE };
    let has_lost_writes =
        state.namespace.test.recorder.timeline().programs.iter().any(|it| it.writes.omitted > 0);
    has_lost_writes
        || kinds.any(|kind| kind.is_extension() && !MAKE_NOTHING.contains(&&*kind.name))
        || rights::any_has(state, to_make, &reference.namespace).await
}

fn command_has_written(state: &RunState<'_>, reference: &Reference) -> bool {
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", &reference.kind.name)).plural;
    let is_it = |write: &WriteRecord| {
        write.status < 300
            && (&write.namespace, &write.name) == (&reference.namespace, &reference.name)
            && write.resource.split('.').next() == Some(&plural)
    };
    let timeline = state.namespace.test.recorder.timeline();
    timeline.programs.iter().any(|it| it.writes.kept.iter().any(is_it))
}
