//! Puts a question to the timeline, until it is answered or the workload is stuck.

use std::ops::ControlFlow;
use std::time::Duration;

use serde_json::Value;
use tracing::Instrument;

use super::awake::{self, Life};
use super::evidence::{self, Detail};
use super::subject::Subject;
use crate::api::Collection;
use crate::kinds::Selected;
use crate::recorder::Recorder;
use crate::timeline::{Record, Timeline, WaitRecord};
use crate::verdict::decision::{Decision, Step};
use crate::verdict::goal::{Aim, Goal, Question, Reads};
use crate::verdict::pod::PROVING_TIME;
use crate::verdict::stuck::Obstacle;
use crate::verdict::{Answer, Verdict};
use crate::wait::Terms;
use crate::{Context, Error, ErrorKind, Result, kinds};

/// The most time spent on a fresh read once the deadline has passed.
const LAST_LOOK: Duration = Duration::from_secs(5);
/// Keeps a wait with no patience from flooding the server until Kubernetes has noticed a supplied object.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

type Judge<'a> = dyn FnMut(&Selected<'_>, Duration) -> Verdict + Send + 'a;

/// One wait for one goal.
pub(crate) struct Waiter<'a> {
    subject: &'a Subject,
    terms: &'a Terms,
    goal: Goal,
}

/// Waits for the answer to one of a kind's own questions.
pub(crate) async fn ask(subject: &Subject, terms: &Terms, question: Question) -> Result {
    Waiter::new(subject, terms, question.goal).on_object(question.judge).await
}

/// The object as it is now, or as it was last seen.
pub(crate) async fn latest(subject: &Subject, terms: &Terms) -> Result<Value> {
    Waiter::new(subject, terms, Goal::present("to exist")).read(|_, record| record.latest.clone()).await
}

impl<'a> Waiter<'a> {
    pub fn new(subject: &'a Subject, terms: &'a Terms, goal: Goal) -> Self {
        Self { subject, terms, goal }
    }

