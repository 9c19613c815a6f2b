use std::collections::HashSet;
use std::sync::Arc;

use kube::api::DynamicObject;

use super::handle::Handle;
use super::{cronjob, goal};
use crate::host::warn_once;
use crate::kinds::{RunsPods, Selected};
use crate::timeline::Kind;
use crate::verdict::deletion;
use crate::verdict::goal::Goal;
use crate::wait::{Defaults, Terms};
use crate::waiting::{Subject, waiter};
use crate::{Error, ErrorKind, Wait, kinds};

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
    pub(crate) subjects: Vec<Arc<Subject>>,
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

    /// What `install` has applied. An operator's old pod goes on working while it terminates, and a test could pass on that.
    pub(crate) fn installed(subjects: Vec<Arc<Subject>>, defaults: &Defaults) -> Self {
        Self { old_pods: OldPods::Await, ..Self::new(subjects, defaults) }
    }

    /// Leaves out the workloads that are gone, as a Job is after its TTL.
    pub(crate) fn without_vanished(mut self) -> Self {
        self.subjects.retain(|subject| !kinds::is_workload(&subject.kind) || subject.bound().is_some());
        self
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

    pub(crate) fn running_pods(&self, wanted: RunsPods) -> Vec<Arc<Subject>> {
        let mut uids = HashSet::new();
        let is_wanted = |subject: &&Arc<Subject>| {
            let Some((source, id)) = subject.known_source().zip(subject.bound()) else { return false };
            let timeline = source.recorder.timeline();
            let record = timeline.get(id);
            kinds::runs_pods(&record.kind) == wanted && uids.insert(record.uid.clone())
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
            // `install` knows a workload only if it could read that.
            for workload in this.subjects.iter().filter(|_| this.old_pods == OldPods::Await) {
                if kinds::is_workload(&workload.kind) && workload.bound().is_none() {
                    waiter::latest(workload, &terms).await?;
                }
            }
            let workloads = this.running_pods(RunsPods::TowardsGoal);
            if workloads.is_empty() {
                let error = Error::new(ErrorKind::Usage, "the manifest has no workload to wait for");
                return Err(error.advise("`trigger` a CronJob, or await a custom resource's `condition`"));
            }
            goal::await_all(&workloads, &terms).await?;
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

impl std::fmt::Debug for Applied {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.all()).finish()
    }
}
