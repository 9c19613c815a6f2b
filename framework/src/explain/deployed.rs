//! The pods of an operator that serves many tests. Only what concerns this one is shown.

use std::time::SystemTime;

use k8s_openapi::jiff::Timestamp;

use super::attempts::{attempt_name, ending};
use crate::base::text;
use crate::timeline::{Attempt, Record};

const LOG_LINES: usize = 10;
const MOST_ATTEMPTS: usize = 6;

fn has_ended_before(attempt: &Attempt, start: SystemTime) -> bool {
    let end = attempt.exit.as_ref().and_then(|it| it.finished_at.parse::<Timestamp>().ok());
    // The node gives whole seconds.
    end.zip(Timestamp::try_from(start).ok()).is_some_and(|(end, start)| end.as_second() < start.as_second())
}

/// A sentence, if a container of the pod has ended since `start` though the pod was to run on.
pub(crate) fn restart(pod: &Record, start: SystemTime) -> Option<String> {
    let is_untimely = |it: &&Attempt| {
        let is_wanted =
            it.exit.as_ref().is_some_and(|exit| pod.terminating.is_none_or(|since| exit.seen < since));
        is_wanted && it.role != crate::timeline::Role::Init && !has_ended_before(it, start)
    };
    let attempt =
        pod.attempts.iter().filter(|_| pod.latest["spec"]["restartPolicy"] == "Always").rfind(is_untimely)?;
    Some(format!("the operator in {} has restarted during this test: {}", pod.label(), ending(attempt)))
}

pub(crate) fn of_shared_pods(pods: &[&Record], namespace: &str, start: SystemTime) -> Vec<String> {
    let all = pods.iter().flat_map(|pod| pod.attempts.iter().map(move |attempt| (*pod, attempt)));
    let shown = all.filter(|(_, it)| !has_ended_before(it, start) && (it.failed() || it.log.received() > 0));
    let lines = |(pod, attempt): (&Record, &Attempt)| {
        // Its last words explain a crash, whichever test they are about.
        let log = attempt.log.text();
        let log = if attempt.failed() { log } else { about(&log, namespace) };
        let heading = format!("{}: {}", attempt_name(pod, attempt), ending(attempt));
        [vec![heading], collapsed(&log, LOG_LINES).iter().map(|line| format!("  | {line}")).collect()]
            .concat()
    };
    shown.take(MOST_ATTEMPTS).flat_map(lines).collect()
}

/// The lines that name the namespace. An operator that never does may still have said what is wrong.
fn about(log: &str, namespace: &str) -> String {
    let own: Vec<_> = log.lines().filter(|line| line.contains(namespace)).collect();
    if own.is_empty() { log.to_owned() } else { own.join("\n") }
}

/// The last lines that differ in more than their times and identifiers, each with how often it has come.
pub(super) fn collapsed(log: &str, most: usize) -> Vec<String> {
    /// How far back repeats are counted.
    const LINES_READ: usize = 2000;
    let gist = |line: &str| {
        let is_time_or_id = |word: &&str| {
            word.len() >= 8 && word.chars().all(|it| it.is_ascii_hexdigit() || "-:.TZ+".contains(it))
        };
        line.split(|it: char| !it.is_ascii_alphanumeric() && !"-:.+".contains(it))
            .filter(|it| !is_time_or_id(it))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut found: Vec<(String, &str, usize)> = Vec::new();
    for line in log.lines().rev().take(LINES_READ) {
        let (gist, has_room) = (gist(line), found.len() < most);
        match found.iter_mut().find(|it| it.0 == gist && (it.1 == line || gist.contains(char::is_alphabetic)))
        {
            Some((.., count)) => *count += 1,
            None if has_room => found.push((gist, line, 1)),
            None => break,
        }
    }
    let shown = |(_, line, count): (String, &str, usize)| {
        if count == 1 { text::quoted(line) } else { format!("{} ({count} times)", text::quoted(line)) }
    };
    found.into_iter().rev().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_cut_to_this_test_and_its_repeats_are_counted() {
        let line = |second: u8, text: &str| format!("2026-01-01T00:00:0{second}Z {text}\n");
        let log = [
            line(1, "start own"),
            line(2, "error own/a"),
            line(3, "error other/a"),
            line(4, "retry own/a"),
            line(5, "error own/a"),
        ]
        .concat();
        let shown = collapsed(&about(&log, "own"), 2);
        assert_eq!(shown, ["2026-01-01T00:00:04Z retry own/a", "2026-01-01T00:00:05Z error own/a (2 times)"]);
        assert_eq!(about(&log, "unnamed"), log);
    }
}
