//! Pods that a controller cannot create.

use super::Obstacle;
use crate::base::error::Advice;
use crate::base::error::Remedy;
use crate::timeline::{Record, Timeline};

/// For a controller that wants more pods than those that it has had.
pub(crate) fn uncreated(timeline: &Timeline, controller: &Record, pods: &[&Record]) -> Option<Obstacle> {
    let failures = || timeline.events_about(controller).filter(|event| event.reason() == "FailedCreate");
    let last = failures().max_by_key(|event| event.recency())?;
    if pods.iter().any(|pod| pod.appeared() > last.last_seen()) {
        return None;
    }
    let message = last.message();
    let advice: Advice = if message.contains("quota") {
        // A pod that is being deleted is about to free its share.
        if pods.iter().any(|pod| pod.exists() && pod.terminating.is_some() && pod.finished().is_none()) {
            return None;
        }
        "raise the quota or lower the pod's requests".into()
    } else if message.contains("violates PodSecurity") {
        "give the pod a securityContext that meets the namespace's Pod Security level".into()
    } else if message.contains("not found") || message.contains("no PriorityClass") {
        Remedy::SupplyMissing.into()
    } else {
        "change the pod template so that the API server accepts its pods".into()
    };
    let progress = pods.iter().map(|pod| pod.finished().or(pod.deleted).unwrap_or(pod.appeared()).at).max();
    // Each try can make an Event of its own, since the message names the pod.
    let progress = progress.unwrap_or_default();
    let first = failures()
        .filter(|event| event.last_seen().at >= progress)
        .min_by_key(|event| event.first_seen())
        .unwrap_or(last);
    let since = first.first_seen().max(progress);
    Some(Obstacle::new(controller, "FailedCreate", message, since, advice).dated_by(Some(first)))
}
