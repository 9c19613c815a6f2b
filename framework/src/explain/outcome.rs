//! Any end of a wait but yes, as an error that explains itself.

use std::time::Duration;

use super::others::{cannot_start, has_lasting_trouble};
use super::{elsewhere, evidence, obstacle};
use crate::base::error::{Advice, Remedy, Topic};
use crate::base::text::{abridged, seconds};
use crate::kinds::Selected;
use crate::timeline::{Kind, Record};
use crate::verdict::goal::{Aim, Goal, Needs};
use crate::verdict::pending::{Cause, Nature};
use crate::verdict::stuck::Obstacle;
use crate::{Error, ErrorKind, kinds};

pub(crate) struct Explanation<'a> {
    /// Such as `job migrate`.
    pub subject: &'a str,
    pub kind: &'a Kind,
    pub selected: Selected<'a>,
    pub goal: &'a Goal,
    pub elapsed: Duration,
    /// Evidence that this timeline does not hold.
    pub more: Vec<String>,
    pub operators: OperatorState,
}

/// How the operators that the test has started are doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OperatorState {
    NoneRuns,
    Running,
    Denied,
}

impl Explanation<'_> {
    pub fn never(&self, kind: ErrorKind, happened: &str) -> Error {
        let advice: Advice = match kind {
            ErrorKind::Failed if self.goal.needs == Needs::Readiness && self.goal.aim == Aim::Progress => {
                "fix what the evidence shows".into()
            }
            ErrorKind::Failed => Remedy::FixFailure.into(),
            ErrorKind::Completed => {
                "check that the workload runs as long, or fails as, the test assumes".into()
            }
            ErrorKind::Deleted => Remedy::FindDeleter.into(),
            ErrorKind::NeverSeen => "check its name; `absent()` accepts an object that never existed".into(),
            ErrorKind::Unknown => {
                "run the test again once the API server is stable and `watch` is allowed".into()
            }
            _ => "compare the states above with what the test expects".into(),
        };
        self.refusal(kind, happened)
            .details(self.evidence(None))
            .details(cannot_start(&self.selected))
            .advise(advice)
            .about(self.topic(None))
    }

    pub fn stuck(&self, obstacle: &Obstacle) -> Error {
        let advice = match self.goal.aim {
            Aim::Failure => "what cannot start does not fail: await `stuck()` if that is the point".into(),
            _ => obstacle.advice.clone(),
        };
        let happened = if self.selected.is_selection { "are stuck" } else { "is stuck" };
        let error = self.refusal(ErrorKind::Stuck, happened).about(self.topic(Some(obstacle)));
        error.details(self.evidence(Some(obstacle))).details(cannot_start(&self.selected)).advise(advice)
    }

    fn refusal(&self, kind: ErrorKind, happened: &str) -> Error {
        let it = if self.selected.is_selection { "them" } else { "it" };
        let after = if kind == ErrorKind::NeverSeen {
            String::new()
        } else {
            format!(" after {}", seconds(self.elapsed))
        };
        Error::new(kind, format!("{} {happened}{after}, expected {it} {}", self.subject, self.goal.text))
    }

    pub fn cancelled(&self) -> Error {
        Error::new(ErrorKind::Cancelled, self.waited("cancelled"))
            .details(self.evidence(None))
            .about(self.topic(None))
    }

    /// A timeout, after which not even a fresh read could be made.
    pub fn unanswered(&self, why: &str) -> Error {
        let headline = format!("{}: the API server does not answer", self.waited("timed out"));
        Error::new(ErrorKind::TimedOut, headline)
            .detail(why)
            .details(self.evidence(None))
            .advise("run `kindtest doctor`")
    }

    pub fn timed_out(&self) -> Error {
        // Whatever the wait itself had to sit through, any pod's trouble may be why it ran out.
        let aim = if self.goal.aim == Aim::State { Aim::Progress } else { self.goal.aim };
        let any_trouble = self.goal.clone().needing(Needs::Readiness).aiming_at(aim);
        let obstacle = self.selected.obstacle(&any_trouble).filter(|_| aim != Aim::Deletion);
        let cause = match &obstacle {
            Some(obstacle) => Cause::new("a pod cannot get going", obstacle.advice.clone()),
            None => self.selected.why_pending(self.goal.aim).unwrap_or_else(|| self.nothing_there()),
        };
        let error = Error::new(ErrorKind::TimedOut, format!("{}: {}", self.waited("timed out"), cause.text));
        error
            .details(self.evidence(obstacle.as_ref()))
            .details(cannot_start(&self.selected))
            .details(elsewhere(&self.selected))
            .advise(self.advice_on(cause))
            .about(self.topic(obstacle.as_ref()))
    }

    fn advice_on(&self, cause: Cause) -> Advice {
        match (cause.nature, self.operators) {
            (Nature::UnderWay, _)
                if has_lasting_trouble(self.selected.timeline)
                    || !cannot_start(&self.selected).is_empty() =>
            {
                "fix what the evidence shows".into()
            }
            (Nature::AtRest, _) if !self.goal.is_tests_own => cause.advice,
            (Nature::AtRest | Nature::Unattended, OperatorState::Denied) => {
                "grant the operator what it was denied above".into()
            }
            (Nature::AtRest | Nature::Unattended, OperatorState::Running) => {
                "compare what the test expects with what the operator has logged above".into()
            }
            (Nature::AtRest, OperatorState::NoneRuns) => {
                "compare what the test expects with the state above".into()
            }
            _ => cause.advice,
        }
    }

    fn topic(&self, obstacle: Option<&Obstacle>) -> Option<Topic> {
        super::cause::cause(&self.selected, self.goal.aim, obstacle)
    }

    fn nothing_there(&self) -> Cause {
        if self.selected.is_selection {
            Cause::new(format!("no {} matches", self.kind.name.to_lowercase()), "check the selection")
        } else if self.selected.timeline.of_kind(self.kind).any(|earlier| earlier.label() == self.subject) {
            Cause::under_way("the earlier one of that name has yet to be replaced")
        } else {
            Cause::unattended(
                "it was never created",
                "check its name, and that whatever should create it is running",
            )
        }
    }

    fn waited(&self, ended: &str) -> String {
        format!("{ended} after {} waiting for {} {}", seconds(self.elapsed), self.subject, self.goal.text)
    }

    pub fn evidence(&self, stuck_on: Option<&Obstacle>) -> Vec<String> {
        let Selected { timeline, records, workload, .. } = &self.selected;
        let mut lines: Vec<_> =
            stuck_on.map(obstacle).into_iter().chain(evidence(&self.selected, stuck_on)).collect();
        if records.is_empty() {
            let others = abridged(timeline.of_kind(self.kind).map(Record::label), 10).join(", ");
            lines.extend((!others.is_empty()).then(|| format!("seen instead: {others}")));
        }
        let dependents = workload.map(|it| kinds::pods(it).kinds()).unwrap_or_default();
        let gaps =
            timeline.gaps.iter().filter(|gap| gap.kind == *self.kind || dependents.contains(&&gap.kind));
        lines.extend(gaps.take(3).map(|gap| {
            format!(
                "{} changes went unrecorded for {}: {}",
                gap.kind.name,
                seconds(gap.to.saturating_sub(gap.from)),
                gap.cause
            )
        }));
        lines.extend_from_slice(&self.more);
        lines
    }
}
