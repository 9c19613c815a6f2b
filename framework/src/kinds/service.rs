//! The pods behind a Service. It makes none, so it has no row in the table of workloads.

use std::time::Duration;

use serde_json::Value;

use crate::base::text::abridged;
use crate::timeline::{Fields, Kind, Object, POD, Record, Timeline};
use crate::verdict::pending::Cause;
use crate::verdict::{Verdict, pod};

pub(crate) static SLICE: Kind = Kind::known("discovery.k8s.io/v1", "EndpointSlice");
/// The label that gives an `EndpointSlice` to its Service.
pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// An endpoint that takes traffic for one of a Service's ports.
pub(crate) struct Endpoint<'a> {
    /// `None` for an address that somebody has entered by hand.
    pub pod: Option<&'a Record>,
    #[cfg_attr(not(feature = "exec"), allow(dead_code))]
    pub port: u16,
}

pub(crate) fn ports(service: &Record) -> &[Value] {
    service.latest["spec"]["ports"].items()
}

/// The TCP port with that number. Without one, the only port, or else the one for HTTP.
#[cfg_attr(not(feature = "exec"), allow(dead_code))]
pub(crate) fn port(service: &Record, number: Option<u16>) -> Result<&Value, String> {
    let tcp: Vec<_> = ports(service).iter().filter(|port| port["protocol"] == "TCP").collect();
    let is_wanted = |port: &&Value| match number {
        Some(number) => port["port"] == number,
        None => tcp.len() == 1 || port["name"] == "http",
    };
    let fallback = || tcp.iter().copied().find(|port| number.is_none() && port["port"] == 80);
    tcp.iter().copied().find(is_wanted).or_else(fallback).ok_or_else(|| {
        let numbers = tcp.iter().map(|port| port["port"].to_string()).collect::<Vec<_>>().join(", ");
        match number {
            _ if tcp.is_empty() => "has no TCP port".to_owned(),
            Some(number) => format!("has no port {number}, only {numbers}"),
            None => format!("has the ports {numbers}, and none was chosen"),
        }
    })
}

/// Its name leads straight to its pods' addresses, so nothing translates a port.
pub(crate) fn is_headless(service: &Record) -> bool {
    service.latest["spec"]["clusterIP"] == "None"
}

/// Oldest first. A null `port` stands for a headless Service that has none.
pub(crate) fn ready<'a>(timeline: &'a Timeline, service: &Record, port: &Value) -> Vec<Endpoint<'a>> {
    let is_its =
        |slice: &&Record| slice.exists() && slice.latest["metadata"]["labels"][SERVICE_NAME] == service.name;
    let mut endpoints = Vec::new();
    for slice in timeline.of_kind(&SLICE).filter(is_its) {
        let number = slice.latest["ports"].items().iter().find(|it| it["name"].text() == port["name"].text());
        let Some(number) =
            number.and_then(|it| u16::try_from(it["port"].count()).ok()).or(port.is_null().then_some(0))
        else {
            continue;
        };
        for endpoint in
            slice.latest["endpoints"].items().iter().filter(|it| it["conditions"]["ready"] != false)
        {
            let target = &endpoint["targetRef"];
            // The pod is asked too: slices lag, and `publishNotReadyAddresses` calls every pod ready.
            let pod = timeline
                .find(&POD, target["name"].text(), target["uid"].text())
                .filter(|pod| pod.is_ready() && selects(service, pod))
                .filter(|pod| !has_selector(service) || target_port(port, pod) == Some(number.into()));
            if pod.is_some() || target["kind"] != "Pod" {
                endpoints.push(Endpoint { pod, port: number });
            }
        }
    }
    // A pod with two addresses is in two slices.
    endpoints.sort_by_key(|endpoint| endpoint.pod.map(|pod| pod.id));
    endpoints.dedup_by(|one, other| one.pod.zip(other.pod).is_some_and(|(one, other)| one.id == other.id));
    endpoints
}

