//! Several pods at once. Nothing here is met by no pod at all.

use std::time::Duration;

use super::Verdict;
use crate::timeline::{Record, Timeline};
use crate::{ErrorKind, Result};

/// Met when each is, provided that these are all the pods that there will be (`is_complete`).
pub(crate) fn each(
    pods: &[&Record],
    is_complete: bool,
    judge: fn(&Record, Duration) -> Verdict,
    now: Duration,
) -> Verdict {
    let of_pod = |pod: &&Record| match judge(pod, now) {
        Verdict::Never(kind, happened) => {
            Verdict::Never(kind, format!("include {}, which {happened},", pod.label()))
        }
        verdict => verdict,
    };
    Verdict::all(pods.iter().map(of_pod).chain([Verdict::when(is_complete && !pods.is_empty())]))
}

/// Met when each satisfies `holds`, or with its first error.
pub(crate) fn satisfy(pods: &[&Record], mut holds: impl FnMut(&Record) -> Result<bool>) -> Verdict<Result> {
    match pods.iter().try_fold(!pods.is_empty(), |all, pod| Ok(all && holds(pod)?)) {
        Ok(false) => Verdict::Pending,
        outcome => Verdict::Met(outcome.map(drop)),
    }
}

pub(crate) fn seen(pods: &[&Record]) -> Verdict {
    if pods.is_empty() { Verdict::never(ErrorKind::NeverSeen, "were never seen") } else { Verdict::Met(()) }
}

/// That an object owns no pod directly says nothing if it owns them through others, as a Deployment does.
pub(crate) fn owns_none_indirectly(
    timeline: &Timeline,
    uid: &str,
    is_wanted: impl Fn(&Record) -> bool,
) -> Verdict {
    match timeline
        .descendants(uid, |_, _| true)
        .into_iter()
        .find(|it| is_wanted(it) && it.owners.iter().all(|owner| owner.uid != uid))
    {
        Some(pod) => Verdict::Never(
            ErrorKind::Usage,
            format!("do not include {}, which it owns only indirectly,", pod.label()),
        ),
        None => Verdict::Met(()),
    }
}