    /// Asks `judge` after every change. Any answer but yes is an error that explains itself.
    pub async fn until<T: Send>(
        self,
        mut judge: impl FnMut(&Selected<'_>, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        let mut value = None;
        let answer =
            self.answer(&mut |selected, now| judge(selected, now).map(|met| value = Some(met))).await?;
        match (answer, value) {
            (Answer::Met, Some(value)) => Ok(value),
            (answer, _) => Err(self.refusal(answer).await),
        }
    }

    /// As `until`, about the one object. That may not exist yet, and its deletion ends the wait.
    pub async fn on_object<T: Send>(
        self,
        mut judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        self.until(|Selected { timeline, workload, .. }, now| match workload {
            Some(record) => judge(timeline, record, now).unless_deleted(timeline, record),
            None => Verdict::Pending,
        })
        .await
    }

    /// Reads something of the one object, which must exist or have existed.
    pub async fn read<T: Send>(self, mut read: impl FnMut(&Timeline, &Record) -> T + Send) -> Result<T> {
        let unreported = Self { goal: self.goal.unreported(), ..self };
        unreported
            .until(|it, _| match it.workload {
                Some(record) if record.is_latest_dropped() => Verdict::states_dropped(),
                Some(record) => Verdict::Met(read(it.timeline, record)),
                None => Verdict::never_seen(),
            })
            .await
    }

    /// Waits, and leaves a trace of that in the test's timeline and in `tracing`.
    pub(crate) async fn answer(&self, judge: &mut Judge<'_>) -> Result<Answer> {
        let (subject, Terms { location, began, .. }) = (self.subject.label(), self.terms);
        let recorder =
            self.subject.scope.test.as_ref().filter(|_| self.goal.is_reported).map(|test| &test.recorder);
        let entry = recorder.map(|recorder| {
            let (text, location) =
                (format!("{subject} {}", self.goal.text), format!("{}:{}", location.file(), location.line()));
            let subject = self.subject.uid();
            let waits = &mut recorder.timeline().waits;
            waits.push(WaitRecord { text, location, from: recorder.now(), to: None, is_met: false, subject });
            waits.len() - 1
        });
        let span = tracing::info_span!("wait", subject, goal = crate::base::text::line(&self.goal.text));
        let answer = match Box::pin(self.decide(judge)).instrument(span.clone()).await {
            Err(error) if error.is_interruption() => Box::pin(self.last_look(judge, error)).await,
            answer => answer,
        };
        let outcome = match &answer {
            Ok(Answer::Met) => None,
            Ok(Answer::Never(kind, _)) => Some(*kind),
            Ok(Answer::Stuck(_)) => (self.goal.aim != Aim::Stuck).then_some(ErrorKind::Stuck),
            Err(error) => Some(error.kind()),
        };
        span.in_scope(|| match outcome {
            None => tracing::info!(elapsed = ?began.elapsed(), "met"),
            Some(outcome) => tracing::info!(elapsed = ?began.elapsed(), ?outcome, "not met"),
        });
        if let Some((recorder, entry)) = recorder.zip(entry) {
            let subject = self.subject.uid();
            let wait = &mut recorder.timeline().waits[entry];
            (wait.to, wait.is_met, wait.subject) = (Some(recorder.now()), outcome.is_none(), subject);
        }
        answer
    }

    async fn decide(&self, judge: &mut Judge<'_>) -> Result<Answer> {
        let (Self { subject, goal, .. }, context) = (self, &self.terms.context);
        let recorder = &subject.source(context).await?.recorder;
        // A name must not bind to a predecessor of what was just created.
        if goal.is_present || subject.bound().is_none() {
            subject.catch_up(context, goal.reads).await?;
        }
        let mut decision = Decision::new(goal, subject.is_selection(), self.terms.patience, recorder.now());
        let (mut has_run_a_timer, mut has_seen_a_stall) = (false, false);
        loop {
            let ask = |timeline: &Timeline, now| {
                let selected = subject.select(timeline);
                let verdict = judge(&selected, now);
                has_run_a_timer |= matches!(verdict, Verdict::PendingUntil(_));
                if verdict.is_pending()
                    && let Err(refusal) = self.permitted(recorder, &selected)
                {
                    return ControlFlow::Break(Err(refusal));
                }
                decision.after(verdict, || selected.obstacle(goal), now).map_break(Ok)
            };
            match recorder.until(context, "a verdict", ask).await?? {
                Step::End(Answer::Met) if goal.needs_live_containers => {
                    let pause = match Box::pin(awake::containers(subject, context, has_run_a_timer)).await? {
                        Life::Confirmed => return Ok(Answer::Met),
                        Life::ConfirmedLate if has_seen_a_stall => return Ok(Answer::Met),
                        Life::ConfirmedLate => {
                            has_seen_a_stall = true;
                            PROVING_TIME
                        }
                        Life::NotConfirmed => BETWEEN_LOOKS,
                    };
                    context.bound("a verdict", tokio::time::sleep(pause)).await?;
                }
                Step::End(Answer::Stuck(obstacle)) => {
                    if !Box::pin(awake::kubelet_was_stalled(subject, context, &obstacle)).await? {
                        return Ok(Answer::Stuck(obstacle));
                    }
                    decision.has_found(recorder.now());
                    context.bound("a verdict", tokio::time::sleep(BETWEEN_LOOKS)).await?;
                }
                Step::End(answer) => return Ok(answer),
                Step::Read(reads) => {
                    subject.catch_up(context, reads).await?;
                    decision.has_read();
                }
                Step::LookFor(obstacle) => {
                    if !is_supplied(subject, context, &obstacle).await {
                        return Ok(Answer::Stuck(obstacle));
                    }
                    decision.has_found(recorder.now());
                    context.bound("a verdict", tokio::time::sleep(BETWEEN_LOOKS)).await?;
                }
            }
        }
    }

    fn permitted(&self, recorder: &Recorder, selected: &Selected<'_>) -> Result {
        let workload = selected.workload.filter(|_| self.goal.reads == Reads::Pods);
        let dependents = workload.map(|it| kinds::pods(it).kinds()).unwrap_or_default();
        [&self.subject.kind].into_iter().chain(dependents).try_for_each(|kind| recorder.permitted(kind))
    }

    /// A watch can hang unnoticed, so a timeout is reported only after a fresh read.
    async fn last_look(&self, judge: &mut Judge<'_>, cause: Error) -> Result<Answer> {
        let (Self { subject, terms, goal }, overtime) = (self, self.terms.context.overtime(LAST_LOOK));
        let is_fresh = subject.catch_up(&overtime, goal.reads).await.is_ok();
        if let Some(source) = subject.known_source().filter(|_| is_fresh) {
            let verdict = judge(&subject.select(&source.recorder.timeline()), source.recorder.now());
            match verdict {
                // The deadline may have passed because a node does not answer.
                Verdict::Met(()) if !goal.needs_live_containers => return Ok(Answer::Met),
                Verdict::Met(()) => {
                    if matches!(
                        Box::pin(awake::containers(subject, &overtime, true)).await,
                        Ok(Life::Confirmed)
                    ) {
                        return Ok(Answer::Met);
                    }
                    return Err(cause
                        .because(
                            ErrorKind::TimedOut,
                            format!("the node of {} does not confirm that it runs", subject.label()),
                        )
                        .advise("run `kindtest doctor`"));
                }
                Verdict::Never(kind, happened) => return Ok(Answer::Never(kind, happened)),
                _ => {}
            }
        }
        let detail = if is_fresh { Detail::WholeNamespace } else { Detail::Subject };
        let error = evidence::explain(subject, terms, goal, &overtime, detail, |outcome| {
            if terms.context.is_cancelled() {
                outcome.cancelled()
            } else if is_fresh {
                outcome.timed_out()
            } else {
                outcome.unanswered(
                    &subject.scope.api.recent_outage().unwrap_or_else(|| cause.headline().to_owned()),
                )
            }
        });
        Err(error.await)
    }

    pub(crate) async fn refusal(&self, answer: Answer) -> Error {
        let overtime = self.terms.context.overtime(evidence::GATHERING);
        let error =
            evidence::explain(self.subject, self.terms, &self.goal, &overtime, Detail::Subject, |outcome| {
                match &answer {
                    Answer::Never(kind, happened) => outcome.never(*kind, happened),
                    Answer::Stuck(obstacle) => outcome.stuck(obstacle),
                    Answer::Met => unreachable!("a goal that is met is not refused"),
                }
            });
        Box::pin(error).await
    }
}

/// Whether the obstacle is a missing object that exists by now.
pub(crate) async fn is_supplied(subject: &Subject, context: &Context, obstacle: &Obstacle) -> bool {
    let Some((kind, name)) = obstacle.missing() else { return false };
    let collection = Collection::of(&kind.name, &subject.scope.namespace);
    let Ok(Some(object)) = subject.scope.api.under(context).get(&collection, name).await else {
        return false;
    };
    // Binary data can be a file, but no variable.
    let is_file = |key: &str| obstacle.reason == "FailedMount" && object["binaryData"].get(key).is_some();
    obstacle.missing_key().is_none_or(|(key, ..)| object["data"].get(key).is_some() || is_file(key))
}
