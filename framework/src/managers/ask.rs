//! Puts a question to the timeline, and turns any answer but yes into an error that explains itself.

use std::ops::ControlFlow;
use std::time::Duration;

use tracing::Instrument;

use super::Subject;
use crate::api::Collection;
use crate::explain::{self, text::seconds};
use crate::recorder::Recorder;
use crate::timeline::{EVENT, JOB, POD, Record, Span, Timeline};
use crate::verdict::Verdict;
use crate::verdict::stuck::{self, Needs, Obstacle};
use crate::wait::Terms;
use crate::{Context, Error, ErrorKind, Result};

/// The most time spent on evidence once the answer is known.
const SETTLING: Duration = Duration::from_secs(2);

/// The most time spent on a fresh read once the deadline has passed.
const LAST_LOOK: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Goal {
    /// Such as `to complete`.
    text: String,
    /// It is about the present, so a fresh read comes first.
    fresh: bool,
    /// It depends on a workload's pods.
    pods: bool,
    needs: Needs,
    /// It shows among the test's waits in a report.
    recorded: bool,
}

impl Goal {
    pub fn past(text: impl Into<String>) -> Self {
        Self { text: text.into(), fresh: false, pods: false, needs: Needs::Nothing, recorded: true }
    }

    pub fn present(text: impl Into<String>) -> Self {
        Self { fresh: true, ..Self::past(text) }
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

type Judge<'a> = dyn FnMut(&Timeline, Duration) -> Verdict + Send + 'a;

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

    async fn refresh(&self, context: &Context, goal: &Goal) -> Result {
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

    fn obstacle(&self, timeline: &Timeline, needs: Needs) -> Option<Obstacle> {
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

    /// A watch can hang unnoticed, so a timeout is reported only after a fresh read.
    async fn last_look(
        &self,
        terms: &Terms,
        goal: &Goal,
        judge: &mut Judge<'_>,
        cause: Error,
    ) -> Result<Answer> {
        let overtime = terms.context.overtime(LAST_LOOK);
        let refreshed = Box::pin(self.refresh(&overtime, goal)).await.is_ok();
        if let Some(attachment) = self.attached().filter(|_| refreshed) {
            let recorder = &attachment.recorder;
            match judge(&recorder.timeline(), recorder.now()) {
                Verdict::Met(()) => return Ok(Answer::Met),
                Verdict::Never(kind, happened) => return Ok(Answer::Never(kind, happened)),
                _ => {}
            }
        }
        let evidence = self.evidence(&overtime).await;
        let (kind, ended) = terms.context.interruption();
        let waited = format!(
            "{ended} after {} waiting for {} {}",
            seconds(terms.began.elapsed()),
            self.label(),
            goal.text
        );
        if kind == ErrorKind::Cancelled {
            return Err(Error::new(kind, waited).details(evidence));
        }
        let Some(attachment) = self.attached().filter(|_| refreshed) else {
            let why = self.scope.api.recent_outage().unwrap_or_else(|| cause.headline().to_owned());
            let error = Error::new(kind, format!("{waited}: the API server does not answer")).detail(why);
            return Err(error.details(evidence).advise("run `kindtest doctor`"));
        };
        let timeline = attachment.recorder.timeline();
        let obstacle = self.obstacle(&timeline, Needs::Readiness);
        let alive = self.records(&timeline).into_iter().find(|record| record.exists());
        let (why, advice) = match (&obstacle, alive.or(self.workload(&timeline))) {
            (Some(obstacle), _) => ("a pod cannot get going", obstacle.advice),
            (None, Some(record)) => explain::why_pending(&timeline, record),
            (None, None) if self.is_selection() => ("no pod matches", "check the selection"),
            (None, None) => {
                ("it was never created", "check its name, and that whatever should create it is running")
            }
        };
        let error =
            Error::new(kind, format!("{waited}: {why}")).details(obstacle.as_ref().map(explain::obstacle));
        Err(error.details(evidence).advise(advice))
    }

    pub(super) async fn refusal(&self, terms: &Terms, goal: &Goal, answer: Answer) -> Error {
        let (kind, happened, obstacle) = match answer {
            Answer::Never(kind, happened) => (kind, happened, None),
            Answer::Stuck(obstacle) => (
                ErrorKind::Stuck,
                if self.is_selection() { "are stuck" } else { "is stuck" }.to_owned(),
                Some(obstacle),
            ),
            Answer::Met => unreachable!("a met goal is not refused"),
        };
        let (it, after) = (if self.is_selection() { "them" } else { "it" }, seconds(terms.began.elapsed()));
        let after = if kind == ErrorKind::NeverSeen { String::new() } else { format!(" after {after}") };
        let error =
            Error::new(kind, format!("{} {happened}{after}, expected {it} {}", self.label(), goal.text));
        let mut evidence = Box::pin(self.evidence(&terms.context.overtime(SETTLING))).await;
        if let Some(obstacle) = &obstacle {
            evidence.retain(|line| !(line.starts_with("warning") && line.ends_with(&obstacle.message)));
        }
        let advice = match kind {
            ErrorKind::Failed => {
                "fix what the evidence shows, or await `failed()` if this failure is the point"
            }
            ErrorKind::Completed => "check that the workload runs as long, or fails as, the test assumes",
            ErrorKind::Deleted => {
                "find what deletes it; a handle stays with one UID, so take a new one for a successor"
            }
            ErrorKind::NeverSeen => "check its name; `absent()` accepts an object that never existed",
            ErrorKind::Unknown => "run the test again once the API server is stable and `watch` is allowed",
            _ => "compare the states above with what the test expects",
        };
        let error = error.details(obstacle.as_ref().map(explain::obstacle)).details(evidence);
        error.advise(obstacle.map_or(advice, |obstacle| obstacle.advice))
    }

    /// A Job's verdict can arrive before its pods' last states and lines. This waits for those, briefly.
    pub async fn settle(&self, context: &Context) {
        let context = context.overtime(SETTLING);
        let Some(attachment) = self.attached() else { return };
        drop(self.catch_up_on_pods(&context).await);
        let pods: Vec<_> = self.pods(&attachment.recorder.timeline()).iter().map(|pod| pod.id).collect();
        drop(attachment.recorder.drain(&context, &pods).await);
    }

    pub(super) async fn evidence(&self, context: &Context) -> Vec<String> {
        let Some(attachment) = self.attached() else { return Vec::new() };
        let recorder = &attachment.recorder;
        let name = self.workload(&recorder.timeline()).map(|it| it.name.clone()).unwrap_or_default();
        let has_pods = self.kind.owns_pods() || self.kind == POD;
        let warnings = async {
            if has_pods {
                drop(recorder.catch_up(context, &recorder.warnings_about(&name)).await);
            }
        };
        tokio::join!(self.settle(context), warnings, self.scope.learn_secrets(context));

        let timeline = recorder.timeline();
        let records = self.records(&timeline);
        let mut lines = explain::evidence(&timeline, &records);
        if records.is_empty() {
            let others = timeline.of_kind(&self.kind).map(Record::label).collect::<Vec<_>>();
            let others = explain::abridged(others.into_iter(), 10).join(", ");
            lines.extend((!others.is_empty()).then(|| format!("seen instead: {others}")));
        }
        let gaps =
            timeline.gaps.iter().filter(|gap| gap.kind == self.kind || (gap.kind == POD && self.kind == JOB));
        lines.extend(gaps.take(3).map(|gap| {
            format!(
                "{} changes went unrecorded for {}: {}",
                gap.kind.name,
                seconds(gap.to.saturating_sub(gap.from)),
                gap.cause
            )
        }));
        drop(timeline);
        let refusals = [&POD, &EVENT].into_iter().filter_map(|kind| recorder.permitted(kind).err());
        lines.extend(refusals.map(|refusal| format!("less is known because it is {}", refusal.headline())));
        lines.extend(self.scope.testimony());
        lines
    }
}
