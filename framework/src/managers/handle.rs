//! What can be done with an object of any kind.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Goal, Lifecycle, Subject};
use crate::explain::{self, text::seconds};
use crate::timeline::{JOB, POD, Record, Timeline};
use crate::verdict::stuck::Needs;
use crate::verdict::{Verdict, job, pod};
use crate::wait::Terms;
use crate::{Condition, Error, ErrorKind, Result, Wait};

/// One object. It stays with the first UID that it sees, and still answers after that is deleted.
///
/// Dropping a handle deletes nothing.
pub struct Handle<K> {
    pub(crate) subject: Arc<Subject>,
    typed: PhantomData<fn() -> K>,
}

impl<K> Handle<K> {
    pub(crate) fn new(subject: Arc<Subject>) -> Self {
        Self { subject, typed: PhantomData }
    }

    #[track_caller]
    pub(super) fn wait<T, F>(&self, body: impl FnOnce(Arc<Subject>, Terms) -> F + Send + 'static) -> Wait<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.subject.wait(body)
    }

    /// A wait that is one question to the timeline.
    #[track_caller]
    pub(super) fn question(&self, goal: Goal, judge: fn(&Timeline, &Record, Duration) -> Verdict) -> Wait {
        self.subject.question(goal, judge)
    }

    /// Its name.
    #[must_use]
    pub fn name(&self) -> &str {
        self.subject.name()
    }

    /// Its last recorded state in one line, such as `3/4 succeeded, 1 active`. For people to read.
    ///
    /// # Panics
    /// If called from a predicate, which runs while the recording is locked.
    #[must_use]
    pub fn summary(&self) -> String {
        let known = self.subject.attached().zip(self.subject.bound());
        let state = known.map(|(attachment, id)| explain::state(attachment.recorder.timeline().get(id)));
        explain::text::line(state.as_deref().unwrap_or("not seen yet"))
    }

    /// Waits until it exists, or has.
    #[track_caller]
    pub fn created(&self) -> Wait {
        self.question(Goal::past("to be created"), |_, _, _| Verdict::Met(()))
    }

    /// Waits for a status condition that describes the object's current generation, and returns it.
    #[track_caller]
    pub fn condition(&self, condition: impl Into<Condition>) -> Wait<Condition> {
        let wanted = condition.into();
        self.wait(async move |subject, terms| {
            let goal = format!("to have condition {wanted}");
            subject.scan(&terms, goal, &mut |state| Ok(wanted.find(state))).await
        })
    }

    /// Sends a JSON merge patch. Unknown fields are refused.
    #[track_caller]
    pub fn patch(&self, patch: Value) -> Wait {
        self.wait(async move |subject, terms| subject.patch(&terms, "", patch).await)
    }

    /// Merges `status` into the status subresource, as the object's controller would.
    #[track_caller]
    pub fn patch_status(&self, status: Value) -> Wait {
        self.wait(async move |subject, terms| {
            subject.patch(&terms, "/status", json!({"status": status})).await
        })
    }

    /// Deletes it, and returns when it is gone.
    ///
    /// A pod, and the pods that a Job or StatefulSet controls, get one second to stop and are gone
    /// by then too. No other pod is touched. To that end a Job or StatefulSet is deleted as an
    /// orphan, so objects that you made depend on it stay.
    #[track_caller]
    pub fn delete(&self) -> Wait {
        self.wait(async |subject, terms| subject.delete(&terms, false).await)
    }

    /// Deletes it as production would: pods get their own grace period, and dependents go first.
    #[track_caller]
    pub fn delete_gracefully(&self) -> Wait {
        self.wait(async |subject, terms| subject.delete(&terms, true).await)
    }

    /// Waits until something else has deleted it, and the pods that it controls are gone.
    /// A name that was never seen is an error.
    #[track_caller]
    pub fn gone(&self) -> Wait {
        self.wait(async |subject, terms| subject.gone(&terms).await)
    }

