use std::collections::HashSet;
use std::sync::Arc;

use kube::api::DynamicObject;

use super::cronjob;
use super::goal::{self, RunsPods};
use super::handle::Handle;
use crate::base::together::{self, ALL};
use crate::host::{announce, warn_once};
use crate::kinds::Selected;
use crate::timeline::Kind;
use crate::verdict::goal::Goal;
use crate::verdict::{Verdict, deletion};
use crate::wait::{Defaults, Terms};
use crate::waiting::Subject;
use crate::{Error, ErrorKind, Result, Wait};

/// Handles to what a manifest held, in its order.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// ns.apply(Manifest::file("deploy")?).await?.ready().await
/// # }
/// ```
#[derive(Clone)]
pub struct Applied {
    subjects: Vec<Arc<Subject>>,
    defaults: Defaults,
    old_pods: OldPods,
}

/// What `ready` does about pods that are still terminating.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OldPods {
    Ignore,
    Await,
}

impl Applied {
    pub(crate) fn new(subjects: Vec<Arc<Subject>>, defaults: &Defaults) -> Self {
        Self { subjects, defaults: defaults.clone(), old_pods: OldPods::Ignore }
    }

    /// An operator's old pod goes on working while it terminates, and a test could pass on that.
    pub(crate) fn awaiting_old_pods(self) -> Self {
        Self { old_pods: OldPods::Await, ..self }
    }

    /// The objects of one kind, such as `of::<Job>()`.
    #[must_use]
    pub fn of<K: kube::Resource<DynamicType = ()>>(&self) -> Vec<Handle<K>> {
        let kind = Kind::of_type::<K>();
        self.subjects.iter().filter(|subject| subject.kind == kind).cloned().map(Handle::new).collect()
    }

    /// All of them.
    #[must_use]
    pub fn all(&self) -> Vec<Handle<DynamicObject>> {
        self.subjects.iter().cloned().map(Handle::new).collect()
    }

    /// Those that have a [goal of their own](Handle::reached_goal), each once.
    ///
    /// # Panics
    /// If called from a predicate, which runs while the recording is locked.
    #[must_use]
    pub fn workloads(&self) -> Vec<Handle<DynamicObject>> {
        self.running_pods(RunsPods::TowardsGoal).into_iter().map(Handle::new).collect()
    }

    fn running_pods(&self, wanted: RunsPods) -> Vec<Arc<Subject>> {
        let mut uids = HashSet::new();
        let is_wanted = |subject: &&Arc<Subject>| {
            let Some((source, id)) = subject.known_source().zip(subject.bound()) else { return false };
            let timeline = source.recorder.timeline();
            let record = timeline.get(id);
            RunsPods::of_kind(&record.kind, &record.latest) == wanted && uids.insert(record.uid.clone())
        };
        self.subjects.iter().filter(is_wanted).cloned().collect()
    }

    /// Waits until every workload has reached its own goal, and fails with the first that cannot. One that
    /// was ready and has broken again by the time that the last is done has not reached it.
    ///
    /// CronJobs and custom resources are not awaited, nor is a DaemonSet that fits no node beside other workloads.
    /// If there is nothing else, that is an [`ErrorKind::Usage`].
    #[track_caller]
    pub fn ready(&self) -> Wait {
        let this = self.clone();
        Wait::new(&self.defaults, async move |terms| {
            let workloads = this.running_pods(RunsPods::TowardsGoal);
            if workloads.is_empty() {
                let error = Error::new(ErrorKind::Usage, "the manifest has no workload to wait for");
                return Err(error.advise("`trigger` a CronJob, or await a custom resource's `condition`"));
            }
            reach_together(&workloads, &terms).await?;
            for workload in workloads.iter().filter(|_| this.old_pods == OldPods::Await) {
                let none_is_leaving = |it: &Selected<'_>, _| {
                    deletion::all_gone(it.pods().into_iter().filter(|pod| pod.terminating.is_some()))
                };
                let goal = Goal::present("to have no old pod").of_pods();
                crate::waiting::Waiter::new(workload, &terms, goal).until(none_is_leaving).await?;
            }
            Ok(())
        })
    }

    /// The DaemonSets that [`ready`](Self::ready) does not judge. For the CLI.
    #[doc(hidden)]
    #[track_caller]
    pub fn idle_daemonsets(&self) -> Wait<Self> {
        let this = self.clone();
        Wait::new(&self.defaults, async move |terms| {
            Ok(Self::new(
                idle_daemonsets(&this.running_pods(RunsPods::TowardsGoal), &terms).await?,
                &this.defaults,
            ))
        })
    }

    /// Its objects and the other's. For the CLI.
    #[doc(hidden)]
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.subjects.extend(other.subjects);
        self
    }

    /// [Triggers](Handle::trigger) each CronJob once, and returns their Jobs. It warns if there is none.
    #[track_caller]
    pub fn trigger_cronjobs(&self) -> Wait<Self> {
        let this = self.clone();
        Wait::new(&self.defaults, async move |terms| {
            let mut jobs = Vec::new();
            for cronjob in this.running_pods(RunsPods::OnSchedule) {
                jobs.push(cronjob::trigger(&cronjob, &terms).await?);
            }
            if jobs.is_empty() {
                let Terms { location, .. } = terms;
                warn_once(&format!(
                    "trigger_cronjobs has no CronJob to trigger ({}:{})",
                    location.file(),
                    location.line()
                ));
            }
            Ok(Self::new(jobs, &this.defaults))
        })
    }
}

/// Those of the workloads that are DaemonSets for nodes which the cluster lacks, unless there are no others.
/// Charts ship one for each operating system, or for GPUs.
async fn idle_daemonsets(workloads: &[Arc<Subject>], terms: &Terms) -> Result<Vec<Arc<Subject>>> {
    let mut idle = Vec::new();
    for workload in workloads {
        if goal::fits_no_node(workload, terms).await? {
            idle.push(workload.clone());
        }
    }
    Ok(if idle.len() == workloads.len() { Vec::new() } else { idle })
}

/// Returns once all of the workloads have their goals at one time.
pub(crate) async fn reach_together(workloads: &[Arc<Subject>], terms: &Terms) -> Result {
    let mut workloads = workloads.to_vec();
    for idle in idle_daemonsets(&workloads, terms).await? {
        announce(&format!("{} is not judged: no node is fit to run it", idle.label()));
        workloads.retain(|it| !Arc::ptr_eq(it, &idle));
    }
    loop {
        together::try_all(ALL, workloads.iter().map(|it| goal::reach(it, terms))).await?;
        if workloads.len() <= 1
            || together::try_all(ALL, workloads.iter().map(|it| has_goal_now(it, terms)))
                .await?
                .iter()
                .all(|it| *it)
        {
            return Ok(());
        }
    }
}

async fn has_goal_now(subject: &Subject, terms: &Terms) -> Result<bool> {
    let (_, question) = goal::goal(subject, terms).await?;
    let waiter = crate::waiting::Waiter::new(subject, terms, question.goal.unreported());
    waiter
        .on_object(|timeline, record, now| {
            Verdict::Met((question.judge)(timeline, record, now) == Verdict::Met(()))
        })
        .await
}

impl std::fmt::Debug for Applied {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.all()).finish()
    }
}
