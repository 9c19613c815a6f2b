//! The step for Services, and for the webhooks that call them.

use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use super::collector::Stop;
use super::rights::{self, Right};
use super::state::RunState;
use super::work;
use crate::api::Collection;
use crate::base::uptime;
use crate::isolation::{Name, installs};
use crate::kinds::service::{self, Fault, Mismatch};
use crate::timeline::{Fields, Kind};
use crate::verdict::goal::Goal;
use crate::verdict::patience;
use crate::verdict::pending::Cause;
use crate::waiting::{Subject, Waiter, dial, waiter};
use crate::{Applied, Error, ErrorKind, ServiceHandle, Wait};

const BETWEEN_DIALS: Duration = Duration::from_secs(1);

const TO_MAKE_OR_LABEL_PODS: &[Right] = &[
    ("create", "", "pods"),
    ("patch", "", "pods"),
    ("update", "", "pods"),
    ("create", "apps", "deployments"),
    ("create", "apps", "statefulsets"),
    ("create", "apps", "daemonsets"),
];

pub(super) async fn judge(state: &RunState<'_>) -> Result<(), Stop> {
    let services = judge_services(state).await;
    services.and(judge_webhooks(state).await)
}

async fn judge_services(state: &RunState<'_>) -> Result<(), Stop> {
    let (began, mut outcome) = (Instant::now(), Ok(()));
    let mut services = Vec::new();
    for service in state.applied.iter().flat_map(Applied::of::<Service>) {
        // One in `kube-system`, say, may be for pods that this cluster need not have.
        if is_the_tests(state, &service.subject.scope.namespace)
            || workload_of(state, &service).await.is_some()
        {
            services.push(service);
        }
    }
    // The operator's own has no pod, and is meant to have none.
    let stand_ins = &state.namespace.test.session.stand_ins;
    services.retain(|service| !stand_ins.are_selected_by(service.name()));
    let shipped = services.len();
    let of_operator =
        work::made(state).into_iter().filter(|(_, made)| made.kind == Kind::of_type::<Service>());
    services.extend(
        of_operator.map(|(_, made)| ServiceHandle::new(work::subject(&state.namespace.scope, &made))),
    );
    let any_fault = async |service: &ServiceHandle| match fault(service).await {
        Ok(fault) if !state.options.is_simulated() && !fault.as_ref().is_some_and(|it| it.is_total) => {
            Ok(wrong_number(service).await.unwrap_or_default().or(fault))
        }
        fault => fault,
    };
    let faults = join_all(services.iter().map(any_fault)).await;
    for (index, (service, fault)) in services.iter().zip(faults).enumerate() {
        let Ok(Some(Fault { cause, is_total, lacks_pods, misses_its_workload })) = fault else { continue };
        let namespace = &service.subject.scope.namespace;
        let workload = if lacks_pods { workload_of(state, service).await } else { None };
        let astray = workload.filter(|it| it.scope.namespace != *namespace);
        let cause = astray.map_or(cause, |it| {
            let text = format!(
                "it is in namespace {namespace}, and {}, which it selects, in {}",
                it.label(),
                it.scope.namespace
            );
            Cause::new(text, "put the two into one namespace")
        });
        // The operator has made both, and has settled.
        let is_final = astray.is_some() || (index >= shipped && misses_its_workload);
        let label = service.to_string();
        if !is_total {
            state.warn(&label, &format!("{}; another of its ports works", cause.text));
        } else if lacks_pods
            && !is_final
            && (state.operator.is_some() || rights::any_has(state, TO_MAKE_OR_LABEL_PODS, namespace).await)
        {
            state.warn(&label, &format!("{}; an operator of this run may yet make or label one", cause.text));
        } else {
            let error = Error::new(ErrorKind::Failed, format!("{label} leads nowhere: {}", cause.text))
                .advise(cause.advice);
            outcome = outcome.and(state.collector.broken(&label, began, error));
        }
    }
    outcome
}

/// The run's workload that has the Service's name and namespace, or else one that it selects, in whatever namespace.
async fn workload_of<'a>(state: &'a RunState<'_>, service: &ServiceHandle) -> Option<&'a Arc<Subject>> {
    let subjects = state.applied.iter().flat_map(|applied| &applied.subjects);
    let workloads = subjects.filter(|it| crate::kinds::TABLE.iter().any(|entry| *entry.kind == it.kind));
    let is_namesake = |it: &&Arc<Subject>| {
        it.name() == service.name() && it.scope.namespace == service.subject.scope.namespace
    };
    if let Some(namesake) = workloads.clone().find(is_namesake) {
        return Some(namesake);
    }
    let service = latest(&service.subject).await.ok()?;
    for workload in workloads {
        if latest(workload).await.is_ok_and(|it| service::selected_template(&service, &it).is_some()) {
            return Some(workload);
        }
    }
    None
}

pub(super) fn latest(subject: &Arc<Subject>) -> Wait<Value> {
    subject.wait(async |subject, terms| waiter::latest(&subject, &terms).await)
}

pub(super) fn is_the_tests(state: &RunState<'_>, namespace: &str) -> bool {
    let is_it = |subject: &Arc<Subject>| subject.kind.name == "Namespace" && subject.name() == namespace;
    namespace == state.namespace.name()
        || state.applied.iter().any(|applied| applied.subjects.iter().any(is_it))
}