    /// As [`gone`](Self::gone), but an object that never existed counts.
    #[track_caller]
    pub fn absent(&self) -> Wait {
        self.wait(async |subject, terms| subject.absent(&terms).await)
    }

    /// What has happened to it and its pods so far. Takes a second, to be sure that nothing is missing.
    #[track_caller]
    pub fn lifecycle(&self) -> Wait<Lifecycle> {
        self.wait(async |subject, terms| Lifecycle::of(&subject, &terms).await)
    }
}

impl<K: DeserializeOwned + Send + 'static> Handle<K> {
    /// The object as it is now, or as it was last seen if it has been deleted.
    #[track_caller]
    pub fn object(&self) -> Wait<K> {
        self.wait(async |subject, terms| typed(&subject.latest(&terms).await?))
    }

    /// Waits for a state, the current one or any later, that satisfies `predicate`, and returns it.
    #[track_caller]
    pub fn until(&self, mut predicate: impl FnMut(&K) -> bool + Send + 'static) -> Wait<K> {
        self.wait(async move |subject, terms| {
            let mut check = |state: &Value| Ok(Some(typed(state)?).filter(&mut predicate));
            subject.scan(&terms, "to satisfy the predicate".to_owned(), &mut check).await
        })
    }

    /// Checks that the current state and every later one satisfy `predicate`, for `duration`.
    ///
    /// Fails at the first that does not, if the object is deleted, and with
    /// [`ErrorKind::Unknown`] if any state may have been missed. Making sure of that takes one more
    /// second, whose states count too.
    #[track_caller]
    pub fn stays(&self, mut predicate: impl FnMut(&K) -> bool + Send + 'static, duration: Duration) -> Wait {
        let wait = self.wait(async move |subject, terms| {
            subject.stays(&terms, duration, &mut |state| Ok(predicate(&typed(state)?))).await
        });
        wait.allowing(duration)
    }
}

pub(super) fn typed<K: DeserializeOwned>(state: &Value) -> Result<K> {
    K::deserialize(state).map_err(|error| {
        Error::new(
            ErrorKind::Other,
            format!("the object does not fit {}: {error}", std::any::type_name::<K>()),
        )
    })
}

pub(super) type Check<'a, T> = dyn FnMut(&Value) -> Result<T> + Send + 'a;

