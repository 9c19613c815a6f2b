use std::fmt::{self, Debug};
use std::panic::Location;
use std::sync::Arc;

use super::{Goal, Subject};
use crate::timeline::{EVENT, POD, Stage, Timeline};
use crate::verdict::Verdict;
use crate::verdict::lifecycle::{History, history};
use crate::wait::{Host, Terms};
use crate::{Error, ErrorKind, Result, explain};

/// What has happened to an object and its pods, in terms that are the same on every run.
///
/// Each `expect_…` returns [`ErrorKind::Mismatch`] with expected beside seen, or else the
/// lifecycle again, so that they chain.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(job: JobHandle) -> kindtest::Result {
/// job.lifecycle()
///     .await?
///     .expect_stages([Stage::Created, Stage::Started, Stage::Completed])?
///     .expect_exit_codes([1, 0])?
///     .expect_no_event("FailedCreate")?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Lifecycle {
    label: String,
    history: History,
    /// Why Events may be missing.
    events_unknown: Option<String>,
    evidence: Vec<String>,
    host: Option<Arc<Host>>,
}

#[allow(clippy::missing_errors_doc, reason = "the type's own documentation covers them all")]
impl Lifecycle {
    pub(super) async fn of(subject: &Subject, terms: &Terms) -> Result<Self> {
        let goal = Goal::present("to have a complete recording");
        let goal = if subject.kind.owns_pods() { goal.of_pods() } else { goal };
        subject.read(terms, goal.clone(), |_, _| ()).await?;
        let recorder = &subject.attach(&terms.context).await?.recorder;
        let kinds = [&subject.kind, &EVENT, &POD];
        recorder.flush(&terms.context, &kinds[..if subject.kind.owns_pods() { 3 } else { 2 }]).await?;
        subject.scope.learn_secrets(&terms.context).await;
        let judge = |timeline: &Timeline, _| {
            let Some(record) = subject.record(timeline) else { return Verdict::Pending };
            let gap = |kind| timeline.gap_since(kind, record.first_seen());
            if record.missed_start || record.missed_end {
                return Verdict::never(
                    ErrorKind::Unknown,
                    "has an unknown past: it was not watched throughout",
                );
            } else if gap(&record.kind).is_some() || (record.kind.owns_pods() && gap(&POD).is_some()) {
                return Verdict::never(
                    ErrorKind::Unknown,
                    "has an unknown past: there is a gap in the recording",
                );
            }
            let unwatched = subject.scope.ledger.is_none().then_some("a bare client records only Warnings");
            Verdict::Met(Self {
                label: record.label(),
                history: history(timeline, record),
                events_unknown: gap(&EVENT).map(|gap| gap.cause).or(unwatched).map(str::to_owned),
                evidence: explain::evidence(timeline, &[record]),
                host: subject.scope.defaults.host.clone(),
            })
        };
        let mut lifecycle = subject.ask_timeline(terms, goal.unrecorded(), judge).await?;
        let refusal = recorder.permitted(&EVENT).err().map(|refusal| refusal.headline().to_owned());
        lifecycle.events_unknown = refusal.or(lifecycle.events_unknown);
        Ok(lifecycle)
    }

    /// The object's stages in order. A pod's `Ready`, `Restarted` and `Evicted` are left out, since
    /// their place depends on timing.
    #[must_use]
    pub fn stages(&self) -> &[Stage] {
        &self.history.stages
    }

    /// How often the work was tried: pods that ran a container, plus restarts in place.
    #[must_use]
    pub fn attempts(&self) -> usize {
        self.history.attempts
    }

    /// The exit codes of main containers and of init containers that failed: by index or ordinal,
    /// then by the pod's age, the container's name and the attempt.
    #[must_use]
    pub fn exit_codes(&self) -> &[i32] {
        &self.history.exit_codes
    }

    /// The most pods that were alive at once, each from its creation to a terminal phase.
    #[must_use]
    pub fn most_alive(&self) -> usize {
        self.history.most_alive
    }

    /// The ordinals, or indexes, of its pods in the order in which they started.
    #[must_use]
    pub fn start_order(&self) -> &[u32] {
        &self.history.start_order
    }

