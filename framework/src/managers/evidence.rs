//! Turns any answer but yes into an error that explains itself.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::ask::{Answer, Judge};
use super::{Goal, Subject};
use crate::explain::{self, text::seconds};
use crate::timeline::{EVENT, JOB, POD, Record};
use crate::verdict::Verdict;
use crate::verdict::stuck::Needs;
use crate::wait::Terms;
use crate::{Context, Error, ErrorKind, Result};

/// The most time spent on evidence once the answer is known.
pub(crate) const SETTLING: Duration = Duration::from_secs(2);

/// The most time spent on a fresh read once the deadline has passed.
const LAST_LOOK: Duration = Duration::from_secs(5);

impl Subject {
    /// A watch can hang unnoticed, so a timeout is reported only after a fresh read.
    pub(super) async fn last_look(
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
        error.advise(obstacle.map_or(advice, |obstacle| goal.advice_if_stuck.unwrap_or(obstacle.advice)))
    }

    /// A Job's verdict can arrive before its pods' last states and lines. This waits for those, briefly.
    /// Returns whether the pods could be read.
    async fn settle(&self, context: &Context) -> bool {
        let context = context.overtime(SETTLING);
        let Some(attachment) = self.attached() else { return false };
        let is_current = self.catch_up_on_pods(&context).await.is_ok();
        let pods: Vec<_> = self.pods(&attachment.recorder.timeline()).iter().map(|pod| pod.id).collect();
        drop(attachment.recorder.drain(&context, &pods).await);
        is_current
    }

    pub(super) async fn settle_after_success(&self, context: &Context) {
        self.is_settled.fetch_or(self.settle(context).await, Ordering::Relaxed);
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
