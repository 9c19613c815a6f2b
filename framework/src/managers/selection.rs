//! Several objects of any one kind.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::expectation::{self, Expectation};
use super::handle::Handle;
use super::manager::Manager;
use super::pod_selection;
use crate::kinds::{Labels, Selected};

use crate::timeline::{Kind, POD, Record, Timeline};
use crate::verdict::goal::{Aim, Goal};
use crate::verdict::{Verdict, deletion, matching, selection};
use crate::wait::Terms;
use crate::waiting::subject::{Subject, Target};
use crate::waiting::{Scope, Waiter, predicates};
use crate::{Result, Wait};

/// The objects of one kind that have some labels or an owner. From [`Manager::select`].
///
/// No wait passes on an empty selection, except `absent` and `count(0)`. Objects that are being deleted
/// count only for `gone` and `absent`. For pods, prefer [`Manager::labelled`] or a handle's `pods`.
///
/// ```no_run
/// # use kindtest::{prelude::*, k8s_openapi::api::core::v1::ConfigMap};
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let widget = ns.dynamic("example.com/v1", "Widget").named("blue");
/// let settings = ns.objects::<ConfigMap>().select().owned_by(&widget);
/// settings.count(1).await?;
/// settings.matches("data: {colour: blue}").await
/// # }
/// ```
#[must_use]
pub struct Selection<K> {
    pub(super) filter: Filter,
    typed: PhantomData<fn() -> K>,
}

#[derive(Clone)]
pub(super) struct Filter {
    pub scope: Scope,
    kind: Kind,
    labels: Labels,
    owner: Option<Arc<Subject>>,
}

impl<K> Manager<K> {
    /// All of its objects, to be narrowed by label or owner.
    pub fn select(&self) -> Selection<K> {
        Selection {
            filter: Filter {
                scope: self.scope.clone(),
                kind: self.kind.clone(),
                labels: Labels::new(),
                owner: None,
            },
            typed: PhantomData,
        }
    }
}

impl<K: 'static> Selection<K> {
    /// Only those with these labels.
    pub fn labelled<'a>(mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.filter.labels.extend(labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
        self
    }

    /// Only those that this object owns directly, in place of any earlier owner. Each wait begins by waiting for it to exist.
    pub fn owned_by<O>(mut self, owner: &Handle<O>) -> Self {
        self.filter.owner = Some(owner.subject.clone());
        self
    }

    /// Those that exist now, oldest first.
    #[track_caller]
    pub fn list(&self) -> Wait<Vec<Handle<K>>> {
        self.handles(Goal::present("to be listed").unreported(), None)
    }

    /// Waits until there is one, and returns the oldest.
    #[track_caller]
    pub fn first(&self) -> Wait<Handle<K>> {
        let all = self.handles(Goal::present("to exist"), Some(1..=usize::MAX));
        Wait::new(&self.filter.scope.defaults, async |terms| Ok(all.on(&terms).await?.swap_remove(0)))
    }

    /// Waits until there are exactly so many, and returns them.
    #[track_caller]
    pub fn count(&self, count: usize) -> Wait<Vec<Handle<K>>> {
        self.handles(Goal::present(format!("to number {count}")), Some(count..=count))
    }

    /// Waits until there is one at least, and each contains what is expected.
    #[track_caller]
    pub fn matches(&self, expected: impl Into<Expectation>) -> Wait {
        let (filter, expected) = (self.filter.clone(), expected.into());
        Wait::new(&self.filter.scope.defaults, async move |terms| {
            let (expected, subject, mut lines) =
                (expected.checked(&filter.kind)?, filter.subject(&terms).await?, Vec::new());
            let judge = |it: &Selected<'_>, _| {
                let objects = it.undeleted();
                lines = matching::differences_of_each(&expected, &objects);
                let is_early = filter.kind == POD && it.wants_more_pods(Aim::Progress);
                Verdict::when(lines.is_empty() && !objects.is_empty() && !is_early)
            };
            let goal = predicates::progress(&subject, &terms, Goal::present("to match"));
            let outcome = Waiter::new(&subject, &terms, goal).until(judge).await;
            outcome.map_err(|error| expectation::explained(error, lines))
        })
    }

    /// Waits until all are gone. If there never was one, that is an error.
    #[track_caller]
    pub fn gone(&self) -> Wait {
        self.end("to be gone", |_, it| {
            Verdict::all([selection::seen(&it.records), deletion::all_gone(it.records.iter().copied())])
        })
    }

    /// Waits until there is none.
    #[track_caller]
    pub fn absent(&self) -> Wait {
        self.end("to be absent", |subject, it| pod_selection::none_of(subject, it, &it.records))
    }

    #[track_caller]
    fn end(&self, goal: &'static str, judge: fn(&Subject, &Selected<'_>) -> Verdict) -> Wait {
        let filter = self.filter.clone();
        Wait::new(&self.filter.scope.defaults, async move |terms| {
            let subject = filter.subject(&terms).await?;
            Waiter::new(&subject, &terms, filter.reading(Goal::present(goal)).aiming_at(Aim::Deletion))
                .until(|it, _| judge(&subject, it))
                .await
        })
    }

    #[track_caller]
    fn handles(&self, goal: Goal, wanted: Option<RangeInclusive<usize>>) -> Wait<Vec<Handle<K>>> {
        let filter = self.filter.clone();
        Wait::new(&self.filter.scope.defaults, async move |terms| {
            let subject = filter.subject(&terms).await?;
            let source = subject.source(&terms.context).await?;
            let judge = |it: &Selected<'_>, _| {
                let objects = it.undeleted();
                let handle =
                    |object: &&Record| Handle::new(Subject::bound_to(&subject.scope, source.clone(), object));
                let verdict = match &wanted {
                    Some(wanted) if *wanted.end() == 0 => pod_selection::none_of(&subject, it, &objects),
                    wanted => Verdict::when(wanted.as_ref().is_none_or(|it| it.contains(&objects.len()))),
                };
                verdict.map(|()| objects.iter().map(handle).collect())
            };
            let goal =
                if filter.owner.is_some() { predicates::progress(&subject, &terms, goal) } else { goal };
            Waiter::new(&subject, &terms, filter.reading(goal)).until(judge).await
        })
    }
}

impl Filter {
    /// Whether an owner has pods through others shows only once those others have been read.
    fn reading(&self, goal: Goal) -> Goal {
        if self.kind == POD && self.owner.is_some() { goal.of_pods() } else { goal }
    }

    pub async fn subject(&self, terms: &Terms) -> Result<Arc<Subject>> {
        let mut identity = None;
        if let Some(owner) = &self.owner {
            let read = |_: &Timeline, it: &Record, _| Verdict::Met((it.name.clone(), it.uid.clone()));
            identity = Some(
                Waiter::new(owner, terms, Goal::past("to be created").unreported()).on_object(read).await?,
            );
        }
        Ok(Subject::new(
            self.scope.clone(),
            self.kind.clone(),
            Target::Filtered(self.labels.clone(), identity),
        ))
    }
}

impl<K> Clone for Selection<K> {
    fn clone(&self) -> Self {
        Self { filter: self.filter.clone(), typed: PhantomData }
    }
}

impl<K> fmt::Debug for Selection<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Selection({}, {:?})", self.filter.kind.name, self.filter.labels)
    }
}
