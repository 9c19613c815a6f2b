//! One object's state in one line.

use std::fmt::Write;

use serde_json::Value;

use crate::timeline::{
    Fields, JOB, POD, Record, STATEFULSET, Stage, Timeline, replicas_ready, wanted_replicas,
};
use crate::verdict::{job, statefulset};

pub(crate) fn state(record: &Record) -> String {
    let mut parts = if record.kind == JOB {
        of_job(&record.latest)
    } else if record.kind == POD {
        of_pod(record)
    } else if record.kind == STATEFULSET {
        of_statefulset(&record.latest)
    } else {
        of_any(&record.latest)
    };
    let finalizers: Vec<_> =
        record.latest["metadata"]["finalizers"].items().iter().map(Fields::text).collect();
    match (record.deleted, record.terminating) {
        (Some(_), _) => parts.push("deleted".to_owned()),
        (_, Some(_)) if finalizers.is_empty() => parts.push("terminating".to_owned()),
        (_, Some(_)) => parts.push(format!("terminating, held by finalizer {}", finalizers.join(", "))),
        _ => {}
    }
    parts.join(", ")
}

fn of_job(object: &Value) -> Vec<String> {
    let status = &object["status"];
    let total =
        |what: &str| status[what].count() + status["uncountedTerminatedPods"][what].items().len() as u64;
    let wanted = object["spec"]["completions"].as_u64().unwrap_or(1).max(total("succeeded"));
    let mut parts = vec![format!("{}/{wanted} succeeded", total("succeeded"))];
    for what in ["failed", "active"].into_iter().filter(|what| total(what) > 0) {
        parts.push(format!("{} {what}", total(what)));
    }
    if let Some(indexes) = status["failedIndexes"].as_str().filter(|indexes| !indexes.is_empty()) {
        parts.push(format!("failed indexes {indexes}"));
    }
    if object["spec"]["suspend"] == true {
        parts.push("suspended".to_owned());
    }
    let reason = job::success(object).map(|condition| condition["reason"].text());
    parts.extend(reason.filter(|reason| !matches!(*reason, "" | "CompletionsReached")).map(str::to_owned));
    parts
}

fn of_pod(pod: &Record) -> Vec<String> {
    let status = &pod.latest["status"];
    let mut parts = vec![status["phase"].as_str().unwrap_or("Pending").to_lowercase()];
    if status["phase"] == "Running" {
        parts.push(if pod.pod.ready { "ready" } else { "not ready" }.to_owned());
    }
    if let Some(reason) = status["reason"].as_str() {
        parts.push(format!("{reason}: {}", status["message"].text()));
    }
    let unscheduled = pod.latest.condition("PodScheduled").filter(|it| it["status"] == "False");
    parts.extend(unscheduled.map(|condition| condition["reason"].text().to_owned()));
    parts.extend(pod.pod.holds.iter().map(|hold| hold.reason.clone()));
    parts.extend(pod.latest.true_condition("DisruptionTarget").map(|it| it["reason"].text().to_owned()));
    parts
}

fn of_statefulset(object: &Value) -> Vec<String> {
    let (status, wanted) = (&object["status"], wanted_replicas(object));
    let ready = status["readyReplicas"].count();
    let mut parts = vec![format!("{ready}/{wanted} ready")];
    if status["availableReplicas"].count() < ready {
        parts.push(format!("{} available", status["availableReplicas"].count()));
    }
    if status["updatedReplicas"].count() < status["replicas"].count() {
        parts.push(format!(
            "{}/{} updated",
            status["updatedReplicas"].count(),
            statefulset::wanted_updates(object)
        ));
    }
    parts
}

fn of_any(object: &Value) -> Vec<String> {
    let generation = object["metadata"]["generation"].count();
    let describe = |condition: &Value| {
        let mut text = format!("{}={}", condition["type"].text(), condition["status"].text());
        let why: Vec<_> =
            ["reason", "message"].iter().filter_map(|field| condition[field].as_str()).collect();
        if !why.is_empty() {
            let _ = write!(text, " ({})", why.join(": "));
        }
        let observed =
            condition["observedGeneration"].as_u64().or(object["status"]["observedGeneration"].as_u64());
        if let Some(observed) = observed.filter(|observed| *observed < generation) {
            let _ = write!(text, " for generation {observed} of {generation}");
        }
        text
    };
    let conditions: Vec<_> = object["status"]["conditions"].items().iter().map(describe).collect();
    match &object["status"] {
        _ if !conditions.is_empty() => conditions,
        Value::Null => vec!["no status".to_owned()],
        status => vec![format!("status {status}")],
    }
}

/// Why a wait on this object ran out of time, and what to try.
pub(crate) fn why_pending(timeline: &Timeline, record: &Record) -> (&'static str, &'static str) {
    const LONGER: &str = "allow more time with `.within(..)` or KINDTEST_TIMEOUT_SCALE";
    let object = &record.latest;
    let pods = || timeline.live_pods_of(record).filter(|pod| pod.finished().is_none());
    if record.terminating.is_some() {
        ("it is still terminating", "see what holds it: a finalizer, or a container within its grace period")
    } else if record.kind == JOB && object["spec"]["suspend"] == true {
        ("it is suspended", "resume it")
    } else if record.kind == STATEFULSET && statefulset::updates_on_delete(object) && replicas_ready(object) {
        ("it updates a pod only when that is deleted (OnDelete)", "delete the pods that should be updated")
    } else if pods().any(|pod| !pod.reached(Stage::Scheduled)) {
        ("a pod is waiting for a node", LONGER)
    } else if pods().any(|pod| !pod.reached(Stage::Started)) {
        ("a pod has not started", LONGER)
    } else if pods().next().is_some() {
        ("it is still running", LONGER)
    } else if record.kind == JOB && record.finished().is_none() && object["status"]["failed"].count() > 0 {
        ("it is waiting to retry", LONGER)
    } else if record.kind.owns_pods() && record.finished().is_none() {
        ("it has no running pod", LONGER)
    } else {
        ("it still exists as shown below", "check that whatever should change it is running")
    }
}
