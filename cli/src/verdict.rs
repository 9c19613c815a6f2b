//! What `kindtest run` found, for the screen, JSON and JUnit.

use std::time::{Duration, Instant};

use kindtest::Result;

use crate::output::with_flags;

/// The verdict on one workload, or on a step of the run itself.
pub struct Verdict {
    pub subject: String,
    pub time: Duration,
    /// What it did, such as `completed after 3.0s (1/1 succeeded)`.
    pub outcome: Result<String>,
}

/// Something that could run pods, and has no verdict.
pub struct NotJudged {
    pub subject: String,
    pub why: String,
}

impl Verdict {
    pub fn new(subject: &str, began: Instant, outcome: Result<String>) -> Self {
        Self { subject: subject.to_owned(), time: began.elapsed(), outcome: outcome.map_err(with_flags) }
    }

    pub fn text(&self) -> String {
        self.outcome
            .as_ref()
            .map_or_else(|error| format!("{error:#}"), |did| format!("{} {did}", self.subject))
    }
}

impl NotJudged {
    pub fn new(subject: impl AsRef<str>, why: impl AsRef<str>) -> Self {
        let printable = |text: &str| text.replace(char::is_control, "?");
        Self { subject: printable(subject.as_ref()), why: printable(why.as_ref()) }
    }

    pub fn text(&self) -> String {
        format!("{} is not judged: {}", self.subject, self.why)
    }
}