fn has_selector(service: &Record) -> bool {
    !service.latest["spec"]["selector"].pairs().is_empty()
}

/// The pod's port to which that of the Service leads now.
fn target_port(port: &Value, pod: &Record) -> Option<u64> {
    match &port["targetPort"] {
        name @ Value::String(_) => {
            declared(&pod.latest).find(|it| it["name"] == *name)?["containerPort"].as_u64()
        }
        number => Some(number.count()),
    }
}

fn selects(service: &Record, pod: &Record) -> bool {
    pod.is_active() && pod.has_labels(service.latest["spec"]["selector"].pairs().iter())
}

/// Whether each of its ports has an endpoint, or exactly `count` of them.
pub(crate) fn are_ready(
    timeline: &Timeline,
    service: &Record,
    count: Option<usize>,
    now: Duration,
) -> Verdict {
    let selector = service.latest["spec"]["selector"].pairs();
    // That a misspelled selector has no endpoints proves nothing.
    let has_selected =
        selector.is_empty() || timeline.of_kind(&POD).any(|pod| pod.has_labels(selector.iter()));
    // Slices lag behind a pod that has become ready, and behind a new Service.
    let is_up_to_date = |port: &Value, count: usize| {
        let serves =
            |pod: &&Record| pod.is_ready() && selects(service, pod) && target_port(port, pod).is_some();
        selector.is_empty() || timeline.of_kind(&POD).filter(serves).count() == count
    };
    let of_port = |port: &Value| {
        let proven =
            |endpoint: &Endpoint<'_>| endpoint.pod.map_or(Verdict::Met(()), |pod| pod::ready(pod, now));
        let mut verdicts: Vec<_> = ready(timeline, service, port).iter().map(proven).collect();
        match count {
            Some(count) if verdicts.len() == count && is_up_to_date(port, count) => Verdict::all(verdicts),
            Some(_) => Verdict::Pending,
            None if verdicts.contains(&Verdict::Met(())) => Verdict::Met(()),
            None => verdicts.drain(..).next().unwrap_or(Verdict::Pending),
        }
    };
    let ports = if ports(service).is_empty() { &[Value::Null] } else { ports(service) };
    Verdict::all(ports.iter().map(of_port).chain([Verdict::when(has_selected && service.exists())]))
}

/// A fault of the Service itself, which no pod that exists or is to come can mend.
pub(crate) fn fault(timeline: &Timeline, service: &Record, only: Option<&Value>) -> Option<Cause> {
    fault_among(timeline, Record::is_active, service, only)
}

pub(crate) struct Fault {
    pub cause: Cause,
    /// None of its ports works.
    pub is_total: bool,
    /// It matches no pod, so one that comes later could mend it.
    pub lacks_pods: bool,
    /// It goes with a workload, whose pods have none of its labels. One for a role that no pod has yet shares some.
    pub misses_its_workload: bool,
}

/// `wanted` is a number or a name.
pub(crate) fn port_called<'a>(service: &'a Value, wanted: &Value) -> Option<&'a Value> {
    service["spec"]["ports"].items().iter().find(|it| it["port"] == *wanted || it["name"] == *wanted)
}

/// What is wrong with that one port of a Service whose selector is sound.
pub(crate) fn fault_of_port(timeline: &Timeline, service: &Record, wanted: &Value) -> Option<Cause> {
    lasting_fault(timeline, service).filter(|fault| !fault.lacks_pods)?;
    fault(timeline, service, Some(port_called(&service.latest, wanted)?))
}

/// As `fault`, where pods that were meant to end count too, even deleted ones, since a Service may be for those of a Job.
pub(crate) fn lasting_fault(timeline: &Timeline, service: &Record) -> Option<Fault> {
    let counts = |it: &Record| it.terminating.is_none() || (it.kind == POD && !pod::restarts_always(it));
    let of = |port| fault_among(timeline, counts, service, port);
    let cause = of(None).filter(|_| service.latest["spec"]["type"] != "ExternalName" && service.exists())?;
    let is_total = ports(service).iter().all(|port| of(Some(port)).is_some());
    // No port is this one, so only the selector is judged.
    let lacks_pods = of(Some(&Value::Null)).is_some();
    Some(Fault { cause, is_total, lacks_pods, misses_its_workload: misses_its_workload(timeline, service) })
}

