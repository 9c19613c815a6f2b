//! Puts a question to the timeline, until it is answered or the workload is stuck.

use std::ops::ControlFlow;
use std::time::Duration;

use tracing::Instrument;

use super::Subject;
use crate::api::Collection;
use crate::recorder::Recorder;
use crate::timeline::{POD, Record, Span, Timeline};
use crate::verdict::Verdict;
use crate::verdict::stuck::{self, Needs, Obstacle};
use crate::wait::Terms;
use crate::{Context, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Goal {
    /// Such as `to complete`.
    pub(super) text: String,
    /// It is about the present, so a fresh read comes first.
    fresh: bool,
    /// It depends on a workload's pods.
    pods: bool,
    needs: Needs,
    /// It shows among the test's waits in a report.
    recorded: bool,
    /// What to try if the workload is stuck, in place of the obstacle's own advice.
    pub(super) advice_if_stuck: Option<&'static str>,
}

impl Goal {
    pub fn past(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            fresh: false,
            pods: false,
            needs: Needs::Nothing,
            recorded: true,
            advice_if_stuck: None,
        }
    }

    pub fn present(text: impl Into<String>) -> Self {
        Self::past(text).fresh()
    }

    pub fn failure() -> Self {
        let advice = "what cannot start does not fail: await `stuck()` if that is the point";
        Self { advice_if_stuck: Some(advice), ..Self::past("to fail") }
    }

    pub fn fresh(self) -> Self {
        Self { fresh: true, ..self }
    }

    pub fn of_pods(self) -> Self {
        Self { pods: true, ..self }
    }

    pub fn unrecorded(self) -> Self {
        Self { recorded: false, ..self }
    }

    pub fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }
}

pub(super) enum Answer {
    Met,
    Never(ErrorKind, String),
    Stuck(Obstacle),
}

pub(super) type Judge<'a> = dyn FnMut(&Timeline, Duration) -> Verdict + Send + 'a;

impl Subject {
    /// Waits on a question about the one object, which may not exist yet.
    pub async fn ask<T: Send>(
        &self,
        terms: &Terms,
        goal: Goal,
        mut judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        let judge = |timeline: &Timeline, now| match self.record(timeline) {
            Some(record) => judge(timeline, record, now).unless_deleted(timeline, record),
            None => Verdict::Pending,
        };
        self.ask_timeline(terms, goal, judge).await
    }

    /// Reads something of the one object, which must exist or have existed.
    pub async fn read<T: Send>(
        &self,
        terms: &Terms,
        goal: Goal,
        mut read: impl FnMut(&Timeline, &Record) -> T + Send,
    ) -> Result<T> {
        let judge = |timeline: &Timeline, _| match self.record(timeline) {
            Some(record) => Verdict::Met(read(timeline, record)),
            None => Verdict::never(ErrorKind::NeverSeen, "was never seen"),
        };
        self.ask_timeline(terms, goal.unrecorded(), judge).await
    }

