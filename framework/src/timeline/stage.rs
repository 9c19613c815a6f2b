use std::fmt;

use serde_json::Value;

use super::{Fields, JOB, POD, Record, STATEFULSET};

/// A point in the life of an object, as a [`Lifecycle`](crate::Lifecycle) reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The object exists.
    Created,
    /// A Job was suspended.
    Suspended,
    /// A suspended Job was resumed.
    Resumed,
    /// A pod was given a node.
    Scheduled,
    /// A Job has had its first pod; a pod has run one of its main containers.
    Started,
    /// A pod, or every replica of a StatefulSet, was ready.
    Ready,
    /// A container of a pod was started again.
    Restarted,
    /// A pod was evicted or preempted.
    Evicted,
    /// A Job completed; a pod succeeded.
    Completed,
    /// A Job or a pod failed.
    Failed,
    /// The object is gone.
    Deleted,
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The stages that the record's latest state adds. Each follows from the object's own stream, and
/// none from a state that a quick object may skip.
pub(super) fn reached(record: &Record) -> Vec<Stage> {
    let (object, status) = (&record.latest, &record.latest["status"]);
    let mut stages = Vec::new();
    let mut once = |stage: Stage, holds: bool| {
        if holds && !record.reached(stage) {
            stages.push(stage);
        }
    };
    once(Stage::Created, true);
    if record.kind == JOB {
        let uncounted = &status["uncountedTerminatedPods"];
        let had_pods = ["active", "succeeded", "failed"].iter().any(|count| status[count].count() > 0)
            || ["succeeded", "failed"].iter().any(|list| !uncounted[list].items().is_empty());
        once(Stage::Started, had_pods);
        once(Stage::Completed, object.true_condition("Complete").is_some());
        once(Stage::Failed, ["FailureTarget", "Failed"].iter().any(|it| object.true_condition(it).is_some()));
        let mut marks = record.marks.iter().map(|(stage, _)| *stage);
        let was_suspended =
            marks.rfind(|stage| matches!(stage, Stage::Suspended | Stage::Resumed)) == Some(Stage::Suspended);
        match (was_suspended, object["spec"]["suspend"] == true) {
            (false, true) => stages.push(Stage::Suspended),
            (true, false) => stages.insert(0, Stage::Resumed),
            _ => {}
        }
    } else if record.kind == POD {
        once(Stage::Scheduled, !object["spec"]["nodeName"].text().is_empty());
        once(Stage::Started, record.pod.has_run());
        once(Stage::Ready, record.pod.ready);
        once(Stage::Restarted, record.pod.attempts.iter().any(|attempt| attempt.number > 0));
        once(Stage::Evicted, object.true_condition("DisruptionTarget").is_some());
        once(Stage::Completed, status["phase"] == "Succeeded");
        once(Stage::Failed, status["phase"] == "Failed");
    } else if record.kind == STATEFULSET {
        once(Stage::Ready, replicas_ready(object));
    }
    stages
}

pub(crate) fn wanted_replicas(statefulset: &Value) -> u64 {
    statefulset["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// Whether a StatefulSet's status describes its current spec, with every replica available.
pub(crate) fn replicas_ready(statefulset: &Value) -> bool {
    let status = &statefulset["status"];
    status["observedGeneration"].count() >= statefulset["metadata"]["generation"].count().max(1)
        && ["replicas", "readyReplicas", "availableReplicas"]
            .iter()
            .all(|count| status[count].count() == wanted_replicas(statefulset))
}
