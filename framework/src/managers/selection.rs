use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::handle::typed;
use super::subject::{Owner, Target};
use super::workload::join;
use super::{Goal, Handle, PodHandle, Scope, Subject};
use crate::timeline::{JOB, POD, Record, Stage, Timeline};
use crate::verdict::stuck::Needs;
use crate::verdict::{Verdict, job, pod};
use crate::wait::Terms;
use crate::{ErrorKind, Result, Wait};

/// Pods chosen by label or by owner, anew each time that one changes.
///
/// Its waits are about the pods that exist and are not being deleted, and none passes while there
/// are no such pods. To wait for a certain number, use [`count`](Self::count) first.
#[derive(Clone)]
pub struct PodSelection(Arc<Subject>);

impl PodSelection {
    pub(super) fn new(scope: Scope, labels: BTreeMap<String, String>, owner: Option<Owner>) -> Self {
        Self(Subject::new(scope, POD.clone(), Target::Pods { labels, owner }))
    }

    pub(super) fn of(owner: &Arc<Subject>) -> Self {
        Self::new(owner.scope.clone(), BTreeMap::new(), Some(Owner::Workload(owner.clone())))
    }

    /// The pods that exist now, those being deleted too, oldest first.
    #[track_caller]
    pub fn list(&self) -> Wait<Vec<PodHandle>> {
        self.0.wait(async |subject, terms| {
            let judge = |timeline: &Timeline, _| {
                Verdict::Met(handles(
                    &subject,
                    subject.records(timeline).into_iter().filter(|pod| pod.exists()),
                ))
            };
            subject.ask_timeline(&terms, Goal::present("to be listed").of_pods().unrecorded(), judge).await
        })
    }

    /// Waits until there is a pod, and returns the oldest.
    #[track_caller]
    pub fn first(&self) -> Wait<PodHandle> {
        self.0.wait(async |subject, terms| {
            let judge = |pods: &[&Record], _| {
                handles(&subject, pods.iter().take(1).copied()).pop().map_or(Verdict::Pending, Verdict::Met)
            };
            ask(&subject, &terms, Goal::present("to exist").needing(Needs::Start), judge).await
        })
    }

    /// Waits until there are exactly `count` pods, and returns them, oldest first.
    #[track_caller]
    pub fn count(&self, count: usize) -> Wait<Vec<PodHandle>> {
        self.0.wait(async move |subject, terms| {
            let judge = |pods: &[&Record], _| {
                Verdict::when(pods.len() == count).map(|()| handles(&subject, pods.iter().copied()))
            };
            ask(&subject, &terms, Goal::present(format!("to number {count}")).needing(Needs::Start), judge)
                .await
        })
    }

    #[track_caller]
    fn each(&self, goal: Goal, needs: Needs, judge: fn(&Record, Duration) -> Verdict) -> Wait {
        let goal = goal.needing(needs);
        self.0.wait(async move |subject, terms| {
            let judge = |pods: &[&Record], now| {
                let of_pod = |pod: &&Record| match judge(pod, now) {
                    Verdict::Never(kind, happened) => {
                        Verdict::Never(kind, format!("include {}, which {happened},", pod.name))
                    }
                    verdict => verdict,
                };
                if pods.is_empty() { Verdict::Pending } else { Verdict::all(pods.iter().map(of_pod)) }
            };
            ask(&subject, &terms, goal, judge).await
        })
    }

    /// Waits until each has [`started`](Handle::started).
    #[track_caller]
    pub fn started(&self) -> Wait {
        self.each(Goal::present("to start"), Needs::Start, |it, _| pod::reached(it, Stage::Started))
    }

