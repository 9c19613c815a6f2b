use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::choice::Choice;
use super::expectation::{self, Expectation};
use super::handle::Handle;
use super::logs;
use crate::kinds::{self, Pods, Selected};
use crate::timeline::{POD, Record, Stage};
use crate::verdict::goal::{Aim, Goal, Needs};
use crate::verdict::{Verdict, deletion, matching, pod, selection};
use crate::wait::Terms;
use crate::waiting::predicates::{self, typed};
use crate::waiting::subject::{Subject, Target};
use crate::waiting::{Scope, Waiter};
use crate::writing::delete;
use crate::{ErrorKind, PodHandle, Result, Wait};

/// Pods chosen by label or by owner, anew each time that one changes.
///
/// Its waits are about the pods that exist and are not being deleted, and none passes while there
/// are no such pods. Of a workload's pods, `started`, `ready`, `succeeded`, `failed` and `matches` also wait for
/// those that are still to come. Labels do not say how many to expect, so use [`count`](Self::count) first.
///
/// `pods().select()` gives a [`Selection`](crate::Selection) with the same methods. There `list` leaves out pods that are being
/// deleted, and `first` and `count` by labels do not end early when a pod is stuck.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let web = ns.pods().labelled([("app", "web")]);
/// web.count(3).await?;
/// web.ready().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PodSelection(pub(super) Choice);

impl PodSelection {
    pub(super) fn new(scope: Scope, target: Target) -> Self {
        Self(Choice { subject: Subject::new(scope, POD.clone(), target), owner: None })
    }

    pub(super) fn of(owner: &Arc<Subject>) -> Self {
        Self::new(owner.scope.clone(), Target::PodsOf(owner.clone()))
    }

