//! The questions by which a workload of any kind is judged, and their order.

use std::time::Duration;

use super::{Selected, rules};
use crate::base::text::seconds;
use crate::timeline::{Record, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::{Goal, Question};
use crate::verdict::steadiness::StaysReady;
use crate::{ErrorKind, Result, Stage};

/// Where the questions about one workload are answered: on a cluster, or in a recorded stream.
pub(crate) trait Asked {
    /// Waits until `judge` has an answer. Any but yes is an error.
    fn ask<T: Send>(
        &mut self,
        goal: Goal,
        judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> impl Future<Output = Result<T>> + Send;

    /// Returns once every change of a pod until now has been recorded.
    fn flush_pods(&mut self) -> impl Future<Output = Result> + Send;
}

/// The last look that `kindtest run` takes at a workload which has answered `question` with yes. Returns what to say of it.
pub(crate) async fn confirm(
    asked: &mut impl Asked,
    question: Question,
    since: Duration,
    hold: Option<Duration>,
) -> Result<&'static str> {
    let has_no_replicas = |timeline: &Timeline, it: &Record, now| {
        (question.judge)(timeline, it, now).map(|()| it.latest["spec"]["replicas"] == 0)
    };
    match (asked.ask(question.goal, has_no_replicas).await?, hold) {
        (true, _) => Ok("has no replicas, so no pod ran; it is ready"),
        (false, None) => Ok("is ready"),
        (false, Some(hold)) => stay_ready(asked, Some(since), hold).await.map(|()| "has stayed ready"),
    }
}

/// It must stay ready for `duration` from now on. With `since`, it must not have lapsed after that time either.
pub(crate) async fn stay_ready(
    asked: &mut impl Asked,
    since: Option<Duration>,
    duration: Duration,
) -> Result {
    let begin = |timeline: &Timeline, workload: &Record, now| {
        let rules = rules(&workload.kind);
        let pods = rules.current_pods(timeline, workload, rules.pods_are().active(timeline, workload));
        let past = since.zip(workload.first(Stage::Ready)).map(|(since, ready)| since.max(ready.at));
        let begin = |()| StaysReady::begin(timeline, &pods, past.unwrap_or(now), now, duration);
        rules.readiness(timeline, workload, now).map(begin)
    };
    let stays = asked.ask(Goal::readiness("to be ready").unreported(), begin).await?;
    let goal = Goal::readiness(&format!("to stay ready for {}", seconds(duration)));
    let judge = |timeline: &Timeline, workload: &Record, now| has_stayed(&stays, timeline, workload, now);
    asked.ask(goal.clone(), judge).await?;
    asked.flush_pods().await?;
    asked.ask(goal.unreported(), judge).await
}

fn has_stayed(stays: &StaysReady, timeline: &Timeline, workload: &Record, now: Duration) -> Verdict {
    match stays.judge(timeline, &Selected::object(timeline, Some(workload)).pods(), now) {
        never @ Verdict::Never(..) => never,
        _ if workload.terminating.is_some() => Verdict::never(ErrorKind::Mismatch, "was deleted"),
        // It may have been scaled meanwhile, and then the new pods must get ready too.
        Verdict::Met(()) => rules(&workload.kind).readiness(timeline, workload, now),
        pending => pending,
    }
}