    /// Waits until each is [ready](Handle#method.ready).
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.each(Goal::present("to be ready"), Needs::Readiness, pod::ready)
    }

    /// Waits until each has succeeded.
    #[track_caller]
    pub fn succeeded(&self) -> Wait {
        self.each(Goal::present("to succeed"), Needs::Start, |it, _| pod::reached(it, Stage::Completed))
    }

    /// Waits until each has failed.
    #[track_caller]
    pub fn failed(&self) -> Wait {
        self.each(Goal::failure().fresh(), Needs::Start, |it, _| pod::reached(it, Stage::Failed))
    }

    /// Waits until each satisfies `predicate` at the same time.
    #[track_caller]
    pub fn until(&self, mut predicate: impl FnMut(&Pod) -> bool + Send + 'static) -> Wait {
        self.0.wait(async move |subject, terms| {
            let judge = |pods: &[&Record], _| match pods
                .iter()
                .try_fold(!pods.is_empty(), |all, pod| Ok(all && predicate(&typed(&pod.latest)?)))
            {
                Ok(false) => Verdict::Pending,
                outcome => Verdict::Met(outcome.map(drop)),
            };
            ask(&subject, &terms, Goal::present("to satisfy the predicate").needing(Needs::Start), judge)
                .await?
        })
    }

    /// As [`Handle::stays`], for every state of every pod, new ones too.
    #[track_caller]
    pub fn stays(
        &self,
        mut predicate: impl FnMut(&Pod) -> bool + Send + 'static,
        duration: Duration,
    ) -> Wait {
        let wait = self.0.wait(async move |subject, terms| {
            subject.stays(&terms, duration, &mut |state| Ok(predicate(&typed(state)?))).await
        });
        wait.allowing(duration)
    }

    /// Waits until none is left. It is an error if there never was one.
    #[track_caller]
    pub fn gone(&self) -> Wait {
        self.0.wait(async |subject, terms| {
            let judge = |timeline: &Timeline, _| match &subject.records(timeline)[..] {
                [] => Verdict::never(ErrorKind::NeverSeen, "were never seen"),
                pods => Verdict::when(pods.iter().all(|pod| !pod.exists())),
            };
            subject.ask_timeline(&terms, Goal::present("to be gone").of_pods(), judge).await
        })
    }

    /// As [`gone`](Self::gone), but passes if there never was one.
    #[track_caller]
    pub fn absent(&self) -> Wait {
        self.0.wait(async |subject, terms| {
            let judge = |timeline: &Timeline, _| {
                Verdict::when(subject.records(timeline).iter().all(|pod| !pod.exists()))
            };
            subject.ask_timeline(&terms, Goal::present("to be absent").of_pods(), judge).await
        })
    }

    /// Deletes those that exist now, with one second to stop, and returns when they are gone.
    #[track_caller]
    pub fn delete(&self) -> Wait {
        let list = self.list();
        self.0.wait(async |subject, terms| {
            let pods: Vec<_> = list.on(&terms).await?.iter().filter_map(|pod| pod.subject.bound()).collect();
            subject.delete_pods(&terms, &pods).await?;
            let judge =
                |timeline: &Timeline, _| Verdict::when(pods.iter().all(|pod| !timeline.get(*pod).exists()));
            subject.ask_timeline(&terms, Goal::present("to be gone").of_pods(), judge).await
        })
    }

    /// As [`Handle::logs`], of every pod that the selection has covered.
    #[track_caller]
    pub fn logs(&self) -> Wait<String> {
        self.0.wait(async |subject, terms| {
            let seen = |timeline: &Timeline, _| match subject.records(timeline).len() {
                0 => Verdict::never(ErrorKind::NeverSeen, "were never seen"),
                _ => Verdict::Met(()),
            };
            subject.ask_timeline(&terms, Goal::present("to have logs").of_pods().unrecorded(), seen).await?;
            Ok(join(subject.logs(&terms, &|_, _| true).await?))
        })
    }

    /// As [`Handle::log_line`], from any of the pods.
    #[track_caller]
    pub fn log_line(&self, text: &str) -> Wait<String> {
        let text = text.to_owned();
        self.0.wait(async move |subject, terms| subject.log_line(&terms, &text).await)
    }
}

fn handles<'a>(subject: &Subject, pods: impl Iterator<Item = &'a Record>) -> Vec<PodHandle> {
    let attachment = subject.attached();
    pods.filter_map(|pod| Some(Handle::new(subject.pod(attachment?, pod)))).collect()
}

async fn ask<T: Send>(
    subject: &Subject,
    terms: &Terms,
    goal: Goal,
    mut judge: impl FnMut(&[&Record], Duration) -> Verdict<T> + Send,
) -> Result<T> {
    let mut judge = |timeline: &Timeline, now| {
        let mut pods = subject.records(timeline);
        pods.retain(|pod| pod.terminating.is_none());
        judge(&pods, now)
    };
    let owner_has_ended = |timeline: &Timeline| {
        let owner = subject.workload(timeline)?;
        let is_final = owner.kind == JOB && job::is_final(&owner.latest);
        let verdict = if is_final { job::unfinished::<()>(&owner.latest) } else { Verdict::Pending };
        match verdict.unless_deleted(timeline, owner) {
            Verdict::Never(kind, happened) => {
                Some(Verdict::Never(kind, format!("have an owner that {happened}")))
            }
            _ => None,
        }
    };
    let judge = |timeline: &Timeline, now| match judge(timeline, now) {
        Verdict::Pending => owner_has_ended(timeline).unwrap_or(Verdict::Pending),
        verdict => verdict,
    };
    subject.ask_surely(terms, goal, judge).await
}

impl fmt::Debug for PodSelection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "PodSelection({})", self.0.label())
    }
}
