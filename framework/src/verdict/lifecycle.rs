//! What happened to a workload, reduced to what is the same on every run.

use std::collections::BTreeSet;

use super::statefulset::ordinal;
use crate::timeline::{Attempt, JOB, Moment, POD, Record, Role, Stage, Timeline};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct History {
    pub stages: Vec<Stage>,
    /// Every stage of the object, and of its pods by name.
    pub own: Vec<Stage>,
    pub of_pods: Vec<(String, Stage)>,
    pub attempts: usize,
    pub exit_codes: Vec<i32>,
    pub most_alive: usize,
    pub start_order: Vec<u32>,
    pub stop_order: Vec<u32>,
    pub event_reasons: BTreeSet<String>,
}

pub(crate) fn history(timeline: &Timeline, workload: &Record) -> History {
    let pods = || timeline.pods_of(workload);
    let own: Vec<_> = workload.marks.iter().map(|(stage, _)| *stage).collect();
    // Whether and when a pod shows these depends on when the kubelet happens to look.
    let is_steady = |stage: &Stage| {
        workload.kind != POD || !matches!(stage, Stage::Ready | Stage::Restarted | Stage::Evicted)
    };
    let order = |when: &dyn Fn(&Record) -> Option<Moment>| {
        let mut timed: Vec<_> = pods().filter_map(|pod| Some((when(pod)?, index(workload, pod)?))).collect();
        timed.sort();
        timed.into_iter().map(|(_, index)| index).collect()
    };
    let notes = pods().chain([workload]).flat_map(|record| timeline.notes_about(record));
    History {
        stages: own.iter().copied().filter(is_steady).collect(),
        own,
        of_pods: pods()
            .flat_map(|pod| pod.marks.iter().map(|(stage, _)| (pod.name.clone(), *stage)))
            .collect(),
        attempts: pods().map(attempts).sum(),
        exit_codes: exit_codes(timeline, workload),
        most_alive: most_alive(pods()),
        start_order: order(&|pod| pod.first(Stage::Started)),
        stop_order: order(&|pod| pod.terminating),
        event_reasons: notes.map(|note| note.reason().to_owned()).collect(),
    }
}

/// A replica's ordinal, or the index of an Indexed Job's pod.
fn index(workload: &Record, pod: &Record) -> Option<u32> {
    if workload.kind == JOB { completion_index(pod) } else { ordinal(&workload.name, &pod.name) }
}

pub(crate) fn completion_index(pod: &Record) -> Option<u32> {
    pod.latest["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"].as_str()?.parse().ok()
}

fn attempts(pod: &Record) -> usize {
    let restarts =
        pod.pod.current().filter(|attempt| attempt.role != Role::Sidecar).map(|attempt| attempt.number);
    usize::from(!pod.pod.attempts.is_empty()) + usize::try_from(restarts.sum::<u64>()).unwrap_or(usize::MAX)
}

/// By pod, then by container name, then by attempt: of main containers, and init containers that failed.
pub(crate) fn exit_codes(timeline: &Timeline, workload: &Record) -> Vec<i32> {
    let counts =
        |attempt: &&Attempt| attempt.role == Role::Main || (attempt.role == Role::Init && attempt.failed());
    let of_pod = |pod: &Record| {
        let mut attempts: Vec<_> = pod.pod.attempts.iter().filter(counts).collect();
        attempts.sort_by_key(|attempt| (attempt.role == Role::Main, &attempt.container, attempt.number));
        attempts
            .iter()
            .filter_map(|attempt| i32::try_from(attempt.exit.as_ref()?.code).ok())
            .collect::<Vec<_>>()
    };
    // The pods of one batch are created in any order.
    let mut pods: Vec<_> = timeline.pods_of(workload).collect();
    pods.sort_by_key(|pod| index(workload, pod));
    pods.into_iter().flat_map(of_pod).collect()
}

fn most_alive<'a>(pods: impl Iterator<Item = &'a Record>) -> usize {
    let mut steps = Vec::new();
    for pod in pods {
        steps.push((pod.history[0].0, false));
        steps.extend(pod.finished().or(pod.deleted).map(|end| (end, true)));
    }
    steps.sort();
    let alive = steps.iter().scan(0, |alive, (_, ended)| {
        *alive = if *ended { *alive - 1 } else { *alive + 1 };
        Some(*alive)
    });
    alive.max().unwrap_or(0)
}
