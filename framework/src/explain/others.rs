//! Trouble in the namespace that a wait was not about, and that may well be why it has failed.

use std::collections::HashSet;

use super::attempts::is_failure;
use super::evidence::{family, obstacle};
use crate::base::text::abridged;
use crate::kinds::{self, Selected};
use crate::timeline::{POD, Record, Stage, Timeline};
use crate::verdict::goal::Aim;
use crate::verdict::pending;

const MOST: usize = 20;

/// A line for each other workload that cannot start.
pub(super) fn cannot_start(selected: &Selected<'_>) -> Vec<String> {
    let timeline = selected.timeline;
    let own: HashSet<_> = family(selected).into_iter().map(|record| record.uid.as_str()).collect();
    let is_part_of_another = |record: &Record| {
        timeline.controller_of(record).is_some_and(|controller| kinds::goal(controller).is_some())
    };
    let line = |workload: &Record| {
        let (_, question) = kinds::goal(workload)?;
        let found = Selected::object(timeline, Some(workload)).obstacle(&question.goal)?;
        let is_news =
            !own.contains(found.uid.as_str()) && !kinds::rules(&workload.kind).fits_no_node(workload);
        is_news.then(|| format!("{} cannot start: {}", workload.label(), obstacle(&found)))
    };
    let others = timeline
        .records()
        .iter()
        .filter(|it| kinds::is_workload(&it.kind) && it.is_active() && !is_part_of_another(it));
    abridged(others.filter(|other| !own.contains(other.uid.as_str())).filter_map(line), MOST)
}

/// Whether any pod has trouble that time does not mend.
pub(super) fn has_lasting_trouble(timeline: &Timeline) -> bool {
    let is_in_trouble = |pod: &Record| {
        let has_recovered = pod.is_ready()
            || pod.reached(Stage::Completed)
            || timeline.controller_of(pod).is_some_and(|job| job.reached(Stage::Completed));
        let has_failed = pod.attempts.iter().any(|attempt| is_failure(pod, attempt));
        let is_held = pod.is_active()
            && pending::of_pod(timeline, pod, Aim::Progress).is_some_and(|cause| !cause.is_under_way());
        (has_failed && !has_recovered) || is_held
    };
    timeline.of_kind(&POD).any(|pod| pod.terminating.is_none() && is_in_trouble(pod))
}
