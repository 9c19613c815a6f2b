//! Judges a release's workloads and hooks while Helm is at work.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::{Hook, delay};
use crate::api::Collection;
use crate::managers::goal;
use crate::manifest::Document;
use crate::recorder::Recorder;
use crate::timeline::{Fields, Object, Record, RecordId, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::{GATHERING, Scope, Subject, Waiter};
use crate::{Context, Error, ErrorKind, Result, Stage, explain, kinds};

/// How long Helm may take to reach an object, once no hook is running.
const APPLYING: Duration = Duration::from_secs(5);

/// Asks Helm for the release's hooks.
type Hooks<'a> = &'a (dyn Fn() -> BoxFuture<'a, Option<Vec<Document>>> + Sync);

pub(super) struct Watch<'a> {
    scope: &'a Scope,
    recorder: Arc<Recorder>,
    terms: &'a Terms,
    release: &'a str,
    hooks: Hooks<'a>,
    /// Whether Helm waits for the release's workloads, and not only for hooks.
    awaits_workloads: bool,
    /// The generation of everything that was there before Helm started.
    earlier: HashMap<RecordId, u64>,
    began: Duration,
}

/// Why Helm is stopped.
pub(super) enum Trouble {
    OfWorkload(Error),
    /// That of a hook, or the end of the time with no workload to blame.
    Other(Error),
}

impl<'a> Watch<'a> {
    pub async fn begin(
        scope: &'a Scope,
        terms: &'a Terms,
        release: &'a str,
        awaits_workloads: bool,
        hooks: Hooks<'a>,
    ) -> Result<Self> {
        let recorder = scope
            .test
            .as_ref()
            .map(|test| test.recorder.clone())
            .ok_or_else(|| Error::new(ErrorKind::Usage, "Helm needs a test's namespace"))?;
        catch_up(&recorder, &terms.context).await?;
        let earlier =
            recorder.timeline().records().iter().map(|record| (record.id, record.generation())).collect();
        Ok(Self { scope, terms, release, hooks, awaits_workloads, earlier, began: recorder.now(), recorder })
    }

    /// Returns the first reason why Helm is waiting in vain, or why the time has run out.
    pub async fn trouble(&self) -> Trouble {
        let (mut waits, mut watched) = (FuturesUnordered::new(), Vec::new());
        let (context, mut is_over) = (&self.terms.context, None);
        loop {
            let more = |timeline: &Timeline, now| {
                let (mut due, wake) = self.due(timeline, now);
                due.retain(|record| !watched.contains(&record.id));
                let due: Vec<_> = due
                    .into_iter()
                    .map(|it| (it.id, is_awaited_hook(it), Subject::recorded(self.scope, &self.recorder, it)))
                    .collect();
                if due.is_empty() { ControlFlow::Continue(wake) } else { ControlFlow::Break(due) }
            };
            tokio::select! {
                Some(ended) = waits.next() => if let Some(trouble) = ended { return trouble },
                found = self.recorder.until(context, "Helm", more), if is_over.is_none() => match found {
                    Ok(due) => for (id, is_hook, subject) in due {
                        watched.push(id);
                        waits.push(if is_hook { self.hooks_trouble(subject).boxed() } else { self.first_trouble(subject).boxed() });
                    },
                    Err(interruption) => is_over = Some(interruption),
                },
                else => break,
            }
        }
        // No workload is to blame.
        let error = is_over.unwrap_or_else(|| Error::new(ErrorKind::Other, "the watch ended"));
        let waited = format!(
            "{} after {} waiting for Helm",
            context.interruption().1,
            crate::text::seconds(self.terms.began.elapsed())
        );
        self.scope.learn_secrets(&context.overtime(GATHERING)).await;
        let error = error.reworded(waited).details(explain::summary(&self.recorder.timeline()));
        Trouble::Other(delay::name_objects(error, self.scope, context, self.release).await)
    }

    /// The workloads to judge by now, and when more may be due even if nothing changes.
    fn due<'t>(&self, timeline: &'t Timeline, now: Duration) -> (Vec<&'t Record>, Option<Duration>) {
        let workloads =
            || timeline.records().iter().filter(|it| it.controller().is_none() && kinds::goal(it).is_some());
        let hooks = || workloads().filter(|it| is_awaited_hook(it) && !self.earlier.contains_key(&it.id));
        // One that was broken before may be what this upgrade mends, so Helm gets the time to reach it.
        let last_hook = hooks()
            .map(|hook| hook.finished().or(hook.deleted).map(|end| end.at))
            .try_fold(self.began, |last, end| Some(last.max(end?)));
        let reached_all = last_hook.map(|end| end + self.terms.patience.unwrap_or_default().max(APPLYING));
        let is_due = |it: &&Record| {
            let is_untouched = self.earlier.get(&it.id) == Some(&it.generation());
            let is_released = it.annotation("meta.helm.sh/release-name") == Some(self.release)
                && it.terminating.is_none()
                && Hook::of(&it.latest).is_none();
            self.awaits_workloads
                && is_released
                && (!is_untouched || reached_all.is_some_and(|time| time <= now))
        };
        (hooks().chain(workloads().filter(is_due)).collect(), reached_all.filter(|time| *time > now))
    }

    /// `None` too for the hook of another release.
    async fn hooks_trouble(&self, hook: Arc<Subject>) -> Option<Trouble> {
        let (outcome, hooks) = tokio::join!(goal::succeed(&hook, self.terms), (self.hooks)());
        // What a gap in the recording hides is left to Helm.
        let error = outcome.err().filter(|error| error.kind() != ErrorKind::Unknown);
        error.filter(|_| is_among(&hook, hooks.as_deref())).map(Trouble::Other)
    }

    /// `None` once it has completed, or Helm has deleted it.
    async fn first_trouble(&self, subject: Arc<Subject>) -> Option<Trouble> {
        if let Err(refusal) = self.scope.refuse_if_unplayable(&subject.kind) {
            return Some(Trouble::Other(refusal));
        }
        // Whether there are other workloads beside it shows only at the end.
        if goal::fits_no_node(&subject, self.terms).await.ok()? {
            return None;
        }
        loop {
            match goal::reach(&subject, self.terms).await {
                Err(error) if error.kind() != ErrorKind::Deleted => return Some(Trouble::OfWorkload(error)),
                Ok(Stage::Ready) => {}
                _ => return None,
            }
            let has_lapsed = |timeline: &Timeline, it: &Record, now| {
                Verdict::when(kinds::rules(&it.kind).readiness(timeline, it, now) != Verdict::Met(()))
            };
            Waiter::new(&subject, self.terms, Goal::past("to change").unreported())
                .on_object(has_lapsed)
                .await
                .ok()?;
        }
    }

    /// For a Helm that has succeeded, which it also does if a hook was deleted, or exited with 0 when it was evicted.
    pub async fn check_hooks(&self, hooks: Option<&[Document]>) -> Result {
        if hooks.is_some_and(|hooks| {
            !hooks.iter().any(|it| Hook::of_document(it).is_some_and(|it| it.is_awaited()))
        }) {
            return Ok(());
        }
        for hook in self.own(self.terms, hooks, is_awaited_hook).await? {
            goal::succeed(&hook, self.terms)
                .await
                .or_else(|error| if error.kind() == ErrorKind::Unknown { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// For a Helm that has failed by itself: the error of the hook or the workload at fault, which says more. If Helm has
    /// refused an object, then workloads may be stuck only for lack of that.
    pub async fn culprit(&self, hooks: Option<&[Document]>, has_given_up: bool) -> Option<Error> {
        let context = self.terms.context.overtime(2 * GATHERING);
        let terms = Terms { context, patience: Some(Duration::ZERO), ..self.terms.clone() };
        let is_suspect = |it: &Record| {
            has_given_up || it.reached(Stage::Failed) || (is_awaited_hook(it) && it.terminating.is_some())
        };
        let suspects = self.own(&terms, hooks, is_suspect).await.ok()?;
        let mut outcomes: FuturesUnordered<_> = suspects.iter().map(|it| goal::reach(it, &terms)).collect();
        while let Some(outcome) = outcomes.next().await {
            if let Some(error) = outcome.err().filter(|error| !error.is_interruption()) {
                return Some(error);
            }
        }
        None
    }

    /// Some of the hooks and workloads of this command, as they are now.
    async fn own(
        &self,
        terms: &Terms,
        hooks: Option<&[Document]>,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<Arc<Subject>>> {
        catch_up(&self.recorder, &terms.context).await?;
        let timeline = self.recorder.timeline();
        let due = self.due(&timeline, Duration::MAX).0.into_iter();
        let wanted = due.filter(|it| is_wanted(it) && !kinds::rules(&it.kind).fits_no_node(it));
        let own = |it: &Record| {
            Some(Subject::recorded(self.scope, &self.recorder, it))
                .filter(|subject| !is_awaited_hook(it) || is_among(subject, hooks))
        };
        Ok(wanted.filter_map(own).collect())
    }
}

fn is_awaited_hook(record: &Record) -> bool {
    Hook::of(&record.latest).is_some_and(|hook| hook.is_awaited())
}

/// Helm does not mark a hook with its release. If it cannot say which hooks that has, any may be.
fn is_among(hook: &Subject, hooks: Option<&[Document]>) -> bool {
    let is_it = |it: &Document| match it.body.name() {
        "" => hook.name().starts_with(it.body["metadata"]["generateName"].text()),
        name => name == hook.name(),
    };
    hooks.is_none_or(|hooks| hooks.iter().any(|it| it.kind() == hook.kind && is_it(it)))
}

async fn catch_up(recorder: &Recorder, context: &Context) -> Result {
    let queries = kinds::TABLE.map(|entry| Collection::of(&entry.kind.name, &recorder.namespace).all());
    let catch_up = async |query| match recorder.catch_up(context, query).await {
        // Then Helm cannot make any either.
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(()),
        outcome => outcome,
    };
    try_join_all(queries.iter().map(catch_up).collect::<Vec<_>>()).await.map(drop)
}
