//! Each workload's own goal, for callers that do not know its kind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use serde_json::Value;

use super::handle::Handle;
use crate::kinds::daemonset::DAEMONSET;
use crate::kinds::{self, judging};
use crate::timeline::{Kind, Object, POD, Record, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::{Goal, Question};
use crate::wait::Terms;
use crate::waiting::waiter::{self, Waiter};
use crate::waiting::{Subject, evidence};
use crate::{Error, ErrorKind, Result, Stage, Wait};

/// Whether an object runs pods, and whether kindtest knows what it is meant to reach.
///
/// ```
/// # use kindtest::{JobBuilder, Manifest, RunsPods};
/// let job = Manifest::from(JobBuilder::new("migrate")).objects()?.remove(0);
/// assert_eq!(RunsPods::of(&job), RunsPods::TowardsGoal);
/// # Ok::<(), kindtest::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(hidden)]
pub enum RunsPods {
    /// It is a workload with a goal of its own, which [`Applied::ready`](crate::Applied::ready) awaits.
    TowardsGoal,
    /// It is a CronJob.
    OnSchedule,
    /// It may: it is a custom resource, or a `ReplicationController`. kindtest knows no goal for it.
    Perhaps,
    /// It does not.
    No,
}

impl RunsPods {
    /// Needs no cluster.
    #[must_use]
    pub fn of(object: &DynamicObject) -> Self {
        let types = object.types.clone().unwrap_or_default();
        Self::of_kind(&Kind::new(&types.api_version, &types.kind), &object.data)
    }

    pub(super) fn of_kind(kind: &Kind, object: &Value) -> Self {
        let rules = kinds::rules(kind);
        if rules.goal(object).is_some() {
            Self::TowardsGoal
        } else if rules.trigger(object).is_some() {
            Self::OnSchedule
        } else if kind.is_custom() || kind.name == "ReplicationController" {
            Self::Perhaps
        } else {
            Self::No
        }
    }
}

impl Handle<DynamicObject> {
    /// Its kind, such as `Job`.
    #[must_use]
    pub fn kind(&self) -> &str {
        &self.subject.kind.name
    }

    /// Whether it runs pods, as far as its kind and its last recorded state tell.
    ///
    /// # Panics
    /// If called from a predicate, which runs while the recording is locked.
    #[must_use]
    #[doc(hidden)]
    pub fn runs_pods(&self) -> RunsPods {
        match self.subject.known_source().zip(self.subject.bound()) {
            Some((source, id)) => {
                RunsPods::of_kind(&self.subject.kind, &source.recorder.timeline().get(id).latest)
            }
            None => RunsPods::of_kind(&self.subject.kind, &Value::Null),
        }
    }

    /// Waits for its kind's own goal, and says which that was. A Job, and a pod that does not restart
    /// always, must have [`Completed`](Stage::Completed); any other workload must be [`Ready`](Stage::Ready).
    /// A container that has crashed after it was ready must first outlast that run, or 30 s.
    /// For a kind without a goal, this is an [`ErrorKind::Usage`].
    #[track_caller]
    pub fn reached_goal(&self) -> Wait<Stage> {
        self.wait(async |subject, terms| reach(&subject, &terms).await)
    }

    /// Checks that what has been ready still is. With `hold`, it must not have lapsed after `since`, and
    /// must stay ready for that long. Returns what to say of it. For the CLI.
    #[doc(hidden)]
    #[track_caller]
    pub fn confirmed_ready(&self, since: Instant, hold: Option<Duration>) -> Wait<&'static str> {
        let wait = self.wait(async move |subject, terms| {
            let since = subject.source(&terms.context).await?.recorder.now().saturating_sub(since.elapsed());
            let (_, question) = goal(&subject, &terms).await?;
            judging::confirm(&mut OnCluster(&subject, &terms), question, since, hold).await
        });
        wait.allowing(hold.unwrap_or_default())
    }

    /// Waits for a Job or a pod as Helm does for a hook. For the CLI.
    #[doc(hidden)]
    #[track_caller]
    pub fn succeeded_as_hook(&self) -> Wait {
        self.wait(async |subject, terms| succeed(&subject, &terms).await)
    }

    /// Waits until it is ready, and checks that it stays so for `duration`: no pod of it becomes
    /// unready, is deleted or restarts a container. Pods that come meanwhile count, and must get ready.
    #[track_caller]
    pub fn stays_ready(&self, duration: Duration) -> Wait {
        stays_ready(&self.subject, duration)
    }
}

impl Handle<Pod> {
    /// Waits until it is ready, and checks that it stays so for `duration`, with no restart.
    #[track_caller]
    pub fn stays_ready(&self, duration: Duration) -> Wait {
        stays_ready(&self.subject, duration)
    }
}

pub(crate) async fn goal(subject: &Subject, terms: &Terms) -> Result<(Stage, Question)> {
    let lacking =
        || Error::new(ErrorKind::Usage, format!("{} has no goal that kindtest knows", subject.label()));
    if !kinds::is_workload(&subject.kind) {
        return Err(lacking().advise("await a `condition`, or a state with `until`"));
    }
    let goal = |_: &Timeline, it: &Record, _| Verdict::Met(kinds::goal(it));
    Waiter::new(subject, terms, Goal::past("to be created").unreported())
        .on_object(goal)
        .await?
        .ok_or_else(lacking)
}

pub(crate) async fn fits_no_node(subject: &Subject, terms: &Terms) -> Result<bool> {
    if subject.kind != DAEMONSET {
        return Ok(false);
    }
    let judge = |_: &Timeline, it: &Record, _| {
        Verdict::on(it.is_observed().then(|| kinds::rules(&it.kind).fits_no_node(it)))
    };
    Waiter::new(subject, terms, Goal::present("to be observed").unreported()).on_object(judge).await
}

pub(crate) async fn reach(subject: &Subject, terms: &Terms) -> Result<Stage> {
    let (stage, question) = goal(subject, terms).await?;
    waiter::ask(subject, terms, question).await?;
    if stage == Stage::Completed {
        evidence::secure_logs(subject, &terms.context).await;
    }
    Ok(stage)
}

/// Waits for a Job or a pod as Helm does for a hook: it must succeed, and so cannot be a server.
pub(crate) async fn succeed(subject: &Subject, terms: &Terms) -> Result {
    if goal(subject, terms).await?.0 != Stage::Completed {
        let headline = format!("{} is a hook that restarts always, so it never succeeds", subject.label());
        return Err(Error::new(ErrorKind::Stuck, headline).advise("give it restartPolicy: Never"));
    }
    reach(subject, terms).await.map(drop)
}

#[track_caller]
pub(super) fn stays_ready(subject: &Arc<Subject>, duration: Duration) -> Wait {
    let wait = subject.wait(async move |subject, terms| {
        if !kinds::rules(&subject.kind).possible_stages().contains(&Stage::Ready) {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("{} is of a kind that is never ready", subject.label()),
            ));
        }
        judging::stay_ready(&mut OnCluster(&subject, &terms), None, duration).await
    });
    wait.allowing(duration)
}

struct OnCluster<'a>(&'a Subject, &'a Terms);

impl judging::Asked for OnCluster<'_> {
    fn ask<T: Send>(
        &mut self,
        goal: Goal,
        judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        Waiter::new(self.0, self.1, goal).on_object(judge)
    }

    async fn flush_pods(&mut self) -> Result {
        let context = &self.1.context;
        self.0.source(context).await?.recorder.flush(context, &[&POD]).await
    }
}