/// A ready pod that declares ports, but none of those to which its Service leads.
pub(crate) struct Mismatch {
    pub pod: String,
    pub uid: String,
    pub targets: Vec<u16>,
    pub declared: Vec<u16>,
}

/// That alone is no fault, since a container need not declare all of its ports.
pub(crate) fn mismatch(timeline: &Timeline, service: &Record) -> Option<Mismatch> {
    let is_routed =
        has_selector(service) && !is_headless(service) && service.latest["spec"]["type"] != "ExternalName";
    let pod = timeline.of_kind(&POD).find(|pod| is_routed && selects(service, pod) && pod.is_ready())?;
    let tcp = |port: &Value, field: &str| {
        u16::try_from(port[field].as_u64()?).ok().filter(|_| port["protocol"] == "TCP")
    };
    let leads_nowhere = |port: &&Value| {
        let target = &port["targetPort"];
        target.is_string() && declared(&pod.latest).all(|it| it["name"] != *target)
    };
    let may_work = ports(service).iter().filter(|port| !leads_nowhere(port));
    let targets: Vec<_> = may_work.map(|port| tcp(port, "targetPort")).collect::<Option<_>>()?;
    let declared: Vec<_> = declared(&pod.latest).filter_map(|port| tcp(port, "containerPort")).collect();
    let is_known = |target: &u16| declared.contains(target) || is_probed(pod, *target);
    (!declared.is_empty() && !targets.is_empty() && !targets.iter().any(is_known)).then(|| Mismatch {
        pod: pod.name.clone(),
        uid: pod.uid.clone(),
        targets,
        declared,
    })
}

fn misses_its_workload(timeline: &Timeline, service: &Record) -> bool {
    let selector = service.latest["spec"]["selector"].pairs();
    let shares_owner = |it: &Record| {
        let owners = service.latest.owner_references();
        it.latest.owner_references().iter().any(|one| owners.iter().any(|other| one["uid"] == other["uid"]))
    };
    let goes_with_it = |it: &&Record| it.exists() && (it.name() == service.name() || shares_owner(it));
    let templates = timeline.records().iter().filter(goes_with_it).map(|it| &it.latest["spec"]["template"]);
    let labels: Vec<_> = templates.map(|it| &it["metadata"]["labels"]).filter(|it| it.is_object()).collect();
    let is_unrelated = |labels: &&Value| selector.iter().all(|(key, value)| labels[key] != *value);
    let is_for_one_replica = selector.iter().any(|(key, _)| *key == "statefulset.kubernetes.io/pod-name");
    !labels.is_empty() && labels.iter().all(is_unrelated) && !is_for_one_replica
}

/// The workload's pod template, if the Service has a selector that matches it.
pub(crate) fn selected_template<'a>(service: &Value, workload: &'a Value) -> Option<&'a Value> {
    let (selector, spec) = (service["spec"]["selector"].pairs(), &workload["spec"]);
    let template = if workload["kind"] == "Pod" { workload } else { &spec["template"] };
    [template, &spec["jobTemplate"]["spec"]["template"]].into_iter().find(|template| {
        !selector.is_empty()
            && selector.iter().all(|(key, value)| template["metadata"]["labels"][key] == *value)
    })
}