impl Subject {
    #[track_caller]
    pub(super) fn wait<T, F>(
        self: &Arc<Self>,
        body: impl FnOnce(Arc<Self>, Terms) -> F + Send + 'static,
    ) -> Wait<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let subject = self.clone();
        Wait::new(&self.scope.defaults, move |terms| body(subject, terms))
    }

    #[track_caller]
    fn question(self: &Arc<Self>, goal: Goal, judge: fn(&Timeline, &Record, Duration) -> Verdict) -> Wait {
        self.wait(async move |subject, terms| subject.ask(&terms, goal, judge).await)
    }

    pub async fn latest(&self, terms: &Terms) -> Result<Value> {
        self.read(terms, Goal::present("to exist"), |_, record| record.latest.clone()).await
    }

    pub async fn patch(&self, terms: &Terms, subresource: &str, mut patch: Value) -> Result {
        if !patch.is_object() || !(patch["metadata"].is_object() || patch["metadata"].is_null()) {
            return Err(Error::new(ErrorKind::Usage, "a patch, and its metadata, must be a JSON object"));
        }
        let goal = Goal::present("to be patched");
        self.read(terms, goal.clone(), |_, _| ()).await?;
        let alive =
            |_: &Timeline, record: &Record, _| Verdict::when(record.exists()).map(|()| record.uid.clone());
        patch["metadata"]["uid"] = self.ask(terms, goal, alive).await?.into();
        let collection = &self.attach(&terms.context).await?.collection;
        self.scope
            .api
            .under(&terms.context)
            .patch(collection, self.name(), subresource, &patch)
            .await
            .map(drop)
    }

    /// Shows `check` each state from the current one on, until it gives a value.
    async fn scan<T: Send>(
        &self,
        terms: &Terms,
        goal: String,
        check: &mut Check<'_, Option<T>>,
    ) -> Result<T> {
        // If it does not exist yet, its first state is still to come.
        let current = |timeline: &Timeline, _| {
            // The last state of a deleted object is no longer so, unless it is a verdict.
            let first = |it: &Record| it.history.len() - usize::from(it.exists() || it.finished().is_some());
            Verdict::Met(self.record(timeline).map_or(0, first))
        };
        let mut next = self.ask_timeline(terms, Goal::present(&goal).unrecorded(), current).await?;
        let judge = |_: &Timeline, record: &Record, _| {
            let from = std::mem::replace(&mut next, record.history.len());
            match record.states(from).find_map(|state| check(&state).transpose()) {
                Some(outcome) => Verdict::Met(outcome),
                None if record.kind == JOB && job::is_final(&record.latest) => {
                    job::unfinished(&record.latest)
                }
                None if record.kind == POD => pod::unfinished(record),
                None => Verdict::Pending,
            }
        };
        self.ask(terms, Goal::past(goal).needing(Needs::Start), judge).await?
    }

    /// Shows `holds` the subject's current states and every later one, for `duration`.
    pub(super) async fn stays(
        &self,
        terms: &Terms,
        duration: Duration,
        holds: &mut Check<'_, bool>,
    ) -> Result {
        let goal = format!("to satisfy the predicate for {}", seconds(duration));
        // For each object, how many of its states need no more checking.
        let start = |timeline: &Timeline, now| {
            let records = self.records(timeline);
            if self.is_selection() && !records.iter().any(|record| record.exists()) || records.is_empty() {
                return Verdict::never(
                    ErrorKind::NeverSeen,
                    if self.is_selection() { "do not exist" } else { "was never seen" },
                );
            }
            let checked =
                records.iter().map(|record| (record.id, record.history.len() - usize::from(record.exists())));
            Verdict::Met((checked.collect::<HashMap<_, _>>(), now))
        };
        let fresh = Goal::present(&goal).unrecorded();
        let fresh = if self.is_selection() { fresh.of_pods() } else { fresh };
        let (mut checked, from) = self.ask_timeline(terms, fresh, start).await?;
        let end = from.saturating_add(duration.min(Duration::from_hours(24 * 365)));
        let mut judge = |timeline: &Timeline, now| {
            for record in self.records(timeline) {
                let unchecked = checked.insert(record.id, record.history.len()).unwrap_or(0);
                match record.states(unchecked).map(|state| holds(&state)).find(|it| !matches!(it, Ok(true))) {
                    Some(Err(error)) => return Verdict::Met(Err(error)),
                    Some(_) => return Verdict::never(ErrorKind::Mismatch, "broke the predicate"),
                    None if !record.exists() && !self.is_selection() => {
                        return Verdict::Pending.unless_deleted(timeline, record);
                    }
                    None => {}
                }
            }
            if timeline.gap_since(&self.kind, from).is_some() {
                return Verdict::never(
                    ErrorKind::Unknown,
                    "had unknown states during a gap in the recording",
                );
            }
            if now < end { Verdict::PendingUntil(end) } else { Verdict::Met(Ok(())) }
        };
        self.ask_timeline(terms, Goal::past(&goal), &mut judge).await??;
        self.attach(&terms.context).await?.recorder.flush(&terms.context, &[&self.kind]).await?;
        self.ask_timeline(terms, Goal::past(&goal).unrecorded(), judge).await?
    }
}

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        Self::new(self.subject.clone())
    }
}

/// Such as `job migrate`.
impl<K> fmt::Display for Handle<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.subject.label())
    }
}

impl<K> fmt::Debug for Handle<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Handle({self})")
    }
}
