//! What `kindtest run` found, for the screen, JSON and JUnit.

use std::time::{Duration, Instant};

use kindtest::Result;

use crate::exit::exit_code;
use crate::output::with_flags;

/// All that one run in one namespace has come to.
#[derive(Default)]
pub struct Findings {
    pub verdicts: Vec<Verdict>,
    pub not_judged: Vec<NotJudged>,
    /// What was assumed or set aside, a sentence each.
    pub notes: Vec<String>,
}

impl Findings {
    pub fn exit_code(&self) -> u8 {
        self.verdicts.iter().map(|verdict| verdict.exit_code).max().unwrap_or(0)
    }

    /// Such as `2 of 3 passed, 1 not judged`.
    pub fn tally(&self) -> String {
        let passed = self.verdicts.iter().filter(|verdict| verdict.outcome.is_ok()).count();
        let rest = [(self.not_judged.len(), "not judged"), (self.notes.len(), "assumed or set aside")];
        let rest =
            rest.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        format!("{passed} of {} passed{}", self.verdicts.len(), rest.collect::<Vec<_>>().concat())
    }
}

/// The verdict on one workload, or on a step of the run itself.
pub struct Verdict {
    pub subject: String,
    pub time: Duration,
    /// What it did, such as `completed after 3.0s (1/1 succeeded)`.
    pub outcome: Result<String>,
    pub exit_code: u8,
}

/// Something that could run pods, and has no verdict.
#[derive(Clone)]
pub struct NotJudged {
    pub subject: String,
    pub why: String,
}

impl Verdict {
    pub fn new(subject: &str, began: Instant, outcome: Result<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            exit_code: outcome.as_ref().err().map_or(0, exit_code),
            time: began.elapsed(),
            outcome: outcome.map_err(with_flags),
        }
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