fn fault_among(
    timeline: &Timeline,
    counts: fn(&Record) -> bool,
    service: &Record,
    only: Option<&Value>,
) -> Option<Cause> {
    let selector = service.latest["spec"]["selector"].pairs();
    if selector.is_empty() {
        return None;
    }
    let pods = || timeline.of_kind(&POD).filter(|pod| counts(pod));
    let mut specs: Vec<_> =
        pods().filter(|pod| pod.has_labels(selector.iter())).map(|pod| &pod.latest).collect();
    specs.extend(
        timeline
            .records()
            .iter()
            .filter(|it| counts(it))
            .filter_map(|it| selected_template(&service.latest, &it.latest)),
    );
    if specs.is_empty() {
        let terms = |labels: &Value| {
            labels.pairs().iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
        };
        let mismatches = |pod: &&Record| {
            selector.iter().filter(|(key, value)| pod.latest["metadata"]["labels"][*key] != **value).count()
        };
        let mut nearest: Vec<_> = pods().collect();
        nearest.sort_by_key(mismatches);
        let others = abridged(
            nearest
                .iter()
                .map(|pod| format!("{} has {}", pod.label(), terms(&pod.latest["metadata"]["labels"]))),
            2,
        );
        let others = if others.is_empty() { "there is no pod".to_owned() } else { others.join("; ") };
        let text =
            format!("its selector {} matches no pod ({others})", terms(&service.latest["spec"]["selector"]));
        return Some(Cause::new(text, "compare the selector with the labels of the pod template"));
    }
    let protocol = |port: &'_ Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    let named = |name: &str| {
        let all = specs.iter().flat_map(|spec| declared(spec));
        all.filter(|port| port["name"] == name).map(protocol).collect::<Vec<_>>()
    };
    ports(service).iter().filter(|port| only.is_none_or(|only| only == *port)).find_map(|port| {
        let (name, wanted) = (port["targetPort"].as_str()?, protocol(port));
        match &named(name)[..] {
            [] => Some(Cause::new(
                format!("its targetPort {name} is wrong: {}", declared_ports(specs[0])),
                "give the container's port that name",
            )),
            protocols if protocols.contains(&wanted) => None,
            [other, ..] => Some(Cause::new(
                format!("its targetPort {name} is for {wanted}, and the container's port for {other}"),
                "give both the same protocol",
            )),
        }
    })
}

/// Why there are not the endpoints that a wait wants.
pub(crate) fn why_pending(timeline: &Timeline, service: &Record) -> String {
    let count = ports(service).iter().map(|port| ready(timeline, service, port).len()).min().unwrap_or(0);
    let pods: Vec<_> = timeline.of_kind(&POD).filter(|pod| selects(service, pod)).collect();
    match pods.iter().filter(|pod| pod.is_ready()).count() {
        _ if service.latest["spec"]["selector"].pairs().is_empty() => {
            format!("it has no selector, and {count} ready endpoints")
        }
        _ if pods.is_empty() => "its selector matches no pod yet".to_owned(),
        0 => "its pods are not ready".to_owned(),
        ready => format!("{ready} of its {} pods are ready", pods.len()),
    }
}

fn declared(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.containers().flat_map(|container| container["ports"].items())
}

pub(crate) fn declared_ports(pod: &Value) -> String {
    let describe = |port: &Value| {
        format!(
            "{}{}",
            port["containerPort"],
            port["name"].as_str().map(|name| format!(" ({name})")).unwrap_or_default()
        )
    };
    let ports: Vec<_> = declared(pod).map(describe).collect();
    if ports.is_empty() {
        "the pod declares no port".to_owned()
    } else {
        format!("the pod declares port {}", ports.join(", "))
    }
}

/// Whether the kubelet, which dials the pod's address as a Service does, probes that port for readiness.
pub(crate) fn is_probed(pod: &Record, port: u16) -> bool {
    let is_it = |probed: &Value| {
        *probed == port
            || declared(&pod.latest).any(|it| it["name"] == *probed && it["containerPort"] == port)
    };
    let mut probes = pod.containers().flat_map(|container| {
        ["httpGet", "tcpSocket", "grpc"].map(|kind| &container["readinessProbe"][kind])
    });
    probes.any(|probe| probe.is_object() && probe["host"].is_null() && is_it(&probe["port"]))
}
