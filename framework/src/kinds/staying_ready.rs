//! The two questions of `stays_ready`, for a workload of any kind.

use std::time::Duration;

use super::{Selected, rules};
use crate::ErrorKind;
use crate::timeline::{Record, Timeline};
use crate::verdict::Verdict;
use crate::verdict::steadiness::StaysReady;

/// Met once it is ready.
pub(crate) fn begin(
    timeline: &Timeline,
    workload: &Record,
    now: Duration,
    duration: Duration,
) -> Verdict<StaysReady> {
    let rules = rules(&workload.kind);
    let pods = rules.current_pods(timeline, workload, rules.pods_are().active(timeline, workload));
    rules.readiness(timeline, workload, now).map(|()| StaysReady::begin(timeline, &pods, now, duration))
}

pub(crate) fn judge(stays: &StaysReady, selected: &Selected<'_>, now: Duration) -> Verdict {
    match (stays.judge(selected.timeline, &selected.pods(), now), selected.workload) {
        (never @ Verdict::Never(..), _) => never,
        (_, Some(workload)) if workload.terminating.is_some() => {
            Verdict::never(ErrorKind::Mismatch, "was deleted")
        }
        // It may have been scaled meanwhile, and then the new pods must get ready too.
        (Verdict::Met(()), Some(workload)) => {
            rules(&workload.kind).readiness(selected.timeline, workload, now)
        }
        (pending, _) => pending,
    }
}
