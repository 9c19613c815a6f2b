use std::time::Duration;

use super::Verdict;
use crate::ErrorKind;
use crate::timeline::{Attempt, Fields, Moment, Record, Role, Stage};

/// Kubernetes calls a container without a probe ready as soon as it runs, even one that is already
/// crashing, and the kubelet takes up to a second to notice an exit.
const PROVING_TIME: Duration = Duration::from_millis(2500);

/// The verdict on any goal that a finished pod can no longer meet.
pub(crate) fn unfinished<T>(pod: &Record) -> Verdict<T> {
    // However a pod ends after its deletion has begun, the deletion is the cause.
    if pod.finished().is_some_and(|end| pod.terminating.is_some_and(|deletion| deletion <= end)) {
        if pod.exists() {
            Verdict::never(ErrorKind::Deleted, "was stopped by its deletion")
        } else {
            Verdict::Pending
        }
    } else if pod.reached(Stage::Failed) {
        Verdict::never(ErrorKind::Failed, "failed")
    } else if pod.reached(Stage::Completed) {
        Verdict::never(ErrorKind::Completed, "succeeded")
    } else {
        Verdict::Pending
    }
}

pub(crate) fn reached(pod: &Record, stage: Stage) -> Verdict {
    if pod.reached(stage) { Verdict::Met(()) } else { unfinished(pod) }
}

pub(crate) fn ready(pod: &Record, now: Duration) -> Verdict {
    if pod.pod.ready && pod.terminating.is_none() {
        proven(pod, pod.pod.current().filter(|attempt| attempt.exit.is_none()), now)
    } else {
        unfinished(pod)
    }
}

pub(crate) fn was_ready(pod: &Record, now: Duration) -> Verdict {
    let verdicts = pod.pod.readied.iter().map(|moment| proven_at(pod, *moment, now));
    verdicts.into_iter().find(|verdict| *verdict != Verdict::Pending).unwrap_or_else(|| unfinished(pod))
}

/// Whether the containers that ran at `moment` went on to show that they were not just crashing.
fn proven_at(pod: &Record, moment: Moment, now: Duration) -> Verdict {
    let alive = |attempt: &&Attempt| {
        attempt.began <= moment && attempt.exit.as_ref().is_none_or(|exit| exit.at > moment)
    };
    proven(pod, pod.pod.attempts.iter().filter(alive), now)
}

fn proven<'a>(pod: &Record, attempts: impl Iterator<Item = &'a Attempt>, now: Duration) -> Verdict {
    let unproven = attempts.filter(|attempt| attempt.role != Role::Init && !is_probed(pod, attempt));
    Verdict::all(unproven.map(|attempt| {
        let due = attempt.began.at + PROVING_TIME;
        let exit = attempt.exit.as_ref().map(|exit| exit.at);
        let stopped = pod.terminating.filter(|stopped| exit.is_none_or(|exit| *stopped <= exit));
        match exit {
            _ if stopped.is_some() => Verdict::Met(()),
            Some(exit) => Verdict::when(exit.at >= due),
            None if now < due => Verdict::PendingUntil(due),
            None => Verdict::Met(()),
        }
    }))
}

fn is_probed(pod: &Record, attempt: &Attempt) -> bool {
    let spec = &pod.latest["spec"];
    let mut containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    containers.any(|container| {
        container["name"] == attempt.container
            && (container["readinessProbe"].is_object() || container["startupProbe"].is_object())
    })
}