/// What is wrong with its selector or the names of its target ports, by the pods and workloads so far.
fn fault(service: &ServiceHandle) -> Wait<Option<Fault>> {
    service.wait(async |subject, terms| {
        let recorder = &subject.source(&terms.context).await?.recorder;
        recorder.catch_up(&terms.context, &Collection::of("Pod", &recorder.namespace).all()).await?;
        let read = || Waiter::new(&subject, &terms, Goal::past("to exist")).read(service::lasting_fault);
        if read().await?.is_none() {
            return Ok(None);
        }
        // A workload that has no pod may not be on record yet.
        for entry in crate::kinds::TABLE {
            recorder
                .catch_up(&terms.context, &Collection::of(&entry.kind.name, &recorder.namespace).all())
                .await?;
        }
        read().await
    })
}

/// Whether its pod listens on a port that it declares, and for all of the patience on none to which the Service leads.
fn wrong_number(service: &ServiceHandle) -> Wait<Option<Fault>> {
    service.wait(async |subject, terms| {
        let read = Waiter::new(&subject, &terms, Goal::past("to exist")).read(service::mismatch);
        let Some(Mismatch { pod, uid, targets, declared }) = read.await? else { return Ok(None) };
        let first_open = async |ports: &[u16]| {
            for port in ports {
                let dialling = dial::is_refused(&subject.scope, &pod, &uid, *port);
                if !terms.context.bound("a pod to answer", dialling).await?? {
                    return Ok(Some(*port));
                }
            }
            Ok::<_, Error>(None)
        };
        // A pod without a readiness probe is ready before it listens.
        let (mut since, mut is_listening) = (Instant::now(), false);
        while first_open(&targets).await?.is_none() {
            if !is_listening && first_open(&declared).await?.is_some() {
                (since, is_listening) = (Instant::now(), true);
            }
            let after_next_try = std::time::Instant::now() + 3 * BETWEEN_DIALS;
            let is_last_try = terms.context.deadline().is_some_and(|deadline| deadline < after_next_try);
            if is_last_try || patience::has_run_out(terms.patience, uptime::elapsed(since)) {
                // A pod that has gone meanwhile refuses them all.
                let Some(open) = first_open(&declared).await?.filter(|_| is_listening) else { break };
                let text =
                    format!("pod {pod} refuses its targetPort {}, and listens on port {open}", targets[0]);
                let cause = Cause::new(text, "set the targetPort to the container's port");
                return Ok(Some(Fault {
                    cause,
                    is_total: true,
                    lacks_pods: false,
                    misses_its_workload: false,
                }));
            }
            tokio::time::sleep(BETWEEN_DIALS).await;
        }
        Ok(None)
    })
}

/// One that no request has reached would otherwise seem to pass.
async fn judge_webhooks(state: &RunState<'_>) -> Result<(), Stop> {
    let (began, mut outcome) = (Instant::now(), Ok(()));
    let mut configurations: Vec<_> = state.applied.iter().flat_map(Applied::all).collect();
    configurations.retain(|object| object.kind().ends_with("WebhookConfiguration"));
    for configuration in configurations {
        let Ok(object) = configuration.object().await else { continue };
        let services =
            object.data["webhooks"].items().iter().map(|webhook| &webhook["clientConfig"]["service"]);
        let called: BTreeSet<_> = services
            .filter_map(|it| Some((it["namespace"].as_str()?, it["name"].as_str()?, it["port"].as_u64()?)))
            .collect();
        let label = configuration.to_string();
        for (namespace, name, port) in called {
            let what = format!("service {name} of namespace {namespace}");
            let service = look_up(state, Collection::of("Service", namespace), name);
            let why = match state.collector.require(&label, service).await? {
                Found::Object(service) if has_port(&service, &port.into()) => continue,
                Found::Unreadable => continue,
                Found::Object(_) => format!("port {port} of {what}, which has no such port"),
                Found::Nothing if rights::any_has(state, &[("create", "", "services")], namespace).await => {
                    state.warn(
                        &label,
                        &format!("it calls {what}, which an operator of this run has yet to make"),
                    );
                    continue;
                }
                Found::Nothing => format!("{what}, which does not exist"),
            };
            let mut services = state.applied.iter().flat_map(Applied::of::<Service>);
            let advice = if namespace != state.namespace.name()
                && services.any(|service| service.name() == name)
            {
                format!("if this must be installed into namespace {namespace}, pass --namespace {namespace}")
            } else {
                "compare that with the name and the ports of its Service".to_owned()
            };
            let error = Error::new(ErrorKind::Failed, format!("{label} calls {why}")).advise(advice);
            outcome = outcome.and(state.collector.broken(&label, began, error));
        }
    }
    outcome
}

pub(super) enum Found {
    Object(Value),
    Nothing,
    Unreadable,
}

/// An object that another names. It is an error if only an install that the test has not named has it.
pub(super) fn look_up(state: &RunState<'_>, collection: Collection, name: &str) -> Wait<Found> {
    let (session, name) = (state.namespace.test.session.clone(), name.to_owned());
    state.namespace.wait(async move |scope, terms| {
        match scope.api.under(&terms.context).get(&collection, &name).await {
            Ok(Some(object)) => {
                installs::check_named(&session, &Name::of(&collection, &name)).map(|()| Found::Object(object))
            }
            Ok(None) => Ok(Found::Nothing),
            Err(error) if error.kind() == ErrorKind::Forbidden => Ok(Found::Unreadable),
            Err(error) => Err(error),
        }
    })
}

/// `port` is a number or a name.
pub(super) fn has_port(service: &Value, port: &Value) -> bool {
    service["spec"]["type"] == "ExternalName" || service::port_called(service, port).is_some()
}
