//! Whether a workload that is ready stays so.

use std::collections::HashMap;
use std::time::Duration;

use super::{Verdict, pod};
use crate::ErrorKind;
use crate::timeline::{Attempt, Moment, POD, Record, RecordId, Role, Timeline};

/// Checks the pods that a workload has, and those that it gets, for a stretch of time.
pub(crate) struct StaysReady {
    /// With the time from which each must have been steady.
    first_pods: HashMap<RecordId, Duration>,
    since: u64,
    from: Duration,
    end: Duration,
}

impl StaysReady {
    /// It answers for the time after `from`, which may be past. No pod answers for the time before it was ready.
    pub fn begin(
        timeline: &Timeline,
        pods: &[&Record],
        from: Duration,
        now: Duration,
        duration: Duration,
    ) -> Self {
        let steady_from = |pod: &Record| match pod::first_readiness(pod, now) {
            Verdict::Met(ready) => from.max(ready.at),
            _ => now,
        };
        let first_pods = pods.iter().map(|pod| (pod.id, steady_from(pod))).collect();
        let end = now.saturating_add(duration.min(Duration::from_hours(24 * 365)));
        Self { first_pods, since: timeline.seq(), from, end }
    }

    /// `pods` are all that the workload has had. This does not ask whether the later ones have become ready.
    pub fn judge(&self, timeline: &Timeline, pods: &[&Record], now: Duration) -> Verdict {
        let mut watched = pods
            .iter()
            .filter(|pod| self.first_pods.contains_key(&pod.id) || pod.appeared().seq > self.since);
        if let Some((pod, lapse)) = watched.find_map(|pod| Some((pod, self.lapse(pod)?))) {
            Verdict::Never(ErrorKind::Mismatch, format!("has {}, which {lapse}", pod.label()))
        } else if timeline.gap_since(&POD, self.from).is_some() {
            Verdict::never(ErrorKind::Unknown, "had unknown states during a gap in the recording")
        } else if now < self.end {
            Verdict::PendingUntil(self.end)
        } else {
            Verdict::Met(())
        }
    }

    fn lapse(&self, pod: &Record) -> Option<String> {
        let earlier = || {
            let steady_from = *self.first_pods.get(&pod.id)?;
            Some(format!("{} earlier, as was seen", lapse(pod, &|moment| moment.at > steady_from)?))
        };
        lapse(pod, &|moment| moment.seq > self.since).map(str::to_owned).or_else(earlier)
    }
}

/// What it has done wrong at one of the moments that count.
fn lapse(pod: &Record, counts: &dyn Fn(Moment) -> bool) -> Option<&'static str> {
    let has_lapsed = |attempt: &Attempt| {
        let is_restart = attempt.number > 0 && counts(attempt.began);
        let should_run_on = attempt.role != Role::Init || attempt.failed();
        is_restart || (should_run_on && attempt.ended().is_some_and(counts))
    };
    if pod.terminating.is_some() {
        Some("was deleted")
    } else if pod.attempts.iter().any(has_lapsed) {
        Some("had a container exit")
    } else {
        let became_unready = |(moment, is_ready): &(Moment, bool)| !is_ready && counts(*moment);
        pod.readiness.iter().any(became_unready).then_some("became unready")
    }
}