    /// Only those with these labels. A value takes the place of an earlier one for its key.
    #[must_use]
    pub fn labelled<'a>(&self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(self.0.labelled(labels))
    }

    /// Only those that this object owns directly, in place of any earlier `owned_by`. Each wait begins by waiting for it to exist.
    #[must_use]
    pub fn owned_by<O>(&self, owner: &Handle<O>) -> Self {
        Self(self.0.owned_by(&owner.subject))
    }

    /// The pods that exist now, those being deleted too, oldest first.
    #[track_caller]
    pub fn list(&self) -> Wait<Vec<PodHandle>> {
        self.0.wait(async |subject, terms| {
            let existing =
                |it: &Selected<'_>| handles(&subject, it.records.iter().copied().filter(|pod| pod.exists()));
            let waiter = Waiter::new(&subject, &terms, Goal::present("to be listed").of_pods().unreported());
            waiter.until(|it, _| Verdict::Met(existing(it))).await
        })
    }

    /// Waits until there is a pod, and returns the oldest.
    #[track_caller]
    pub fn first(&self) -> Wait<PodHandle> {
        self.0.wait(async |subject, terms| {
            let first = |_: &Selected<'_>, pods: &[&Record], _| {
                Verdict::on(handles(&subject, pods.iter().take(1).copied()).pop())
            };
            until(&subject, &terms, Goal::present("to exist").needing(Needs::Start), first).await
        })
    }

    /// Waits until there are exactly `count` pods, and returns them, oldest first.
    #[track_caller]
    pub fn count(&self, count: usize) -> Wait<Vec<PodHandle>> {
        self.0.wait(async move |subject, terms| {
            let judge = |it: &Selected<'_>, pods: &[&Record], _| {
                let verdict =
                    if count == 0 && matches!(subject.target, Target::PodsOf(_)) && it.workload.is_none() {
                        Verdict::never(ErrorKind::NeverSeen, "have an owner that was never seen")
                    } else if count == 0 {
                        none_of(&subject, it, &it.undeleted())
                    } else {
                        Verdict::when(pods.len() == count)
                    };
                verdict.map(|()| handles(&subject, pods.iter().copied()))
            };
            until(&subject, &terms, Goal::present(format!("to number {count}")).needing(Needs::Start), judge)
                .await
        })
    }

    #[track_caller]
    fn each(&self, goal: Goal, judge: fn(&Record, Duration) -> Verdict) -> Wait {
        self.0.wait(async move |subject, terms| {
            let aim = goal.aim;
            until(&subject, &terms, goal, |it, pods, now| {
                let of_jobs = if aim == Aim::Success { it.no_job_has_failed() } else { Verdict::Met(()) };
                Verdict::all([selection::each(pods, !it.wants_more_pods(aim), judge, now), of_jobs])
            })
            .await
        })
    }

    /// Waits until each has [`started`](Handle::started).
    #[track_caller]
    pub fn started(&self) -> Wait {
        self.each(Goal::present("to start").needing(Needs::Start), |it, _| pod::reached(it, Stage::Started))
    }

    /// Waits until each is [ready](Handle#method.ready).
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.each(Goal::readiness("to be ready"), pod::ready)
    }

    /// Waits until each has succeeded.
    #[track_caller]
    pub fn succeeded(&self) -> Wait {
        let goal = Goal::present("to succeed").needing(Needs::Start).aiming_at(Aim::Success);
        self.each(goal, |it, _| pod::reached(it, Stage::Completed))
    }

    /// Waits until each has failed.
    #[track_caller]
    pub fn failed(&self) -> Wait {
        let goal = Goal::present("to fail").needing(Needs::Start).aiming_at(Aim::Failure);
        self.each(goal, |it, _| pod::reached(it, Stage::Failed))
    }

    /// Waits until each satisfies `predicate` at the same time.
    #[track_caller]
    pub fn until(&self, mut predicate: impl FnMut(&Pod) -> bool + Send + 'static) -> Wait {
        self.0.wait(async move |subject, terms| {
            let goal = Goal::present("to satisfy the predicate").needing(Needs::Start).aiming_at(Aim::State);
            until(&subject, &terms, goal, |_, pods, _| {
                selection::satisfy(pods, |pod| Ok(predicate(&typed(&pod.latest)?)))
            })
            .await?
        })
    }

    /// Waits until each contains what is expected.
    #[track_caller]
    pub fn matches(&self, expected: impl Into<Expectation>) -> Wait {
        let expected = expected.into();
        self.0.wait(async move |subject, terms| {
            let (expected, mut lines) = (expected.checked(&POD)?, Vec::new());
            let judge = |it: &Selected<'_>, pods: &[&Record], _| {
                each_matches(&subject, it, pods, &expected, &mut lines)
            };
            let goal = predicates::progress(&subject, &terms, Goal::present("to match"));
            until(&subject, &terms, goal, judge).await.map_err(|error| expectation::explained(error, lines))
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
            predicates::stays(&subject, &terms, duration, &mut |state| Ok(predicate(&typed(state)?))).await
        });
        wait.allowing(duration)
    }

    /// Waits until none is left. It is an error if there never was one.
    #[track_caller]
    pub fn gone(&self) -> Wait {
        self.0.wait(async |subject, terms| {
            let waiter =
                Waiter::new(&subject, &terms, Goal::present("to be gone").of_pods().aiming_at(Aim::Deletion));
            waiter.until(|it, _| Verdict::all([selection::seen(&it.records), it.is_gone()])).await
        })
    }

    /// As [`gone`](Self::gone), but passes if there never was one, and none is on its way.
    #[track_caller]
    pub fn absent(&self) -> Wait {
        self.0.wait(async |subject, terms| {
            subject.root().check_name()?;
            let waiter = Waiter::new(
                &subject,
                &terms,
                Goal::present("to be absent").of_pods().aiming_at(Aim::Deletion),
            );
            waiter.until(|it, _| none_of(&subject, it, &it.records)).await
        })
    }

    /// Deletes those that exist now, with one second to stop, and returns when they are gone.
    #[track_caller]
    pub fn delete(&self) -> Wait {
        self.0.wait(async |subject, terms| {
            let goal = Goal::present("to be gone").of_pods().aiming_at(Aim::Deletion);
            let ids = |it: &Selected<'_>, _| {
                direct_ownership(&subject, it).map(|()| it.records.iter().map(|pod| pod.id).collect())
            };
            let pods: Vec<_> = Waiter::new(&subject, &terms, goal.clone().unreported()).until(ids).await?;
            delete::delete_pods(&subject, &terms, &pods).await?;
            Waiter::new(&subject, &terms, goal)
                .until(|it, _| deletion::all_gone(pods.iter().map(|id| it.timeline.get(*id))))
                .await
        })
    }

    /// As [`Handle::logs`], of every pod that the selection has covered.
    #[track_caller]
    pub fn logs(&self) -> Wait<String> {
        self.0.wait(async |subject, terms| {
            let waiter = Waiter::new(&subject, &terms, Goal::present("to have logs").of_pods().unreported());
            waiter.until(|it, _| selection::seen(&it.records)).await?;
            Ok(logs::join(logs::read(&subject, &terms, &|_, _| true).await?))
        })
    }

    /// As [`Handle::log_line`], from any of the pods.
    #[track_caller]
    pub fn log_line(&self, text: &str) -> Wait<String> {
        let text = text.to_owned();
        self.0.wait(async move |subject, terms| logs::await_line(&subject, &terms, &text).await)
    }
}

