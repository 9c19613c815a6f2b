//! The wait loop's decision: what to do after each verdict.
//!
//! The watches of different kinds are not ordered against each other, and any of them may hang. So an answer that
//! rests on several of them, or on their silence, counts only if it still holds right after a fresh read.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::goal::{Aim, Goal, Needs, Reads};
use super::stuck::Obstacle;
use super::{Answer, Verdict};

/// What the next verdict will rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Basis {
    /// What the watches have told.
    Watches,
    /// That the watches have told nothing for a while, as when a pod must stay up to count as ready.
    Silence,
    /// A read that has just been made.
    FreshRead,
}

/// What a wait does next, unless it goes on watching.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Reads afresh, and asks again.
    Read(Reads),
    /// Looks whether the object that this obstacle misses exists by now. If it does not, the wait is stuck.
    LookFor(Obstacle),
    End(Answer),
}

/// The state of one wait.
pub(crate) struct Decision<'a> {
    goal: &'a Goal,
    /// The wait is about several objects, and not one.
    is_selection: bool,
    patience: Option<Duration>,
    /// An older obstacle uses up the patience only from this time.
    patient_from: Duration,
    basis: Basis,
}

impl<'a> Decision<'a> {
    pub fn new(goal: &'a Goal, is_selection: bool, patience: Option<Duration>, now: Duration) -> Self {
        Self { goal, is_selection, patience, patient_from: now, basis: Basis::Watches }
    }

    /// `Continue` means to watch on, and to ask again at that time even if nothing changes.
    pub fn after(
        &mut self,
        verdict: Verdict,
        obstacle: impl FnOnce() -> Option<Obstacle>,
        now: Duration,
    ) -> ControlFlow<Step, Option<Duration>> {
        let wake = match verdict {
            Verdict::Met(()) => return Break(self.conclude(Answer::Met)),
            Verdict::Never(kind, happened) => return Break(self.conclude(Answer::Never(kind, happened))),
            Verdict::PendingUntil(time) => Some(time),
            Verdict::Pending => None,
        };
        let mut end_of_patience = None;
        if let Some(obstacle) = obstacle() {
            let age = now.saturating_sub(obstacle.since.max(self.patient_from));
            match obstacle.patience_left(self.patience, age) {
                Some(Duration::ZERO) => return Break(self.conclude(Answer::Stuck(obstacle))),
                left => end_of_patience = left.map(|left| now + left),
            }
        }
        let awaits_silence = wake.is_some() && self.goal.needs == Needs::Readiness;
        self.basis = if awaits_silence { Basis::Silence } else { Basis::Watches };
        Continue(wake.into_iter().chain(end_of_patience).min())
    }

    pub fn has_read(&mut self) {
        self.basis = Basis::FreshRead;
    }

    /// What was missing has been supplied, or the kubelet has woken up, so Kubernetes gets the whole patience to notice that.
    pub fn has_found(&mut self, now: Duration) {
        (self.patient_from, self.basis) = (now, Basis::Watches);
    }

    fn conclude(&self, answer: Answer) -> Step {
        // A selection's pods have all ended only if their owner wants no more, and another watch tells that.
        let is_end_of_selection = self.is_selection && matches!(self.goal.aim, Aim::Success | Aim::Failure);
        match (answer, self.basis) {
            (Answer::Stuck(obstacle), Basis::FreshRead) if obstacle.missing().is_some() => {
                Step::LookFor(obstacle)
            }
            (answer, Basis::FreshRead) => Step::End(answer),
            (Answer::Stuck(_), _) => Step::Read(Reads::PodsIfAllowed),
            (Answer::Met, Basis::Silence) => Step::Read(self.goal.reads),
            (Answer::Met, _) if is_end_of_selection => Step::Read(self.goal.reads),
            (Answer::Never(..), _) if self.goal.reads != Reads::Nothing => Step::Read(self.goal.reads),
            (answer, _) => Step::End(answer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const PATIENCE: Option<Duration> = Some(Duration::from_secs(15));
    const MET: ControlFlow<Step, Option<Duration>> = Break(Step::End(Answer::Met));

    fn at(second: u64) -> Duration {
        Duration::from_secs(second)
    }

    fn no_secret() -> Obstacle {
        Obstacle {
            place: "pod a".to_owned(),
            uid: String::new(),
            reason: "FailedMount".to_owned(),
            message: r#"secret "b" not found"#.to_owned(),
            since: at(0),
            not_before: String::new(),
            can_heal: true,
            awaits_retry: false,
            advice: "create it".into(),
        }
    }

    #[test]
    fn what_one_watch_has_told_needs_no_read() {
        let goal = Goal::readiness("");
        assert_eq!(Decision::new(&goal, false, PATIENCE, at(0)).after(Verdict::Met(()), || None, at(0)), MET);
    }

    #[test]
    fn silence_counts_only_right_after_a_read() {
        let goal = Goal::readiness("");
        let mut decision = Decision::new(&goal, false, PATIENCE, at(0));
        for second in [1, 2] {
            assert_eq!(
                decision.after(Verdict::PendingUntil(at(second)), || None, at(0)),
                Continue(Some(at(second)))
            );
            assert_eq!(decision.after(Verdict::Met(()), || None, at(second)), Break(Step::Read(Reads::Pods)));
            decision.has_read();
        }
        assert_eq!(decision.after(Verdict::Met(()), || None, at(2)), MET);
    }

    #[test]
    fn a_failure_that_rests_on_pods_and_the_end_of_a_selection_are_read_again() {
        let goal = Goal::past("").of_pods().aiming_at(Aim::Success);
        for (is_selection, verdict) in
            [(false, Verdict::never(ErrorKind::Failed, "")), (true, Verdict::Met(()))]
        {
            let step = Decision::new(&goal, is_selection, PATIENCE, at(0)).after(verdict, || None, at(0));
            assert_eq!(step, Break(Step::Read(Reads::Pods)));
        }
    }

    #[test]
    fn patience_runs_from_the_waits_start_and_again_once_the_missing_object_is_there() {
        let (goal, obstacle) = (Goal::readiness(""), || Some(no_secret()));
        let mut decision = Decision::new(&goal, false, PATIENCE, at(5));
        assert_eq!(decision.after(Verdict::Pending, obstacle, at(5)), Continue(Some(at(20))));
        assert_eq!(
            decision.after(Verdict::Pending, obstacle, at(20)),
            Break(Step::Read(Reads::PodsIfAllowed))
        );
        decision.has_read();
        assert_eq!(decision.after(Verdict::Pending, obstacle, at(20)), Break(Step::LookFor(no_secret())));
        decision.has_found(at(21));
        assert_eq!(decision.after(Verdict::Pending, obstacle, at(21)), Continue(Some(at(36))));
    }
}
