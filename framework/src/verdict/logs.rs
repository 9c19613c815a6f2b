//! What containers have printed.

use super::{Ending, Verdict};
use crate::ErrorKind;
use crate::timeline::{Attempt, Log, LogEnd, Record};

/// The first line with that text. `ending` is how the pods' workload has ended, if it has.
pub(crate) fn line(pods: &[&Record], text: &str, ending: Option<Ending>) -> Verdict<String> {
    let logs = || pods.iter().flat_map(|pod| &pod.attempts).map(|attempt| &attempt.log);
    if let Some(line) = logs().find_map(|log| log.find_line(text)) {
        return Verdict::Met(line);
    }
    let is_silent =
        pods.iter().all(|pod| pod.finished().is_some() || !pod.exists()) && logs().all(Log::has_ended);
    match ending.filter(|_| is_silent) {
        Some(_) if logs().any(|log| log.is_cut() || log.end != LogEnd::Complete) => {
            Verdict::never(ErrorKind::Unknown, "ended with part of its log unknown")
        }
        ending => Verdict::Pending.unless_ended(ending),
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum LogState {
    Complete(String),
    /// With why some of it is missing.
    Lost(String),
    /// The container runs, so only a fresh read has all that it has printed.
    Growing,
}

/// `None` while the last lines of a container that has ended are on their way.
pub(crate) fn state(pod: &Record, attempt: &Attempt) -> Option<LogState> {
    match attempt.log.loss() {
        _ if !attempt.log.has_ended() => {
            (pod.exists() && attempt.exit.is_none()).then_some(LogState::Growing)
        }
        Some(why) if !attempt.never_ran() => Some(LogState::Lost(why.to_owned())),
        _ => Some(LogState::Complete(attempt.log.text())),
    }
}
