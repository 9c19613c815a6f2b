//! What a `HorizontalPodAutoscaler` can measure, and the fewest replicas that it allows. Its controller takes 15 s to see
//! to those.

use serde_json::Value;

use super::pending::Cause;
use crate::timeline::{Fields, Kind, Record, Timeline};

pub(crate) fn is_autoscaler(kind: &Kind) -> bool {
    kind.name == "HorizontalPodAutoscaler" && kind.group() == "autoscaling"
}

/// Its controller takes a kind as it is spelled, or in lower case.
pub(crate) fn means(written: &str, kind: &Kind) -> bool {
    written == kind.name || written == kind.name.to_lowercase()
}

/// The API server takes any name, but the kubelet measures only two resources.
pub(crate) fn unmeasured_resource(autoscaler: &Value) -> Option<&str> {
    let metrics = autoscaler["spec"]["metrics"].items().iter();
    let sources = metrics.flat_map(|metric| [&metric["resource"], &metric["containerResource"]]);
    sources.filter_map(|source| source["name"].as_str()).find(|name| !matches!(*name, "cpu" | "memory"))
}

pub(crate) fn is_below_minimum(timeline: &Timeline, workload: &Record) -> bool {
    why_pending(timeline, workload).is_some()
}

pub(crate) fn why_pending(timeline: &Timeline, workload: &Record) -> Option<Cause> {
    // An autoscaler leaves alone what is scaled to zero.
    let replicas = workload.latest["spec"]["replicas"].as_u64().filter(|replicas| *replicas > 0)?;
    let mut autoscalers = timeline.records().iter().filter(|it| is_autoscaler(&it.kind) && it.is_active());
    autoscalers.find_map(|autoscaler| {
        let spec = &autoscaler.latest["spec"];
        let target = &spec["scaleTargetRef"];
        let is_its = means(target["kind"].text(), &workload.kind) && target["name"] == workload.name;
        let minimum = spec["minReplicas"].as_u64().filter(|minimum| is_its && *minimum > replicas)?;
        Some(Cause::under_way(format!("{} has yet to scale it to {minimum} replicas", autoscaler.label())))
    })
}
