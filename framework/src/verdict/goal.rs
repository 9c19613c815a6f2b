//! What a wait is for, and so what it must read and what can stand in its way.

use std::time::Duration;

use super::Verdict;
use crate::timeline::{Record, Timeline};

#[derive(Clone)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct Goal {
    /// Such as `to complete`.
    pub text: String,
    /// It is about the present, so a fresh read comes first.
    pub is_present: bool,
    pub reads: Reads,
    pub needs: Needs,
    pub aim: Aim,
    /// It shows among the test's waits in a report.
    pub is_reported: bool,
    /// The test has described it, so nothing is known of what it takes.
    pub is_tests_own: bool,
    /// It is met only while containers run, so their runtime may have to confirm that.
    pub needs_live_containers: bool,
}

/// What must be read beside the object itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reads {
    Nothing,
    Pods,
    PodsIfAllowed,
}

/// Which obstacles stand in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    /// None: the goal can be met without any pod starting.
    Nothing,
    /// Those that keep a container from starting.
    Start,
    /// Those, and crash loops.
    Readiness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aim {
    /// A step that a healthy workload takes by itself, such as becoming ready.
    Progress,
    Success,
    Failure,
    Stuck,
    Deletion,
    LogLine,
    /// A state of the test's own choosing, which may well be some pod's trouble.
    State,
}

/// A goal for one object, and the rule that decides it.
#[derive(Clone)]
pub(crate) struct Question {
    pub goal: Goal,
    pub judge: fn(&Timeline, &Record, Duration) -> Verdict,
}

impl Goal {
    pub fn past(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_present: false,
            reads: Reads::Nothing,
            needs: Needs::Nothing,
            aim: Aim::Progress,
            is_reported: true,
            is_tests_own: false,
            needs_live_containers: false,
        }
    }

    pub fn present(text: impl Into<String>) -> Self {
        Self { is_present: true, ..Self::past(text) }
    }

    /// The goal of every replica being ready now.
    pub fn readiness(text: &str) -> Self {
        Self::present(text).of_pods().of_live_containers()
    }

    /// The runtime has to confirm that the containers which meet it run.
    pub fn of_live_containers(self) -> Self {
        Self { needs_live_containers: true, ..self }.needing(Needs::Readiness)
    }

    pub fn past_readiness() -> Self {
        Self { is_present: false, ..Self::readiness("to have been ready") }
    }

    pub fn of_pods(self) -> Self {
        self.reading(Reads::Pods)
    }

    pub fn reading(self, reads: Reads) -> Self {
        Self { reads, ..self }
    }

    pub fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    pub fn aiming_at(self, aim: Aim) -> Self {
        Self { aim, ..self }
    }

    pub fn unreported(self) -> Self {
        Self { is_reported: false, ..self }
    }

    pub fn judged_by(self, judge: fn(&Timeline, &Record, Duration) -> Verdict) -> Question {
        Question { goal: self, judge }
    }
}