    /// The ordinals, or indexes, of its pods in the order in which their deletion began.
    #[must_use]
    pub fn stop_order(&self) -> &[u32] {
        &self.history.stop_order
    }

    /// Checks [`stages`](Self::stages).
    #[track_caller]
    pub fn expect_stages(&self, stages: impl AsRef<[Stage]>) -> Result<&Self> {
        self.compare("stages", stages.as_ref(), self.stages())
    }

    /// Checks [`attempts`](Self::attempts).
    #[track_caller]
    pub fn expect_attempts(&self, attempts: usize) -> Result<&Self> {
        self.compare("attempts", &attempts, &self.attempts())
    }

    /// Checks [`exit_codes`](Self::exit_codes).
    #[track_caller]
    pub fn expect_exit_codes(&self, codes: impl AsRef<[i32]>) -> Result<&Self> {
        self.compare("exit codes", codes.as_ref(), self.exit_codes())
    }

    /// Checks [`most_alive`](Self::most_alive).
    #[track_caller]
    pub fn expect_most_alive(&self, pods: usize) -> Result<&Self> {
        self.compare("most pods alive at once", &pods, &self.most_alive())
    }

    /// Checks [`start_order`](Self::start_order).
    #[track_caller]
    pub fn expect_start_order(&self, ordinals: impl AsRef<[u32]>) -> Result<&Self> {
        self.compare("start order", ordinals.as_ref(), self.start_order())
    }

    /// Checks [`stop_order`](Self::stop_order).
    #[track_caller]
    pub fn expect_stop_order(&self, ordinals: impl AsRef<[u32]>) -> Result<&Self> {
        self.compare("stop order", ordinals.as_ref(), self.stop_order())
    }

    /// Checks that the object itself never reached `stage`.
    #[track_caller]
    pub fn expect_never(&self, stage: Stage) -> Result<&Self> {
        let own = &self.history.own;
        self.check(!own.contains(&stage), "stages", &format!("never {stage:?}"), &format!("{own:?}"))
    }

    /// Checks that none of its pods ever reached `stage`.
    #[track_caller]
    pub fn expect_no_pod(&self, stage: Stage) -> Result<&Self> {
        let pods: Vec<_> =
            self.history.of_pods.iter().filter(|it| it.1 == stage).map(|it| it.0.as_str()).collect();
        self.check(pods.is_empty(), "pods", &format!("none {stage}"), &format!("{} {stage}", pods.join(", ")))
    }

    /// Checks that there was no Event with that reason about it or its pods.
    #[track_caller]
    pub fn expect_no_event(&self, reason: &str) -> Result<&Self> {
        let reasons = &self.history.event_reasons;
        self.check(!reasons.contains(reason), "events", &format!("no {reason}"), &format!("{reasons:?}"))?;
        match &self.events_unknown {
            Some(why) => Err(self.deliver(Error::new(
                ErrorKind::Unknown,
                format!("{} has unknown events: {why}", self.label),
            ))),
            None => Ok(self),
        }
    }

    #[track_caller]
    fn compare<T: Debug + PartialEq + ?Sized>(&self, what: &str, expected: &T, seen: &T) -> Result<&Self> {
        self.check(expected == seen, what, &format!("{expected:?}"), &format!("{seen:?}"))
    }

    #[track_caller]
    fn check(&self, holds: bool, what: &str, expected: &str, seen: &str) -> Result<&Self> {
        if holds {
            return Ok(self);
        }
        let error = Error::new(ErrorKind::Mismatch, format!("{}: {what} not as expected", self.label))
            .details([format!("expected: {expected}"), format!("    seen: {seen}")]);
        Err(self.deliver(
            error
                .details(&self.evidence)
                .advise("await the verdict before taking the lifecycle, then compare"),
        ))
    }

    #[track_caller]
    fn deliver(&self, error: Error) -> Error {
        let error = error.at(Location::caller());
        match &self.host {
            Some(host) => host.deliver(error),
            None => error,
        }
    }
}

impl Debug for Lifecycle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Lifecycle({}, {:?})", self.label, self.history)
    }
}
