use std::time::Duration;

use serde_json::Value;

use super::{Verdict, pod};
use crate::timeline::{Fields, Record, Timeline, replicas_ready, wanted_replicas};

pub(crate) fn updates_on_delete(set: &Value) -> bool {
    set["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// How many replicas the current template is meant for.
pub(crate) fn wanted_updates(set: &Value) -> u64 {
    wanted_replicas(set).saturating_sub(set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].count())
}

fn is_updated(set: &Value) -> bool {
    set["status"]["updatedReplicas"].count() >= wanted_updates(set)
}

fn status_is_ready(set: &Value) -> bool {
    replicas_ready(set) && (updates_on_delete(set) || is_updated(set))
}

/// The pods are asked too, since the status lags behind a pod that was just deleted.
pub(crate) fn ready(timeline: &Timeline, set: &Record, now: Duration) -> Verdict {
    let pods = || timeline.live_pods_of(set);
    if set.terminating.is_some()
        || !status_is_ready(&set.latest)
        || pods().count() as u64 != wanted_replicas(&set.latest)
    {
        return Verdict::Pending;
    }
    match Verdict::all(pods().map(|replica| pod::ready(replica, now))) {
        // A replica that has ended is replaced.
        Verdict::Never(..) => Verdict::Pending,
        verdict => verdict,
    }
}

pub(crate) fn rolled_out(timeline: &Timeline, set: &Record, now: Duration) -> Verdict {
    let (object, status) = (&set.latest, &set.latest["status"]);
    let promotes = !updates_on_delete(object) && wanted_updates(object) == wanted_replicas(object);
    if !is_updated(object) || (promotes && status["currentRevision"] != status["updateRevision"]) {
        return Verdict::Pending;
    }
    ready(timeline, set, now)
}

pub(crate) fn was_ready(timeline: &Timeline, set: &Record, now: Duration) -> Verdict {
    let mut best = Verdict::Pending;
    for state in set.states(0).filter(status_is_ready) {
        let first = first_ordinal(&state);
        let replicas = (first..first + wanted_replicas(&state)).map(|ordinal| {
            let name = format!("{}-{ordinal}", set.name);
            let verdicts =
                timeline.pods_of(set).filter(|it| it.name == name).map(|it| pod::was_ready(it, now));
            let mut open = verdicts.filter(|it| matches!(it, Verdict::Met(()) | Verdict::PendingUntil(_)));
            open.next().unwrap_or(Verdict::Pending)
        });
        match Verdict::all(replicas) {
            Verdict::Met(()) => return Verdict::Met(()),
            later @ Verdict::PendingUntil(_) => best = later,
            _ => {}
        }
    }
    best
}

pub(crate) fn first_ordinal(set: &Value) -> u64 {
    set["spec"]["ordinals"]["start"].count()
}

/// The number at the end of a replica's or a claim's name, if it starts with `prefix-`.
pub(crate) fn ordinal(prefix: &str, name: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.strip_prefix('-')?.parse().ok()
}
