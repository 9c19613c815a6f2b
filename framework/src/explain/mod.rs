//! A verdict's evidence as text.

pub(crate) mod secrets;
mod state;
pub(crate) mod text;

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::timeline::{Attempt, EVENT, Fields, JOB, Note, POD, Record, Role, Stage, Timeline};
use crate::verdict::job;
use crate::verdict::stuck::{self, Obstacle};
pub(crate) use state::{state, why_pending};

const LOG_LINES: usize = 10;
const MOST_ATTEMPTS: usize = 6;
const MOST_WARNINGS: usize = 6;
const MOST_OBJECTS: usize = 20;

/// What is known of some objects and their pods, a line each.
pub(crate) fn evidence(timeline: &Timeline, subjects: &[&Record]) -> Vec<String> {
    let mut lines = Vec::new();
    if let [subject] = subjects {
        lines.extend(conclusion(subject));
        lines.push(state(subject));
    } else {
        lines.extend(abridged(
            subjects.iter().map(|it| format!("{}: {}", it.label(), state(it))),
            MOST_OBJECTS,
        ));
    }
    let pods: Vec<_> = subjects.iter().flat_map(|subject| timeline.pods_of(subject)).collect();
    lines.extend(attempts(&pods));
    // A deadline can pass before a pod has started, and then no attempt speaks for it.
    if subjects.iter().any(|subject| conclusion(subject).is_some()) {
        let unstarted = pods.iter().filter(|pod| pod.pod.attempts.is_empty());
        let line = |pod: &&Record| format!("{}: no container was seen to start", pod.label());
        lines.extend(abridged(unstarted.map(line).collect::<Vec<_>>().into_iter(), MOST_ATTEMPTS));
    }
    let owners = subjects.iter().filter(|subject| subject.kind != POD);
    lines.extend(warnings(timeline, owners.chain(&pods).flat_map(|record| timeline.notes_about(record))));
    lines
}

/// Everything in a namespace, for a test that failed for reasons of its own.
pub(crate) fn summary(timeline: &Timeline) -> Vec<String> {
    let has_state = |it: &&Record| {
        it.kind.owns_pods()
            || it.kind.is_custom()
            || it.latest["status"]["conditions"].is_array()
            || it.kind == POD
    };
    let mut shown: Vec<_> = timeline.records().iter().filter(has_state).collect();
    shown.sort_by_key(|record| record.kind == POD);
    let mut lines = abridged(shown.iter().map(|it| format!("{}: {}", it.label(), state(it))), MOST_OBJECTS);
    if lines.is_empty() {
        lines.push("no Job, Pod or StatefulSet was ever created in it".to_owned());
    }
    lines.extend(attempts(&timeline.of_kind(&POD).collect::<Vec<_>>()));
    lines.extend(warnings(timeline, timeline.of_kind(&EVENT).map(Note)));
    lines
}

pub(crate) fn obstacle(obstacle: &Obstacle) -> String {
    format!("{}: {}: {}", obstacle.place, obstacle.reason, obstacle.message)
}

fn conclusion(subject: &Record) -> Option<String> {
    let condition = job::failure(&subject.latest).filter(|_| subject.kind == JOB)?;
    Some(format!("{}: {}", condition["reason"].text(), condition["message"].text()))
}

/// The attempts that tell most: those that failed, or else those that printed something.
pub(crate) fn attempts(pods: &[&Record]) -> Vec<String> {
    let all = || pods.iter().flat_map(|pod| pod.pod.attempts.iter().map(move |attempt| (*pod, attempt)));
    // A sidecar is killed when its pod's work is done.
    let is_culprit = |pod: &Record, attempt: &Attempt| {
        attempt.failed() && (attempt.role != Role::Sidecar || pod.finished().is_none())
    };
    let mut shown: Vec<_> = all().filter(|(pod, attempt)| is_culprit(pod, attempt)).collect();
    // Beside a failure, what has ended well only distracts.
    let has_culprit = !shown.is_empty();
    let others = all().filter(|(pod, attempt)| {
        !is_culprit(pod, attempt) && attempt.log.received() > 0 && !(has_culprit && attempt.exit.is_some())
    });
    let room = MOST_ATTEMPTS.saturating_sub(shown.len());
    shown.extend(others.take(room));

    let mut lines = Vec::new();
    for (position, (pod, attempt)) in shown.iter().enumerate() {
        // Every failure gets its line, but a thousand of them would bury the rest.
        if position == MOST_OBJECTS {
            lines.push(format!("and {} more failed containers", shown.len() - position));
            break;
        }
        lines.push(format!("{}: {}", attempt_name(pod, attempt), ending(attempt)));
        let count = if position < MOST_ATTEMPTS { LOG_LINES } else { 1 };
        lines.extend(text::last_lines(&attempt.log.text(), count).map(|line| format!("  | {line}")));
        if let Some(Err(why)) = &attempt.log.end {
            lines.push(format!("  (log incomplete: {why})"));
        }
    }
    lines
}

pub(crate) fn attempt_name(pod: &Record, attempt: &Attempt) -> String {
    let role = match attempt.role {
        Role::Init => "init container",
        Role::Sidecar => "sidecar",
        Role::Main => "container",
    };
    let mut name = format!("{}, {role} {}", pod.label(), attempt.container);
    if attempt.number > 0 || pod.pod.is_superseded(attempt) {
        let _ = write!(name, ", attempt {}", attempt.number + 1);
    }
    name
}

pub(crate) fn ending(attempt: &Attempt) -> String {
    let Some(exit) = &attempt.exit else { return "running".to_owned() };
    let mut text = format!("exit code {}", exit.code);
    if !matches!(exit.reason.as_str(), "" | "Error" | "Completed") {
        let _ = write!(text, " ({})", exit.reason);
    }
    if !exit.message.trim().is_empty() {
        let _ = write!(text, ": {}", exit.message.trim());
    }
    text
}

fn warnings<'a>(timeline: &Timeline, notes: impl Iterator<Item = Note<'a>>) -> Vec<String> {
    // A Job's other Warnings repeat its condition. A cache's lag is news only if it goes on.
    let is_news = |note: &Note<'_>| {
        (!note.subject().starts_with("job ") || note.reason().starts_with("FailedCreate"))
            && (!stuck::is_lag(note.message()) || note.count() > 4)
    };
    let is_overcome = |note: &Note<'_>| {
        let subject = &note.0.latest["involvedObject"];
        timeline.find(&POD, subject["name"].text(), subject["uid"].text()).is_some_and(|pod| {
            match note.reason() {
                "FailedScheduling" => pod.reached(Stage::Scheduled),
                "FailedMount" | "FailedCreatePodSandBox" => !pod.pod.attempts.is_empty(),
                _ => false,
            }
        })
    };
    let mut distinct = BTreeMap::new();
    for note in notes.filter(|note| note.is_warning() && !is_overcome(note)).filter(is_news) {
        // A controller names a new pod in each of its complaints.
        let message = if note.reason() == "FailedCreate" { "" } else { note.message() };
        distinct.entry((note.reason(), message)).or_insert(note);
    }
    let line =
        |note: &Note<'_>| format!("warning on {}: {}: {}", note.subject(), note.reason(), note.message());
    abridged(distinct.values().map(line), MOST_WARNINGS)
}

pub(crate) fn abridged(mut lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let mut shown: Vec<_> = lines.by_ref().take(most).collect();
    if lines.len() > 0 {
        shown.push(format!("and {} more", lines.len()));
    }
    shown
}
