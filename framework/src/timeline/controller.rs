use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::Log;

const MOST_FAILURES: usize = 5;

/// What a controller that runs beside the test has done.
#[derive(Default)]
pub(crate) struct ControllerRecord {
    pub name: String,
    pub from: Duration,
    pub to: Option<Duration>,
    /// What it has traced or printed, and its failed requests.
    pub log: Log,
    /// The same without its failed requests.
    pub output: Log,
    /// Such as `patch widgets.example.com/status`.
    pub rights: BTreeSet<String>,
    pub denials: BTreeSet<String>,
    pub has_account: bool,
    /// Leases and Events do not count. Only the CLI keeps track of it.
    pub has_changed_something: bool,
    /// The last few distinct requests that failed for other reasons.
    pub failures: VecDeque<String>,
    pub warnings: Vec<String>,
}

impl ControllerRecord {
    pub fn print(&mut self, line: &str) {
        self.push(format!("{line}\n").as_bytes());
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.log.push(bytes);
        self.output.push(bytes);
    }

    pub fn note_denial(&mut self, right: String, message: &str) {
        self.log.push(format!("request failed: {right}: {message}\n").as_bytes());
        self.denials.insert(right);
    }

    pub fn note_failure(&mut self, failure: String) {
        self.log.push(format!("request failed: {failure}\n").as_bytes());
        self.failures.retain(|earlier| *earlier != failure);
        self.failures.push_back(failure);
        self.failures.drain(..self.failures.len().saturating_sub(MOST_FAILURES));
    }
}
