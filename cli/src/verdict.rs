//! What `kindtest run` found, for the screen and for JUnit.

use std::time::Duration;

use kindtest::Result;

use crate::output::describe;

/// The verdict on one workload, or on a step of the run itself.
pub struct Verdict {
    pub subject: String,
    pub time: Duration,
    /// What it did, such as `completed after 3.0s (1/1 succeeded)`.
    pub outcome: Result<String>,
}

impl Verdict {
    pub fn text(&self) -> String {
        self.outcome.as_ref().map_or_else(describe, |did| format!("{} {did}", self.subject))
    }
}
