//! What happened to a workload, reduced to what is the same on every run.

use std::collections::BTreeSet;

use super::Ending;
use crate::ErrorKind;
use crate::timeline::{Attempt, Kind, Moment, POD, Record, Role, Stage, Timeline};

/// A pod, with its ordinal or index if its workload gives it one.
pub(crate) type Indexed<'a> = (Option<u32>, &'a Record);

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
    pub has_indexes: bool,
    pub event_reasons: BTreeSet<String>,
    pub first_start: Option<Instant>,
    pub last_exit: Option<Instant>,
}

/// When a container started or exited, as far as that can be known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant {
    /// By the node's clock, in whole seconds.
    pub clock: String,
    /// A resource version of its pod: one from before a start, or one from after an exit.
    version: u64,
}

/// Why the recording cannot tell all that happened to the object. `kinds` are those of its dependents.
pub(crate) fn unknown_past(timeline: &Timeline, record: &Record, kinds: &[&Kind]) -> Option<Ending> {
    let has_gap = |kind: &&Kind| timeline.gap_since(kind, record.first_seen()).is_some();
    if record.missed_start || record.missed_end {
        Some((ErrorKind::Unknown, "has an unknown past: it was not watched throughout"))
    } else {
        let has_gap = has_gap(&&record.kind) || kinds.iter().any(has_gap);
        has_gap.then_some((ErrorKind::Unknown, "has an unknown past: there is a gap in the recording"))
    }
}

/// `family` is the workload with all that it owns, whose Events count.
pub(crate) fn history(
    timeline: &Timeline,
    workload: &Record,
    family: &[&Record],
    indexed: &[Indexed<'_>],
) -> History {
    let pods = || indexed.iter().map(|(_, pod)| *pod);
    let own: Vec<_> = workload.stages.iter().map(|(stage, _)| *stage).collect();
    // Whether and when a pod shows these depends on when the kubelet happens to look.
    let is_steady = |stage: &Stage| {
        workload.kind != POD || !matches!(stage, Stage::Ready | Stage::Restarted | Stage::Evicted)
    };
    let order = |when: fn(&Record) -> Option<Moment>| {
        let mut timed: Vec<_> =
            indexed.iter().filter_map(|(index, pod)| Some((when(pod)?, (*index)?))).collect();
        timed.sort();
        timed.into_iter().map(|(_, index)| index).collect()
    };
    let events = family.iter().flat_map(|record| timeline.events_about(record));
    let exits = pods().flat_map(|pod| &pod.attempts).filter_map(|attempt| attempt.exit.as_ref());
    History {
        stages: own.iter().copied().filter(is_steady).collect(),
        own,
        of_pods: pods()
            .flat_map(|pod| pod.stages.iter().map(|(stage, _)| (pod.name.clone(), *stage)))
            .collect(),
        attempts: pods().map(attempts).sum(),
        exit_codes: exit_codes(indexed),
        most_alive: most_alive(pods()),
        start_order: order(|pod| pod.first(Stage::Started)),
        stop_order: order(|pod| pod.terminating),
        has_indexes: indexed.iter().all(|(index, _)| index.is_some()),
        event_reasons: events.map(|event| event.reason().to_owned()).collect(),
        first_start: first_start(pods()),
        last_exit: exits
            .map(|exit| Instant { clock: exit.finished_at.clone(), version: exit.seen.version })
            .reduce(|one, other| Instant {
                version: one.version.max(other.version),
                clock: one.clock.max(other.clock),
            }),
    }
}

fn first_start<'a>(pods: impl Iterator<Item = &'a Record>) -> Option<Instant> {
    let of_pod = |pod: &Record| {
        let clock = pod
            .attempts
            .iter()
            .filter(|it| it.role == Role::Main && !it.never_ran())
            .map(|it| it.started_at.clone())
            .min()?;
        Some(Instant { clock, version: pod.appeared().version })
    };
    pods.filter_map(of_pod).reduce(|one, other| Instant {
        version: one.version.min(other.version),
        clock: one.clock.min(other.clock),
    })
}

/// `None` if both fall into one second, and the started pod was there before the exit was known.
pub(crate) fn is_before(exit: &Instant, start: &Instant) -> Option<bool> {
    if exit.version < start.version {
        Some(true)
    } else {
        (exit.clock != start.clock).then(|| exit.clock < start.clock)
    }
}

fn attempts(pod: &Record) -> usize {
    let restarts =
        pod.latest_attempts().filter(|attempt| attempt.role != Role::Sidecar).map(|attempt| attempt.number);
    usize::from(!pod.attempts.is_empty()) + usize::try_from(restarts.sum::<u64>()).unwrap_or(usize::MAX)
}

/// By pod, then by container name, then by attempt: of main containers, and init containers that failed.
pub(crate) fn exit_codes(pods: &[Indexed<'_>]) -> Vec<i32> {
    let counts =
        |attempt: &&Attempt| attempt.role == Role::Main || (attempt.role == Role::Init && attempt.failed());
    let of_pod = |(_, pod): Indexed<'_>| {
        let mut attempts: Vec<_> = pod.attempts.iter().filter(counts).collect();
        attempts.sort_by_key(|attempt| (attempt.role == Role::Main, &attempt.container, attempt.number));
        attempts
            .iter()
            .filter_map(|attempt| i32::try_from(attempt.exit.as_ref()?.code).ok())
            .collect::<Vec<_>>()
    };
    // The pods of one batch are created in any order.
    let mut pods = pods.to_vec();
    pods.sort_by_key(|(index, _)| *index);
    pods.into_iter().flat_map(of_pod).collect()
}

fn most_alive<'a>(pods: impl Iterator<Item = &'a Record>) -> usize {
    let steps = pods.flat_map(|pod| [(Some(pod.appeared()), 1), (pod.finished().or(pod.deleted), -1)]);
    running_count(steps).map(|(_, alive)| alive).max().unwrap_or(0)
}

/// The fewest pods that were ready, and not being deleted, at once from the moment `since` on.
pub(crate) fn fewest_ready(pods: &[&Record], since: Moment) -> usize {
    let steps = pods.iter().flat_map(|pod| {
        let changes: Vec<_> =
            pod.readiness.iter().filter(|(when, _)| pod.terminating.is_none_or(|end| *when < end)).collect();
        let was_ready = changes.last().is_some_and(|(_, is_ready)| *is_ready);
        let steps = changes.into_iter().map(|(when, is_ready)| (Some(*when), if *is_ready { 1 } else { -1 }));
        steps.chain([(pod.terminating.filter(|_| was_ready), -1)])
    });
    // `since` is from the workload's watch, so only its resource version orders it among the pods' changes.
    let (before, after): (Vec<_>, Vec<_>) =
        running_count(steps).partition(|(when, _)| when.version < since.version);
    let at_first = before.last().map_or(0, |(_, ready)| *ready);
    after.into_iter().map(|(_, ready)| ready).fold(at_first, usize::min)
}

/// The sum after each step, in order of time.
fn running_count(
    steps: impl Iterator<Item = (Option<Moment>, isize)>,
) -> impl Iterator<Item = (Moment, usize)> {
    let mut steps: Vec<_> = steps.filter_map(|(when, step)| Some((when?, step))).collect();
    steps.sort_by_key(|(when, step)| (*when, -step));
    steps.into_iter().scan(0_usize, |sum, (when, step)| {
        *sum = sum.saturating_add_signed(step);
        Some((when, *sum))
    })
}