    pub async fn ask_timeline<T: Send>(
        &self,
        terms: &Terms,
        goal: Goal,
        mut judge: impl FnMut(&Timeline, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        let mut value = None;
        let mut judge = |timeline: &Timeline, now| judge(timeline, now).map(|met| value = Some(met));
        match self.answer(terms, &goal, &mut judge).await? {
            Answer::Met => Ok(value.unwrap_or_else(|| unreachable!("a met verdict has a value"))),
            answer => Err(self.refusal(terms, &goal, answer).await),
        }
    }

    /// As `ask_timeline`, for a goal that a workload's end rules out. That end can arrive before its
    /// pods' last states, so it counts only after a fresh read of those.
    pub async fn ask_surely<T: Send>(
        &self,
        terms: &Terms,
        goal: Goal,
        mut judge: impl FnMut(&Timeline, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        let first = |timeline: &Timeline, now| match judge(timeline, now) {
            Verdict::Never(..) => Verdict::Met(None),
            verdict => verdict.map(Some),
        };
        match self.ask_timeline(terms, goal.clone().of_pods(), first).await? {
            Some(value) => Ok(value),
            None => self.ask_timeline(terms, goal.of_pods(), judge).await,
        }
    }

    /// Asks, and leaves a trace of the wait in the timeline and in `tracing`.
    pub(super) async fn answer(&self, terms: &Terms, goal: &Goal, judge: &mut Judge<'_>) -> Result<Answer> {
        let (subject, location) =
            (self.label(), format!("{}:{}", terms.location.file(), terms.location.line()));
        let journal = self.scope.ledger.as_ref().filter(|_| goal.recorded).map(|ledger| &ledger.recorder);
        let entry = journal.map(|recorder| {
            let spans = &mut recorder.timeline().spans;
            spans.push(Span {
                text: format!("{subject} {}", goal.text),
                location,
                from: recorder.now(),
                end: None,
            });
            spans.len() - 1
        });
        let span = tracing::info_span!("wait", subject, goal = goal.text);
        let answer = match Box::pin(self.decide(terms, goal, judge)).instrument(span.clone()).await {
            Err(error) if error.is_interruption() => self.last_look(terms, goal, judge, error).await,
            answer => answer,
        };
        let outcome = match &answer {
            Ok(Answer::Met) => None,
            Ok(Answer::Never(kind, _)) => Some(*kind),
            Ok(Answer::Stuck(_)) => Some(ErrorKind::Stuck),
            Err(error) => Some(error.kind()),
        };
        span.in_scope(|| match outcome {
            None => tracing::info!(elapsed = ?terms.began.elapsed(), "met"),
            Some(outcome) => tracing::info!(elapsed = ?terms.began.elapsed(), ?outcome, "not met"),
        });
        if let Some((recorder, entry)) = journal.zip(entry) {
            recorder.timeline().spans[entry].end = Some((recorder.now(), outcome.is_none()));
        }
        answer
    }

    pub(super) async fn refresh(&self, context: &Context, goal: &Goal) -> Result {
        self.catch_up(context).await?;
        if goal.pods { self.catch_up_on_pods(context).await } else { Ok(()) }
    }

    async fn decide(&self, terms: &Terms, goal: &Goal, judge: &mut Judge<'_>) -> Result<Answer> {
        let context = &terms.context;
        let recorder = &self.attach(context).await?.recorder;
        // A name must not bind to a predecessor of what was just created.
        if goal.fresh || self.bound().is_none() {
            self.refresh(context, goal).await?;
        }
        let mut patient_from = recorder.now();
        loop {
            let mut rests_on_time = false;
            let ask = |timeline: &Timeline, now| {
                let mut wake = match judge(timeline, now) {
                    Verdict::Met(()) => return ControlFlow::Break(Ok(Answer::Met)),
                    Verdict::Never(kind, happened) => {
                        return ControlFlow::Break(Ok(Answer::Never(kind, happened)));
                    }
                    Verdict::PendingUntil(time) => Some(time),
                    Verdict::Pending => None,
                };
                rests_on_time = wake.is_some() && goal.needs == Needs::Readiness;
                if let Err(refusal) = self.permitted(recorder, goal) {
                    return ControlFlow::Break(Err(refusal));
                }
                if let Some(obstacle) = self.obstacle(timeline, goal.needs) {
                    let patience = if obstacle.can_heal { terms.patience } else { Some(Duration::ZERO) };
                    let due = patience.map(|patience| obstacle.since.max(patient_from) + patience);
                    if due.is_some_and(|due| due <= now) {
                        return ControlFlow::Break(Ok(Answer::Stuck(obstacle)));
                    }
                    wake = wake.into_iter().chain(due).min();
                }
                ControlFlow::Continue(wake)
            };
            match recorder.until(context, "a verdict", ask).await?? {
                // That a container has stayed up is not proved by a watch that may be hanging.
                Answer::Met if rests_on_time => self.refresh(context, goal).await?,
                Answer::Stuck(obstacle) if self.has_healed(context, goal, &obstacle).await? => {
                    patient_from = recorder.now();
                    context.bound("a verdict", tokio::time::sleep(Duration::from_millis(100))).await?;
                }
                answer => return Ok(answer),
            }
        }
    }

    fn permitted(&self, recorder: &Recorder, goal: &Goal) -> Result {
        recorder.permitted(&self.kind)?;
        if goal.pods { recorder.permitted(&POD) } else { Ok(()) }
    }

    pub(super) fn obstacle(&self, timeline: &Timeline, needs: Needs) -> Option<Obstacle> {
        if needs == Needs::Nothing {
            return None;
        }
        let records =
            self.workload(timeline).map_or_else(|| self.records(timeline), |workload| vec![workload]);
        let obstacles = records.into_iter().filter_map(|record| stuck::obstacle(timeline, record, needs));
        obstacles.min_by_key(|obstacle| (obstacle.can_heal, obstacle.since))
    }

    /// Silence proves nothing while the server is away, so the obstacle is checked against fresh reads.
    async fn has_healed(&self, context: &Context, goal: &Goal, obstacle: &Obstacle) -> Result<bool> {
        self.catch_up(context).await?;
        let recorder = &self.attach(context).await?.recorder;
        let is_unsure = self.catch_up_on_pods(context).await.is_err_and(|error| error.is_interruption());
        if is_unsure || self.obstacle(&recorder.timeline(), goal.needs).is_none() {
            return Ok(true);
        }
        Ok(self.is_supplied(context, obstacle).await)
    }

    /// Whether the obstacle is a missing object that exists by now.
    pub async fn is_supplied(&self, context: &Context, obstacle: &Obstacle) -> bool {
        let Some((kind, name)) = obstacle.missing() else { return false };
        let collection = Collection::of(&kind.name, &self.scope.namespace);
        matches!(self.scope.api.under(context).get(&collection, name).await, Ok(Some(_)))
    }
}
