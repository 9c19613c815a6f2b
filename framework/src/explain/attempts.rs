//! The runs of containers, with the ends of their logs. Those that tell most come first, and like ones are folded.

use std::fmt::Write as _;

use crate::base::text;
use crate::timeline::{Attempt, Record, Role, Timeline};
use crate::verdict::pod::restarts_always;

const LOG_LINES: usize = 10;
/// So many get all of those lines, and so many get any.
const MOST_IN_FULL: usize = 6;
const MOST: usize = 20;
const MOST_NAMES: usize = 6;

/// How much an attempt tells, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Relevance {
    Failed,
    /// It should end or get ready, and has not.
    Awaited,
    /// Its pod was deleted, as a Job's are at its deadline.
    Stopped,
    /// It has failed in a pod whose name another has now.
    FailedEarlier,
    Serving,
    EndedWell,
}

/// Attempts that have ended alike, and have printed the same.
struct Group<'a> {
    relevance: Relevance,
    attempts: Vec<(&'a Record, &'a Attempt)>,
}

pub(crate) fn attempts(timeline: &Timeline, pods: &[&Record]) -> Vec<String> {
    let mut groups = groups(timeline, pods);
    // Among many alike, the odd one out is most likely to matter.
    groups.sort_by_key(|group| {
        (group.relevance, group.relevance != Relevance::Failed && group.attempts.len() > 1)
    });
    // Beside a failure, what has ended well only distracts.
    let has_failure = groups.first().is_some_and(|group| group.relevance == Relevance::Failed);
    let distracts = |group: &Group<'_>| has_failure && group.relevance == Relevance::EndedWell;

    let (mut lines, mut left_out) = (Vec::new(), 0);
    for (position, group) in groups.iter().enumerate() {
        let most = if group.relevance < Relevance::Serving { MOST } else { MOST_IN_FULL };
        if position < most && !distracts(group) {
            lines.extend(describe(timeline, group, if position < MOST_IN_FULL { LOG_LINES } else { 1 }));
        } else {
            left_out += group.attempts.len();
        }
    }
    lines.extend(match left_out {
        0 => None,
        1 => Some("the log of 1 more container is left out".to_owned()),
        _ => Some(format!("the logs of {left_out} more containers are left out")),
    });
    lines
}

fn groups<'a>(timeline: &Timeline, pods: &[&'a Record]) -> Vec<Group<'a>> {
    let (mut groups, mut places) = (Vec::<Group<'a>>::new(), std::collections::HashMap::new());
    for (pod, attempt) in pods.iter().flat_map(|pod| pod.attempts.iter().map(move |attempt| (*pod, attempt)))
    {
        let Some(relevance) = relevance(timeline, pod, attempt) else { continue };
        let mut log: String = text::last_lines(&attempt.log.text(), LOG_LINES).collect::<Vec<_>>().join("\n");
        if relevance == Relevance::EndedWell {
            // Shards differ in their numbers.
            log.retain(|character| !character.is_ascii_digit());
        }
        let likeness = format!("{}\n{}\n{:?}\n{log}", attempt.container, ending(attempt), attempt.log.loss());
        let place = *places.entry((relevance, likeness)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Group { relevance, attempts: Vec::new() });
        }
        groups[place].attempts.push((pod, attempt));
    }
    groups
}

/// `None` if it tells nothing.
fn relevance(timeline: &Timeline, pod: &Record, attempt: &Attempt) -> Option<Relevance> {
    let is_replaced = timeline.is_replaced(pod);
    let is_awaited = !pod.is_ready() || (!restarts_always(pod) && attempt.role == Role::Main);
    if is_failure(pod, attempt) {
        Some(if is_replaced { Relevance::FailedEarlier } else { Relevance::Failed })
    } else if attempt.failed() && attempt.role != Role::Sidecar && !is_replaced {
        Some(Relevance::Stopped)
    } else if attempt.exit.is_none() && pod.exists() && is_awaited {
        Some(Relevance::Awaited)
    } else if attempt.log.received() == 0 {
        None
    } else {
        Some(if attempt.exit.is_none() && pod.exists() { Relevance::Serving } else { Relevance::EndedWell })
    }
}

fn describe(timeline: &Timeline, group: &Group<'_>, log_lines: usize) -> Vec<String> {
    let earlier = |pod: &Record| if timeline.is_replaced(pod) { "an earlier " } else { "" };
    let (pod, attempt) = group.attempts[0];
    let was_stopped = attempt.failed() && !is_failure(pod, attempt) && pod.terminating.is_some();
    let why = if was_stopped { ", on its deletion" } else { "" };
    let mut lines = vec![format!("{}{}: {}{why}", earlier(pod), attempt_name(pod, attempt), ending(attempt))];
    lines.extend(text::log_tail(&attempt.log.text(), log_lines).iter().map(|line| format!("  {line}")));
    lines.extend(attempt.log.loss().map(|why| format!("  (log incomplete: {why})")));

    let name = |(other, attempt): &(&Record, &Attempt)| match attempt_number(other, attempt) {
        Some(number) if other.id == pod.id => number,
        Some(number) => format!("{}{} in {number}", earlier(other), other.label()),
        None => format!("{}{}", earlier(other), other.label()),
    };
    let others = text::abridged(group.attempts[1..].iter().map(name), MOST_NAMES);
    lines.extend((!others.is_empty()).then(|| format!("  likewise: {}", others.join(", "))));
    lines
}

/// Such as `attempt 2`, for a container that has had several.
fn attempt_number(pod: &Record, attempt: &Attempt) -> Option<String> {
    (attempt.number > 0 || pod.is_superseded(attempt)).then(|| format!("attempt {}", attempt.number + 1))
}

pub(crate) fn attempt_name(pod: &Record, attempt: &Attempt) -> String {
    let role = match attempt.role {
        Role::Init => "init container",
        Role::Sidecar => "sidecar",
        Role::Main => "container",
    };
    let mut name = format!("{}, {}", pod.label(), text::name(role, &attempt.container));
    if let Some(number) = attempt_number(pod, attempt) {
        let _ = write!(name, ", {number}");
    }
    name
}

pub(crate) fn ending(attempt: &Attempt) -> String {
    let Some(exit) = &attempt.exit else { return "running".to_owned() };
    let mut line = format!("exit code {}", exit.code);
    if !matches!(exit.reason.as_str(), "" | "Error" | "Completed") {
        let _ = write!(line, " ({})", exit.reason);
    }
    if !exit.message.trim().is_empty() {
        let _ = write!(line, ": {}", text::quoted(exit.message.trim()));
    }
    line
}

/// Whether it failed by itself, rather than being killed because its pod was deleted or done.
pub(crate) fn is_failure(pod: &Record, attempt: &Attempt) -> bool {
    let is_signalled = attempt.exit.as_ref().is_some_and(|it| it.code > 128 && it.reason != "OOMKilled");
    let is_deleted = pod.terminating.is_some_and(|deletion| attempt.ended() >= Some(deletion));
    let is_done = attempt.role == Role::Sidecar && pod.finished().is_some() && !pod.is_superseded(attempt);
    attempt.failed() && !(is_done || (is_signalled && is_deleted))
}