fn handles<'a>(subject: &Subject, pods: impl Iterator<Item = &'a Record>) -> Vec<PodHandle> {
    let source = subject.known_source();
    pods.filter_map(|pod| Some(Handle::new(Subject::recorded(&subject.scope, &source?.recorder, pod))))
        .collect()
}

/// Asks `judge` about the pods that the goal is about, until their workload has ended.
async fn until<T: Send>(
    subject: &Subject,
    terms: &Terms,
    goal: Goal,
    mut judge: impl FnMut(&Selected<'_>, &[&Record], Duration) -> Verdict<T> + Send,
) -> Result<T> {
    let aim = goal.aim;
    let ask = |it: &Selected<'_>, now| {
        // A Deployment or a CronJob will never own a pod directly, while a custom resource yet may.
        let owner = subject.direct_owner().and_then(|(name, uid)| it.timeline.with_uid(name, uid));
        if owner.is_some_and(|owner| matches!(kinds::pods(owner), Pods::Through(_)))
            && let Verdict::Never(kind, happened) = direct_ownership(subject, it)
        {
            return Verdict::Never(kind, happened);
        }
        it.unless_owner_ended(judge(it, &it.awaited_pods(aim), now), now)
    };
    Waiter::new(subject, terms, goal.of_pods()).until(ask).await
}

/// Met when these are gone, unless the selection is empty for a wrong reason.
pub(super) fn none_of(subject: &Subject, selected: &Selected<'_>, pods: &[&Record]) -> Verdict {
    let is_early = selected.records.is_empty() && expects_more(subject, selected);
    Verdict::all([
        direct_ownership(subject, selected),
        Verdict::when(!is_early),
        deletion::all_gone(pods.iter().copied()),
    ])
}

/// Met when there are some, and none differs from what is expected. `differences` gets those that do.
pub(super) fn each_matches(
    subject: &Subject,
    selected: &Selected<'_>,
    objects: &[&Record],
    expected: &serde_json::Value,
    differences: &mut Vec<String>,
) -> Verdict {
    *differences = matching::differences_of_each(expected, objects);
    Verdict::when(differences.is_empty() && !objects.is_empty() && !expects_more(subject, selected))
}

/// Only of pods can their owner tell how many are still to come.
fn expects_more(subject: &Subject, selected: &Selected<'_>) -> bool {
    subject.kind == POD && selected.wants_more_pods(Aim::Progress)
}

fn direct_ownership(subject: &Subject, selected: &Selected<'_>) -> Verdict {
    match subject.direct_owner() {
        Some((_, uid)) if selected.records.is_empty() => {
            let is_wanted =
                |it: &Record| it.kind == subject.kind && it.has_labels(subject.filter.labels.iter());
            selection::owns_none_indirectly(selected.timeline, uid, is_wanted)
        }
        _ => Verdict::Met(()),
    }
}

impl fmt::Debug for PodSelection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "PodSelection({})", self.0.subject.label())
    }
}
