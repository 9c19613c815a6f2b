//! Whether a workload that is ready stays so.

use std::collections::HashSet;
use std::time::Duration;

use super::Verdict;
use crate::ErrorKind;
use crate::timeline::{Attempt, Moment, POD, Record, RecordId, Role, Timeline};

/// Checks the pods that a workload has, and those that it gets, for a stretch of time.
pub(crate) struct StaysReady {
    first_pods: HashSet<RecordId>,
    since: u64,
    from: Duration,
    end: Duration,
}

impl StaysReady {
    pub fn begin(timeline: &Timeline, pods: &[&Record], now: Duration, duration: Duration) -> Self {
        let end = now.saturating_add(duration.min(Duration::from_hours(24 * 365)));
        Self { first_pods: pods.iter().map(|pod| pod.id).collect(), since: timeline.seq(), from: now, end }
    }

    /// Also holds the pods that it has now to what they have done since that earlier time.
    pub fn reaching_back_to(self, from: Duration) -> Self {
        Self { from, ..self }
    }

    /// `pods` are all that the workload has had. This does not ask whether the later ones have become ready.
    pub fn judge(&self, timeline: &Timeline, pods: &[&Record], now: Duration) -> Verdict {
        let mut watched =
            pods.iter().filter(|pod| self.first_pods.contains(&pod.id) || pod.appeared().seq > self.since);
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

    fn is_new(&self, moment: Moment) -> bool {
        moment.seq > self.since || moment.at > self.from
    }

    fn lapse(&self, pod: &Record) -> Option<&'static str> {
        let has_lapsed = |attempt: &Attempt| {
            let is_restart = attempt.number > 0 && self.is_new(attempt.began);
            let should_run_on = attempt.role != Role::Init || attempt.failed();
            is_restart || (should_run_on && attempt.ended().is_some_and(|end| self.is_new(end)))
        };
        if pod.terminating.is_some() {
            Some("was deleted")
        } else if pod.attempts.iter().any(has_lapsed) {
            Some("had a container exit")
        } else {
            let became_unready = |(moment, is_ready): &(Moment, bool)| !is_ready && self.is_new(*moment);
            pod.readiness.iter().any(became_unready).then_some("became unready")
        }
    }
}
