//! The questions by which workloads of any kind are judged, and their order.

use std::time::Duration;

use tokio::time::Instant;

use super::rules;
use super::selected::Selected;
use crate::base::text::seconds;
use crate::base::together::{self, ALL};
use crate::base::uptime;
use crate::timeline::{Record, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::{Goal, Question};
use crate::verdict::liveness::{self, Probes};
use crate::verdict::steadiness::StaysReady;
use crate::{Error, ErrorKind, Result, Stage};

/// Where questions about workloads are answered: on a cluster, or in a recorded stream.
pub(crate) trait Observer: Sync {
    type Workload: Clone + Send + Sync;

    /// Waits until `judge` has an answer. Any but yes is an error.
    fn ask<T: Send>(
        &self,
        workload: &Self::Workload,
        goal: Goal,
        judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> impl Future<Output = Result<T>> + Send;

    /// Returns once every change of a pod until now has been recorded.
    fn flush_pods(&self, workload: &Self::Workload) -> impl Future<Output = Result> + Send;

    /// Returns once the logs of a workload that has completed are in.
    fn secure_logs(&self, workload: &Self::Workload) -> impl Future<Output = ()> + Send;

    /// Such as `job migrate`.
    fn label(&self, workload: &Self::Workload) -> String;

    /// Its last recorded state, such as `1/1 succeeded`.
    fn summary(&self, workload: &Self::Workload) -> String;

    /// Readies an error about it for a user.
    fn deliver(&self, workload: &Self::Workload, error: Error) -> Error;
}

/// The workload's own goal, once it exists.
pub(crate) async fn goal<O: Observer>(observer: &O, workload: &O::Workload) -> Result<(Stage, Question)> {
    let read = |_: &Timeline, record: &Record, _| Verdict::Met(super::goal(record));
    let goal = observer.ask(workload, Goal::past("to be created").unreported(), read).await?;
    goal.ok_or_else(|| no_goal(&observer.label(workload)))
}

pub(crate) fn no_goal(label: &str) -> Error {
    let error = Error::new(ErrorKind::Usage, format!("{label} has no goal that kindtest knows"));
    error.advise("await a `condition`, or a state with `until`")
}

/// Waits until it has completed or is ready, whichever is its goal, and says which.
pub(crate) async fn await_goal<O: Observer>(observer: &O, workload: &O::Workload) -> Result<Stage> {
    let (stage, question) = goal(observer, workload).await?;
    observer.ask(workload, question.goal, question.judge).await?;
    if stage == Stage::Completed {
        observer.secure_logs(workload).await;
    }
    Ok(stage)
}

/// Waits until all of the workloads have their goals at one time, and returns them.
///
/// One that cannot get there is given to `on_failure` with its place in the list. That either ends the wait with an error,
/// or has it go on without that workload.
pub(crate) async fn await_together<O: Observer>(
    observer: &O,
    workloads: &[O::Workload],
    on_failure: &(dyn Fn(usize, Error) -> Result + Sync),
) -> Result<Vec<usize>> {
    let unless_failed = |index: usize, outcome: Result<bool>| match outcome {
        Ok(has_goal) => Ok(Some((index, has_goal))),
        Err(error) => on_failure(index, error).map(|()| None),
    };
    let wait = async |index: usize| {
        unless_failed(index, await_goal(observer, &workloads[index]).await.map(|_| true))
    };
    let look = async |index: usize| unless_failed(index, has_goal_now(observer, &workloads[index]).await);

    let mut left: Vec<_> = (0..workloads.len()).collect();
    loop {
        let waited = together::try_all(ALL, left.into_iter().map(wait)).await?;
        left = waited.into_iter().flatten().map(|(index, _)| index).collect();
        if workloads.len() <= 1 {
            return Ok(left);
        }
        let seen: Vec<_> =
            together::try_all(ALL, left.into_iter().map(look)).await?.into_iter().flatten().collect();
        left = seen.iter().map(|(index, _)| *index).collect();
        if seen.iter().all(|(_, has_goal)| *has_goal) {
            return Ok(left);
        }
    }
}

async fn has_goal_now<O: Observer>(observer: &O, workload: &O::Workload) -> Result<bool> {
    let (_, question) = goal(observer, workload).await?;
    let look = |timeline: &Timeline, record: &Record, now| {
        Verdict::Met((question.judge)(timeline, record, now) == Verdict::Met(()))
    };
    observer.ask(workload, question.goal.unreported(), look).await
}

/// It must stay ready for `duration` from now on. With `since`, it must not have lapsed after that time either.
pub(crate) async fn stay_ready<O: Observer>(
    observer: &O,
    workload: &O::Workload,
    since: Option<Instant>,
    duration: Duration,
) -> Result {
    let begin = |timeline: &Timeline, workload: &Record, now: Duration| {
        let since = since.map(|since| now.saturating_sub(uptime::elapsed(since)));
        let rules = rules(&workload.kind);
        let pods = rules.current_pods(timeline, workload, rules.pods_are().active(timeline, workload));
        let past = since.zip(workload.first(Stage::Ready)).map(|(since, ready)| since.max(ready.at));
        let begin = |()| StaysReady::begin(timeline, &pods, past.unwrap_or(now), now, duration);
        rules.readiness(timeline, workload, now).map(begin)
    };
    let stays = observer.ask(workload, Goal::readiness("to be ready").unreported(), begin).await?;
    let goal = Goal::readiness(&format!("to stay ready for {}", seconds(duration)));
    let judge = |timeline: &Timeline, workload: &Record, now| has_stayed(&stays, timeline, workload, now);
    observer.ask(workload, goal.clone(), judge).await?;
    observer.flush_pods(workload).await?;
    observer.ask(workload, goal.unreported(), judge).await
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

/// When the last of its pods first became ready.
pub(crate) async fn ready_since<O: Observer>(observer: &O, workload: &O::Workload) -> Option<Instant> {
    let read = |timeline: &Timeline, workload: &Record, now: Duration| {
        let pods = rules(&workload.kind).pods_are().active(timeline, workload);
        Verdict::Met(liveness::all_ready(&pods, now).map(|ready| Instant::now() - now.saturating_sub(ready)))
    };
    observer.ask(workload, Goal::past("to be ready").unreported(), read).await.ok().flatten()
}

/// None of its containers may have exited after `since`, and none may fail its liveness probe.
pub(crate) async fn be_sound<O: Observer>(
    observer: &O,
    workload: &O::Workload,
    since: Instant,
    probes: Probes,
) -> Result {
    let judge = |timeline: &Timeline, workload: &Record, now: Duration| {
        let (pods, since) = (
            rules(&workload.kind).pods_are().ever(timeline, workload),
            now.saturating_sub(uptime::elapsed(since)),
        );
        let crashes = pods.iter().map(|pod| liveness::has_not_crashed(pod, since));
        let with_probes = pods.iter().filter(|_| probes == Probes::Run);
        Verdict::all(crashes.chain(with_probes.map(|pod| liveness::passes_its_probes(timeline, pod, now))))
    };
    let goal = Goal::readiness("to stay up").unreported();
    // It has just been read.
    observer.ask(workload, Goal { is_present: false, ..goal }, judge).await
}
