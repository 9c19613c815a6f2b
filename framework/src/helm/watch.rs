//! Judges a release's workloads and hooks while Helm is at work.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::Hook;
use crate::api::{Collection, Query};
use crate::base::names::HELM_NAMESPACE;
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::kinds::judging;
use crate::managers::goal;
use crate::manifest::Document;
use crate::recorder::Recorder;
use crate::state::Scope;
use crate::timeline::{Fields, Object, Record, RecordId, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::{GATHERING, Subject, Waiter};
use crate::{Context, Error, ErrorKind, Result, Stage, explain, kinds};

/// How long Helm may take to reach an object, once no hook is running.
const APPLYING: Duration = Duration::from_secs(5);

/// Asks Helm for the release's hooks.
type Hooks<'a> = &'a (dyn Fn() -> BoxFuture<'a, Option<Vec<Document>>> + Sync);

pub(super) struct Watch<'a> {
    /// In the namespace that it watches.
    scope: Scope,
    recorder: Arc<Recorder>,
    /// What it records there.
    queries: Vec<Query>,
    /// That of the release.
    home: &'a str,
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
    /// The time has run out, with no workload to blame.
    Unexplained(Error),
    /// Such as that of a hook.
    Other(Error),
}

impl<'a> Watch<'a> {
    /// One for the release's namespace, and one for each other that the objects name. In those, only they are watched.
    pub async fn begin(
        scope: &'a Scope,
        terms: &'a Terms,
        release: &'a str,
        awaits_workloads: bool,
        hooks: Hooks<'a>,
        objects: &[Document],
    ) -> Result<Vec<Self>> {
        let test = scope
            .test
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::Usage, "Helm needs a test's namespace"))?;
        let mut queries = BTreeMap::from([(scope.namespace.as_str(), Vec::new())]);
        for workload in
            objects.iter().filter(|it| kinds::is_workload(&it.kind()) && !it.body.name().is_empty())
        {
            let namespace = workload.namespace().unwrap_or(&scope.namespace);
            let query = Collection::of(&workload.kind().name, namespace).all().named(workload.body.name());
            queries.entry(namespace).or_default().push(query);
        }
        let mut watches = Vec::new();
        for (namespace, mut queries) in queries {
            let there = scope.within(namespace);
            let recorder = if namespace == test.recorder.namespace {
                let kinds = kinds::TABLE.iter().map(|entry| entry.kind);
                let kinds = kinds.filter(|kind| awaits_workloads || Hook::is_awaited_kind(kind));
                queries = kinds.map(|kind| Collection::of(&kind.name, namespace).all()).collect();
                test.recorder.clone()
            } else {
                let own = || Recorder::new(&scope.api, namespace, false, scope.logs);
                let recorder = there.simulated().map_or_else(own, |it| it.recorder.clone());
                locked(&test.other_recorders).push(recorder.clone());
                recorder
            };
            catch_up(&recorder, &terms.context, &queries).await?;
            let earlier =
                recorder.timeline().records().iter().map(|record| (record.id, record.generation())).collect();
            let (home, began) = (&scope.namespace, recorder.now());
            watches.push(Self {
                scope: there,
                recorder,
                queries,
                home,
                terms,
                release,
                hooks,
                awaits_workloads,
                earlier,
                began,
            });
        }
        Ok(watches)
    }

    /// Returns the first reason why Helm is waiting in vain, or why the time has run out.
    pub async fn first_trouble_of(watches: &[Self]) -> Trouble {
        let mut troubles: FuturesUnordered<_> = watches.iter().map(Self::trouble).collect();
        while let Some(trouble) = troubles.next().await {
            if let Some(trouble) = trouble {
                return trouble;
            }
        }
        let Self { scope, recorder, terms, .. } =
            watches.iter().find(|it| it.scope.namespace == it.home).unwrap_or(&watches[0]);
        let (kind, ended) = terms.context.interruption();
        let error = Error::new(
            kind,
            format!("{ended} after {} waiting for Helm", crate::base::text::seconds(terms.began.elapsed())),
        );
        scope.learn_secrets(&terms.context.overtime(GATHERING)).await;
        Trouble::Unexplained(error.details(explain::summary(&recorder.timeline())))
    }

    /// `None` if the time has run out with nothing here to blame.
    async fn trouble(&self) -> Option<Trouble> {
        let (mut waits, mut watched) = (FuturesUnordered::new(), Vec::new());
        let (context, mut is_over) = (&self.terms.context, false);
        loop {
            let more = |timeline: &Timeline, now| {
                let (mut due, wake) = self.due(timeline, now);
                due.retain(|record| !watched.contains(&record.id));
                let due: Vec<_> = due
                    .into_iter()
                    .map(|it| {
                        (it.id, is_awaited_hook(it), Subject::recorded(&self.scope, &self.recorder, it))
                    })
                    .collect();
                if due.is_empty() { ControlFlow::Continue(wake) } else { ControlFlow::Break(due) }
            };
            tokio::select! {
                Some(ended) = waits.next() => if let Some(trouble) = ended { return Some(trouble) },
                found = self.recorder.until(context, "Helm", more), if !is_over => match found {
                    Ok(due) => for (id, is_hook, subject) in due {
                        watched.push(id);
                        waits.push(if is_hook { self.hooks_trouble(subject).boxed() } else { self.first_trouble(subject).boxed() });
                    },
                    Err(_) => is_over = true,
                },
                else => return None,
            }
        }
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
                && it.annotation(HELM_NAMESPACE) == Some(self.home)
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
        // Whether there are other workloads beside it shows only at the end.
        if goal::fits_no_node(&subject, self.terms).await.ok()? {
            return None;
        }
        loop {
            match judging::await_goal(self.terms, &subject).await {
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

    /// Fails if Helm has applied a hook over its earlier self.
    pub fn check_that_hooks_ran(&self, verb: &str, hooks: &[Document]) -> Result {
        let events = if verb == "uninstall" {
            ["pre-delete", "post-delete"].map(str::to_owned)
        } else {
            [format!("pre-{verb}"), format!("post-{verb}")]
        };
        let timeline = self.recorder.timeline();
        for document in hooks.iter().filter(|it| it.namespace().unwrap_or(self.home) == self.scope.namespace)
        {
            let Some(hook) = Hook::of_document(document) else {
                continue;
            };
            let runs =
                events.iter().map(String::as_str).chain([verb]).filter(|event| hook.runs_on(event)).count();
            let is_old = timeline
                .named(&document.kind(), document.body.name())
                .is_some_and(|it| it.exists() && self.earlier.contains_key(&it.id));
            if (runs > 0 && is_old) || (runs > 1 && !hook.is_deleted_on_success()) {
                hook.require_replacing(&document.label())?;
            }
        }
        Ok(())
    }

    /// For a Helm that has succeeded, which it also does if a hook was deleted, or exited with 0 when it was evicted.
    pub async fn check_hooks(&self, hooks: Option<&[Document]>) -> Result {
        if hooks.is_some_and(|hooks| {
            !hooks.iter().any(|it| Hook::of_document(it).is_some_and(|it| it.is_awaited()))
        }) {
            return Ok(());
        }
        let mut queries = self.queries.clone();
        queries.retain(|query| Hook::is_awaited_kind(&query.collection.kind));
        catch_up(&self.recorder, &self.terms.context, &queries).await?;
        for hook in self.own(hooks, is_awaited_hook) {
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
        let terms =
            Terms { context, default_limit: None, patience: Some(Duration::ZERO), ..self.terms.clone() };
        let is_suspect = |it: &Record| {
            has_given_up || it.reached(Stage::Failed) || (is_awaited_hook(it) && it.terminating.is_some())
        };
        catch_up(&self.recorder, &terms.context, &self.queries).await.ok()?;
        let suspects = self.own(hooks, is_suspect);
        let mut outcomes: FuturesUnordered<_> =
            suspects.iter().map(|it| judging::await_goal(&terms, it)).collect();
        while let Some(outcome) = outcomes.next().await {
            if let Some(error) = outcome.err().filter(|error| !error.is_interruption()) {
                return Some(error);
            }
        }
        None
    }

    /// Some of the hooks and workloads of this command.
    fn own(&self, hooks: Option<&[Document]>, is_wanted: impl Fn(&Record) -> bool) -> Vec<Arc<Subject>> {
        let timeline = self.recorder.timeline();
        let due = self.due(&timeline, Duration::MAX).0.into_iter();
        let wanted = due.filter(|it| is_wanted(it) && !kinds::rules(&it.kind).fits_no_node(it));
        let own = |it: &Record| {
            Some(Subject::recorded(&self.scope, &self.recorder, it))
                .filter(|subject| !is_awaited_hook(it) || is_among(subject, hooks))
        };
        wanted.filter_map(own).collect()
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

async fn catch_up(recorder: &Recorder, context: &Context, queries: &[Query]) -> Result {
    let catch_up = async |query| match recorder.catch_up(context, query).await {
        // Then Helm cannot make any either.
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(()),
        outcome => outcome,
    };
    together::try_all(ALL, queries.iter().map(catch_up)).await.map(drop)
}
