//! Gives each workload of a run its verdict. The replay tier runs this on recorded streams.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::collector::{Collector, Stop};
use crate::base::sync::{Flag, locked};
use crate::base::text::seconds;
use crate::base::together::{self, ALL};
use crate::kinds::judging::{self, Observer};
use crate::timeline::{Record, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::verdict::liveness::Probes;
use crate::{Result, Stage};

pub(crate) struct Goals<W> {
    collector: Arc<Collector>,
    /// Those that have become ready, and how long that has taken. They get their verdicts at the end.
    ready: Mutex<Vec<(W, Duration)>>,
    has_awaited_any: Flag,
}

impl<W: Clone + Send + Sync> Goals<W> {
    pub fn new(collector: &Arc<Collector>) -> Self {
        Self { collector: collector.clone(), ready: Mutex::default(), has_awaited_any: Flag::default() }
    }

    /// Waits for all of them, even if one fails.
    pub async fn await_all(
        &self,
        observer: &impl Observer<Workload = W>,
        workloads: &[W],
    ) -> Result<(), Stop> {
        let await_one = async |workload: &W| {
            let began = self.begin(observer, workload);
            match judging::await_goal(observer, workload).await {
                Ok(Stage::Ready) => locked(&self.ready).push((workload.clone(), began.elapsed())),
                ended => self.ended(observer, workload, began, ended.map(drop))?,
            }
            Ok(())
        };
        together::all(ALL, workloads.iter().map(await_one)).await.into_iter().collect()
    }

    pub fn begin(&self, observer: &impl Observer<Workload = W>, workload: &W) -> Instant {
        self.begin_with(&observer.label(workload))
    }

    pub fn begin_with(&self, subject: &str) -> Instant {
        self.has_awaited_any.raise();
        self.collector.begin(subject)
    }

    /// The verdict on a workload that has run to its end, or cannot reach its goal.
    pub fn ended(
        &self,
        observer: &impl Observer<Workload = W>,
        workload: &W,
        began: Instant,
        outcome: Result,
    ) -> Result<(), Stop> {
        let did = if observer.label(workload).starts_with("pod ") { "succeeded" } else { "completed" };
        self.verdict(observer, workload, began, outcome.map(|()| did))
    }

    /// Waits until all that has become ready is so at one time. What cannot get there again has failed.
    pub async fn await_together(&self, observer: &impl Observer<Workload = W>) {
        let earlier = std::mem::take(&mut *locked(&self.ready));
        let began = Instant::now();
        let workloads: Vec<_> = earlier.iter().map(|(workload, _)| workload.clone()).collect();
        let go_on_without = |index: usize, error| {
            drop(self.verdict(observer, &workloads[index], began - earlier[index].1, Err(error)));
            Ok(())
        };
        let ready = judging::await_together(observer, &workloads, &go_on_without).await.unwrap_or_default();
        *locked(&self.ready) = ready.into_iter().map(|index| earlier[index].clone()).collect();
    }

    /// Gives what is ready its verdict. It must not have crashed since all was ready, or since `since` if that is later.
    /// With `hold`, it must not have lapsed after `since` at all, and must stay ready for that long.
    pub async fn judge_ready(
        &self,
        observer: &impl Observer<Workload = W>,
        since: Instant,
        hold: Option<Duration>,
        probes: Probes,
    ) {
        let ready = std::mem::take(&mut *locked(&self.ready));
        let readiness =
            together::all(ALL, ready.iter().map(|(workload, _)| judging::ready_since(observer, workload)))
                .await;
        let all_ready = readiness.into_iter().flatten().fold(since, Instant::max);
        let judge_one = async |(workload, took): &(W, Duration)| {
            // The steps in between were not spent on it.
            let began = Instant::now() - *took;
            let did = held(observer, workload, since, hold).await;
            let checking = Instant::now();
            if did.is_ok()
                && let Err(error) = judging::be_sound(observer, workload, all_ready, probes).await
            {
                self.collector.broken(&observer.label(workload), began, observer.deliver(workload, error))?;
            }
            self.verdict(observer, workload, began + checking.elapsed(), did)
        };
        together::all(ALL, ready.iter().map(judge_one)).await;
    }

    pub fn has_awaited_any(&self) -> bool {
        self.has_awaited_any.is_raised()
    }

    /// Those that are ready, and have no verdict yet.
    pub fn ready(&self) -> Vec<W> {
        locked(&self.ready).iter().map(|(workload, _)| workload.clone()).collect()
    }

    /// For workloads that are deleted on purpose.
    pub fn forget(&self, is_deleted: impl Fn(&W) -> bool) {
        locked(&self.ready).retain(|(workload, _)| !is_deleted(workload));
    }

    fn verdict(
        &self,
        observer: &impl Observer<Workload = W>,
        workload: &W,
        began: Instant,
        did: Result<&str>,
    ) -> Result<(), Stop> {
        let did = match did {
            Ok(did) => {
                Ok(format!("{did} after {} ({})", seconds(began.elapsed()), observer.summary(workload)))
            }
            Err(error) => Err(observer.deliver(workload, error)),
        };
        self.collector.verdict(&observer.label(workload), began, did)
    }
}

/// Returns what to say of a workload that is ready.
async fn held<O: Observer>(
    observer: &O,
    workload: &O::Workload,
    since: Instant,
    hold: Option<Duration>,
) -> Result<&'static str> {
    let read = |_: &Timeline, record: &Record, _| Verdict::Met(record.latest["spec"]["replicas"] == 0);
    if observer.ask(workload, Goal::past("to be ready").unreported(), read).await? {
        return Ok("has no replicas, so no pod ran; it is ready");
    }
    match hold {
        Some(hold) => {
            judging::stay_ready(observer, workload, Some(since), hold).await.map(|()| "has stayed ready")
        }
        None => Ok("is ready"),
    }
}
