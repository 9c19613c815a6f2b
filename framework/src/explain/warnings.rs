//! The Events that are worth a reader's time.

use std::collections::BTreeMap;

use crate::base::text;
use crate::kinds;
use crate::timeline::{Event, Fields, Kind, Object, POD, Record, Stage, Timeline};
use crate::verdict::stuck;

const MOST: usize = 6;

/// A Warning, or the loss of a pod that Kubernetes calls normal.
pub(crate) fn is_noteworthy(event: Event<'_>) -> bool {
    event.is_warning() || matches!(event.reason(), "Preempted" | "TaintManagerEviction")
}

/// A noteworthy Event that says something new, and that its pod has not got over.
pub(crate) fn matters(timeline: &Timeline, event: Event<'_>) -> bool {
    is_noteworthy(event) && is_news(event) && !is_overcome(timeline, event)
}

pub(super) fn warnings<'a>(timeline: &Timeline, events: impl Iterator<Item = Event<'a>>) -> Vec<String> {
    let mut distinct = BTreeMap::new();
    for event in events.filter(|event| matters(timeline, *event)) {
        // A controller names a new pod in each of its complaints.
        let message = if event.reason() == "FailedCreate" { "" } else { event.message() };
        distinct.entry((event.reason(), message)).or_insert(event);
    }
    let line = |event: Event<'_>| {
        let subject = timeline.with_uid(event.involved()["name"].text(), event.involved()["uid"].text());
        let earlier = if subject.is_some_and(|it| timeline.is_replaced(it)) { "an earlier " } else { "" };
        format!("warning on {earlier}{}: {}: {}", event.subject(), event.reason(), event.message().trim_end())
    };
    text::abridged(distinct.into_values().map(line), MOST)
}

fn is_news(event: Event<'_>) -> bool {
    // A cache's lag is news only if it goes on.
    kinds::rules(&Kind::of(event.involved())).is_news(event)
        && (!stuck::is_cache_lag(event.message()) || event.count() > 4)
}

fn is_overcome(timeline: &Timeline, event: Event<'_>) -> bool {
    let pod = timeline.find(&POD, event.involved()["name"].text(), event.involved()["uid"].text());
    pod.is_some_and(|pod| match event.reason() {
        "FailedScheduling" => pod.reached(Stage::Scheduled) || is_outdated(timeline, pod, event),
        "FailedMount" | "FailedCreatePodSandBox" => !pod.attempts.is_empty(),
        // A server that is starting or stopping fails its probe, and that is as it should be.
        "Unhealthy" if !event.message().starts_with("Liveness") && !pod.reached(Stage::Restarted) => {
            pod.reached(Stage::Ready) && (pod.terminating.is_some() || pod.readiness.len() == 1)
        }
        _ => false,
    })
}

/// The scheduler complains anew whenever the number of nodes changes, as when other tests add simulated ones.
fn is_outdated(timeline: &Timeline, pod: &Record, event: Event<'_>) -> bool {
    let Some(scheduled) = pod.latest.condition("PodScheduled") else { return false };
    let is_current = |event: Event<'_>| event.message() == scheduled["message"].text();
    !is_current(event) && timeline.events_about(pod).any(is_current)
}
