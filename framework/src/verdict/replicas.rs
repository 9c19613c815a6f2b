//! What holds for every workload that keeps a number of pods running.

use std::time::Duration;

use serde_json::Value;

use super::pending::Cause;
use super::{Verdict, autoscaler, pod, quantity};
use crate::timeline::{Dropped, Fields, Moment, Object, Record, Timeline};

/// A workload's status, whatever its kind calls the fields.
#[derive(Clone, Copy)]
pub(crate) struct Replicas {
    /// The status describes the current spec.
    pub is_observed: bool,
    pub wanted: u64,
    pub existing: u64,
    pub ready: u64,
    pub available: u64,
    /// Those made from the current template, and how many should be.
    pub updated: u64,
    pub wanted_updated: u64,
}

impl Replicas {
    /// By the usual names of the fields.
    pub fn of(workload: &Value) -> Self {
        let (status, wanted) = (&workload["status"], workload["spec"]["replicas"].as_u64().unwrap_or(1));
        Self {
            is_observed: workload.is_observed(),
            wanted,
            existing: status["replicas"].count(),
            ready: status["readyReplicas"].count(),
            available: status["availableReplicas"].count(),
            updated: status["updatedReplicas"].count(),
            wanted_updated: wanted,
        }
    }

    pub fn are_available(self) -> bool {
        self.is_observed && [self.existing, self.ready, self.available] == [self.wanted; 3]
    }

    pub fn are_updated(self) -> bool {
        self.updated >= self.wanted_updated
    }

    /// Such as `2/3 ready`, and what else falls short.
    pub fn summary(self) -> Vec<String> {
        // In a rollout there are more pods than wanted, and `1/1 ready` would hide the one that is not.
        if self.existing > self.wanted.max(self.updated) {
            let old = self.existing - self.updated;
            return vec![format!("{} of {} pods ready", self.ready, self.existing), format!("{old} old")];
        }
        let mut parts = vec![format!("{}/{} ready", self.ready, self.wanted)];
        if self.available < self.ready {
            parts.push(format!("{} available", self.available));
        }
        if self.updated < self.existing {
            parts.push(format!("{}/{} updated", self.updated, self.wanted_updated));
        }
        parts
    }

    /// `None` if nothing is under way.
    pub fn why_pending(self, updates_on_delete: bool) -> Option<Cause> {
        if self.are_available() && self.wanted == 0 {
            Some(Cause::at_rest("it is scaled to zero", "scale it up"))
        } else if self.are_available() && !self.are_updated() && updates_on_delete {
            Some(Cause::new(
                "it updates a pod only when that is deleted (OnDelete)",
                "delete the pods that should be updated",
            ))
        } else if self.existing == 0 {
            Some(Cause::under_way("it has no running pod"))
        } else {
            (!self.are_available() || !self.are_updated())
                .then(|| Cause::under_way("its rollout is under way"))
        }
    }

    /// The pods are asked too, since the status lags behind one that has just crashed or been deleted.
    pub fn ready(self, timeline: &Timeline, workload: &Record, pods: &[&Record], now: Duration) -> Verdict {
        if workload.terminating.is_some()
            || autoscaler::is_below_minimum(timeline, workload)
            || !self.are_available()
            || pods.len() as u64 != self.wanted
        {
            return Verdict::Pending;
        }
        match Verdict::all(pods.iter().map(|replica| pod::ready(replica, now))) {
            // A replica that has ended is replaced.
            Verdict::Never(..) => Verdict::Pending,
            verdict => verdict,
        }
    }
}

/// Whether any state of the workload was ready by its status (`replicas`), and by its pods (`judge`).
pub(crate) fn was_ready(
    workload: &Record,
    replicas: impl Fn(&Value) -> Option<Replicas>,
    judge: impl Fn(&Value, Replicas) -> Verdict,
) -> Verdict {
    let mut best = Verdict::Pending;
    // That no pod was wanted before it was scaled up says nothing of its pods.
    let wants_none = workload.latest["spec"]["replicas"] == 0;
    for state in workload.states(0) {
        let Ok((_, state)) = state else {
            best = Verdict::states_dropped();
            continue;
        };
        let Some(replicas) =
            replicas(&state).filter(|it| it.are_available() && (it.wanted > 0 || wants_none))
        else {
            continue;
        };
        match judge(&state, replicas) {
            Verdict::Met(()) => return Verdict::Met(()),
            later @ Verdict::PendingUntil(_) => best = later,
            _ => {}
        }
    }
    best
}

/// Whether so many of the pods have each been ready.
pub(crate) fn have_been_ready<'a>(
    pods: impl IntoIterator<Item = &'a Record>,
    count: u64,
    now: Duration,
) -> Verdict {
    let verdicts = pods.into_iter().map(|replica| pod::was_ready(replica, now));
    let mut hopeful: Vec<_> =
        verdicts.filter(|it| matches!(it, Verdict::Met(()) | Verdict::PendingUntil(_))).collect();
    hopeful.sort_by_key(|verdict| *verdict != Verdict::Met(()));
    hopeful.resize_with(usize::try_from(count).unwrap_or_default(), || Verdict::Pending);
    Verdict::all(hopeful)
}

/// When the workload was given the pod template that it has now, if it was seen with another.
pub(crate) fn template_changed(workload: &Record) -> Result<Option<Moment>, Dropped> {
    let mut since = None;
    for state in workload.states(0).rev() {
        let (moment, state) = state?;
        if !quantity::is_same_spec(&state["spec"]["template"], &workload.latest["spec"]["template"]) {
            return Ok(since);
        }
        since = Some(moment);
    }
    Ok(None)
}
