//! Several objects of any one kind.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use super::choice::Choice;
use super::expectation::{self, Expectation};
use super::handle::Handle;
use super::manager::Manager;
use super::pod_selection;
use crate::Wait;
use crate::kinds::Selected;
use crate::timeline::{POD, Record};
use crate::verdict::goal::{Aim, Goal};
use crate::verdict::{Verdict, deletion, selection};
use crate::waiting::subject::{Subject, Target};
use crate::waiting::{Waiter, predicates};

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
    pub(super) choice: Choice,
    typed: PhantomData<fn() -> K>,
}

impl<K> Manager<K> {
    /// All of its objects, to be narrowed by label or owner.
    pub fn select(&self) -> Selection<K> {
        let subject = Subject::new(self.scope.clone(), self.kind.clone(), Target::All);
        Selection { choice: Choice { subject, owner: None }, typed: PhantomData }
    }
}

impl<K: 'static> Selection<K> {
    /// Only those with these labels. A value takes the place of an earlier one for its key.
    pub fn labelled<'a>(self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self { choice: self.choice.labelled(labels), ..self }
    }

    /// Only those that this object owns directly, in place of any earlier owner. Each wait begins by waiting for it to exist.
    pub fn owned_by<O>(self, owner: &Handle<O>) -> Self {
        Self { choice: self.choice.owned_by(&owner.subject), ..self }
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
        Wait::new(&self.choice.subject.scope.defaults, async |terms| Ok(all.on(&terms).await?.swap_remove(0)))
    }

    /// Waits until there are exactly so many, and returns them.
    #[track_caller]
    pub fn count(&self, count: usize) -> Wait<Vec<Handle<K>>> {
        self.handles(Goal::present(format!("to number {count}")), Some(count..=count))
    }

    /// Waits until there is one at least, and each contains what is expected.
    #[track_caller]
    pub fn matches(&self, expected: impl Into<Expectation>) -> Wait {
        let expected = expected.into();
        self.choice.wait(async move |subject, terms| {
            let (expected, mut lines) = (expected.checked(&subject.kind)?, Vec::new());
            let judge = |it: &Selected<'_>, _| {
                pod_selection::each_matches(&subject, it, &it.undeleted(), &expected, &mut lines)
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
        self.choice.wait(async move |subject, terms| {
            Waiter::new(&subject, &terms, reading(&subject, Goal::present(goal)).aiming_at(Aim::Deletion))
                .until(|it, _| judge(&subject, it))
                .await
        })
    }

    #[track_caller]
    fn handles(&self, goal: Goal, wanted: Option<RangeInclusive<usize>>) -> Wait<Vec<Handle<K>>> {
        self.choice.wait(async move |subject, terms| {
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
            let goal = if subject.filter.owner.is_some() {
                predicates::progress(&subject, &terms, goal)
            } else {
                goal
            };
            Waiter::new(&subject, &terms, reading(&subject, goal)).until(judge).await
        })
    }
}

/// Whether an owner has pods through others shows only once those others have been read.
fn reading(subject: &Subject, goal: Goal) -> Goal {
    if subject.kind == POD && subject.filter.owner.is_some() { goal.of_pods() } else { goal }
}

impl<K> Clone for Selection<K> {
    fn clone(&self) -> Self {
        Self { choice: self.choice.clone(), typed: PhantomData }
    }
}

impl<K> fmt::Debug for Selection<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Selection({})", self.choice.subject.label())
    }
}
