//! The runs of containers, with the ends of their logs.

use std::fmt::Write;

use crate::base::text;
use crate::timeline::{Attempt, Record, Role};

const LOG_LINES: usize = 10;
/// So many get all of those lines, and so many get any.
const MOST_IN_FULL: usize = 6;
const MOST: usize = 20;

/// The attempts that tell most: those that failed, or else those that printed something.
pub(crate) fn attempts(pods: &[&Record]) -> Vec<String> {
    let all = || pods.iter().flat_map(|pod| pod.attempts.iter().map(move |attempt| (*pod, attempt)));
    // A sidecar is killed when its pod's work is done, and that is no failure.
    let is_culprit = |pod: &Record, attempt: &Attempt| {
        attempt.failed() && (attempt.role != Role::Sidecar || pod.finished().is_none())
    };
    let mut shown: Vec<_> = all().filter(|(pod, attempt)| is_culprit(pod, attempt)).collect();
    // Beside a failure, what has ended well only distracts.
    let has_culprit = !shown.is_empty();
    let others = all().filter(|(pod, attempt)| {
        !is_culprit(pod, attempt) && attempt.log.received() > 0 && !(has_culprit && attempt.exit.is_some())
    });
    let room = MOST_IN_FULL.saturating_sub(shown.len());
    shown.extend(others.take(room));

    let mut lines = Vec::new();
    for (position, (pod, attempt)) in shown.iter().enumerate().take(MOST) {
        lines.push(format!("{}: {}", attempt_name(pod, attempt), ending(attempt)));
        let count = if position < MOST_IN_FULL { LOG_LINES } else { 1 };
        lines.extend(text::last_lines(&attempt.log.text(), count).map(|line| format!("  | {line}")));
        lines.extend(attempt.log.loss().map(|why| format!("  (log incomplete: {why})")));
    }
    lines.extend((shown.len() > MOST).then(|| format!("and {} more failed containers", shown.len() - MOST)));
    lines
}

pub(crate) fn attempt_name(pod: &Record, attempt: &Attempt) -> String {
    let role = match attempt.role {
        Role::Init => "init container",
        Role::Sidecar => "sidecar",
        Role::Main => "container",
    };
    let mut name = format!("{}, {}", pod.label(), text::name(role, &attempt.container));
    if attempt.number > 0 || pod.is_superseded(attempt) {
        let _ = write!(name, ", attempt {}", attempt.number + 1);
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
