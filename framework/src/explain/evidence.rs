//! What is known of some objects and their pods, a line each.

use std::collections::HashSet;

use super::attempts;
use super::warnings::warnings;
use crate::base::text::abridged;
use crate::kinds;
use crate::kinds::{Owned, Selected};
use crate::timeline::{Event, Fields, Object, POD, Record, Stage, Timeline};
use crate::verdict::pod::restarts_always;
use crate::verdict::stuck::Obstacle;

const MOST_OBJECTS: usize = 20;
const MOST_PODS: usize = 6;

/// One object's state in one line.
pub(crate) fn state(record: &Record) -> String {
    let mut parts = kinds::rules(&record.kind).summary(record);
    let finalizers = record.finalizers().collect::<Vec<_>>().join(", ");
    match (record.deleted, record.terminating) {
        (Some(_), _) => parts.push("deleted".to_owned()),
        (_, Some(_)) if finalizers.is_empty() => parts.push("terminating".to_owned()),
        (_, Some(_)) => parts.push(format!("terminating, held by finalizer {finalizers}")),
        _ => {}
    }
    parts.join(", ")
}

/// Those that are in trouble come first.
fn states(timeline: &Timeline, records: &[&Record], most: usize) -> Vec<String> {
    let mut records = records.to_vec();
    records.sort_by_key(|record| {
        let is_fine = !is_unhealthy(record) && (!record.is_active() || restarts_always(record));
        (record.kind == POD, record.kind == POD && is_fine)
    });
    let line = |record: &&Record| {
        let earlier = if timeline.is_replaced(record) { "an earlier " } else { "" };
        format!("{earlier}{}: {}", record.label(), state(record))
    };
    abridged(records.iter().map(line), most)
}

pub(crate) fn obstacle(obstacle: &Obstacle) -> String {
    format!("{}: {}: {}", obstacle.place, obstacle.reason, obstacle.message)
}

/// Of a rollout, only the newest revision's pods are shown. No Warning repeats the obstacle.
pub(crate) fn evidence(selected: &Selected<'_>, obstacle: Option<&Obstacle>) -> Vec<String> {
    let Selected { timeline, records, .. } = selected;
    let failure = selected
        .workload
        .filter(|_| !selected.is_selection)
        .and_then(|it| kinds::rules(&it.kind).failure(timeline, it));
    let mut lines: Vec<_> =
        failure.iter().map(|it| format!("{}: {}", it["reason"].text(), it["message"].text())).collect();
    match records[..] {
        [record] => lines.push(state(record)),
        _ => lines.extend(states(timeline, records, MOST_OBJECTS)),
    }
    let pods = selected.current(selected.pods());
    lines.extend(attempts(timeline, &pods));
    if failure.is_some() {
        // A deadline can pass before a pod has started, and then no attempt shows that pod.
        let unstarted = pods.iter().filter(|pod| pod.attempts.is_empty());
        lines.extend(abridged(
            unstarted.map(|pod| format!("{}: no container was seen to start", pod.label())),
            MOST_PODS,
        ));
    }
    lines.extend(abridged(pods.iter().filter_map(|pod| disruption(pod)), MOST_PODS));
    let owners = family(selected).into_iter().filter(|record| record.kind != POD);
    let events = owners.chain(pods).flat_map(|record| timeline.events_about(record));
    let is_repeat = |event: &Event<'_>| {
        obstacle.is_some_and(|it| {
            event.message().ends_with(&it.message)
                || (it.reason == "FailedCreate" && event.reason() == it.reason)
        })
    };
    lines.extend(warnings(timeline, events.filter(|event| !is_repeat(event))));
    lines
}

/// The selected objects, their workload, and all that leads from those to pods.
pub(super) fn family<'a>(selected: &Selected<'a>) -> Vec<&'a Record> {
    let roots = selected.workload.map_or_else(|| selected.records.clone(), |workload| vec![workload]);
    roots
        .into_iter()
        .flat_map(|root| {
            [root].into_iter().chain(kinds::pods(root).family(selected.timeline, root, Owned::Ever))
        })
        .collect()
}

fn disruption(pod: &Record) -> Option<String> {
    let condition = pod.true_condition("DisruptionTarget")?;
    Some(format!("{}: {}: {}", pod.label(), condition["reason"].text(), condition["message"].text()))
}

/// A pod that exists and has failed, or that should be running and ready but is not.
pub(crate) fn is_unhealthy(pod: &Record) -> bool {
    pod.terminating.is_none() && !pod.is_ready() && !pod.reached(Stage::Completed)
}

/// The unhealthy pods and the Warnings that are not the selection's own. The cause of a timeout is
/// often among them.
pub(crate) fn elsewhere(selected: &Selected<'_>) -> Vec<String> {
    let timeline = selected.timeline;
    let own: HashSet<_> = family(selected).into_iter().map(|record| record.uid.as_str()).collect();
    let pods: Vec<_> =
        timeline.of_kind(&POD).filter(|pod| is_unhealthy(pod) && !own.contains(pod.uid.as_str())).collect();
    let events = timeline.events().filter(|event| !own.contains(event.involved()["uid"].text()));
    let lines =
        [states(timeline, &pods, MOST_PODS), attempts(timeline, &pods), warnings(timeline, events)].concat();
    let heading = (!lines.is_empty()).then(|| "elsewhere in the namespace:".to_owned());
    heading.into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect()
}

/// Everything in a namespace, for a test that failed for reasons of its own.
pub(crate) fn summary(timeline: &Timeline) -> Vec<String> {
    let has_state = |it: &&Record| {
        kinds::is_workload(&it.kind) || it.kind.is_custom() || it.latest["status"]["conditions"].is_array()
    };
    let shown: Vec<_> = timeline.records().iter().filter(has_state).collect();
    let mut lines = states(timeline, &shown, MOST_OBJECTS);
    if lines.is_empty() {
        lines.push("no workload was ever created in it".to_owned());
    }
    lines.extend(attempts(timeline, &timeline.of_kind(&POD).collect::<Vec<_>>()));
    lines.extend(warnings(timeline, timeline.events()));
    lines
}
