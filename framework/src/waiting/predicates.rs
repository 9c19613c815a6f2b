//! Waits that put a test's own question to every state.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::subject::Subject;
use super::waiter::Waiter;
use crate::base::text::seconds;
use crate::kinds::Selected;
use crate::verdict::Verdict;
use crate::verdict::goal::{Aim, Goal, Needs};
use crate::verdict::states::{Check, Stays, Until};
use crate::wait::Terms;
use crate::{Error, ErrorKind, Result, kinds};

pub(crate) fn typed<K: DeserializeOwned>(state: &Value) -> Result<K> {
    K::deserialize(state).map_err(|error| {
        Error::new(
            ErrorKind::Other,
            format!("the object does not fit {}: {error}", std::any::type_name::<K>()),
        )
    })
}

/// Given the state of a Job or a pod that has finished, whether that rules out what is awaited.
pub(crate) type RuledOut<'a> = &'a (dyn Fn(&Value) -> bool + Sync);

/// Shows `check` each state from the current one on, until it gives a value.
pub(crate) async fn until<T: Send>(
    subject: &Subject,
    terms: &Terms,
    goal: String,
    check: &mut Check<'_, Option<T>>,
    is_ruled_out: RuledOut<'_>,
) -> Result<T> {
    let goal = Goal { is_tests_own: true, ..Goal::past(goal) };
    until_with(subject, terms, goal.needing(Needs::Start).aiming_at(Aim::State), check, is_ruled_out).await
}

/// As `until`, for a state that the object cannot reach while a workload that it owns is stuck.
pub(crate) async fn until_progress<T: Send>(
    subject: &Subject,
    terms: &Terms,
    goal: String,
    check: &mut Check<'_, Option<T>>,
    is_ruled_out: RuledOut<'_>,
) -> Result<T> {
    until_with(subject, terms, progress(subject, terms, Goal::past(goal)), check, is_ruled_out).await
}

/// Makes the goal depend on the subject's workloads, unless the wait is patient.
pub(crate) fn progress(subject: &Subject, terms: &Terms, goal: Goal) -> Goal {
    // A Job's containers may crash until it has no retries left.
    let own = kinds::rules(&subject.kind)
        .goal(&Value::Null)
        .map_or(Needs::Readiness, |(_, question)| question.goal.needs);
    Goal { is_tests_own: true, ..goal }.needing(if terms.patience.is_some() { own } else { Needs::Nothing })
}

async fn until_with<T: Send>(
    subject: &Subject,
    terms: &Terms,
    goal: Goal,
    check: &mut Check<'_, Option<T>>,
    is_ruled_out: RuledOut<'_>,
) -> Result<T> {
    let start = Waiter::new(subject, terms, Goal::present(&goal.text).unreported());
    let mut until = start.until(|it, _| Verdict::Met(Until::starting_at(it.workload))).await?;
    let judge = |it: &Selected<'_>, _| match it.workload {
        Some(record) => {
            let is_over = kinds::rules(&record.kind).is_final(record) && is_ruled_out(&record.latest);
            until
                .judge(record, check)
                .unless_ended(it.ending().filter(|_| is_over))
                .unless_deleted(it.timeline, record)
        }
        None => Verdict::Pending,
    };
    Waiter::new(subject, terms, goal).until(judge).await?
}

/// Shows `holds` the subject's current states and every later one, for `duration`.
pub(crate) async fn stays(
    subject: &Subject,
    terms: &Terms,
    duration: Duration,
    holds: &mut Check<'_, bool>,
) -> Result {
    let goal = Goal::past(format!("to satisfy the predicate for {}", seconds(duration)));
    let start = Goal::present(&goal.text).unreported();
    let start = Waiter::new(subject, terms, if subject.is_selection() { start.of_pods() } else { start });
    let mut stays = start.until(|it, now| Stays::begin(&it.records, it.is_selection, now, duration)).await?;
    let mut judge = |it: &Selected<'_>, now| stays.judge(it.timeline, &subject.kind, &it.records, holds, now);
    Waiter::new(subject, terms, goal.clone()).until(&mut judge).await??;
    subject.source(&terms.context).await?.recorder.flush(&terms.context, &[&subject.kind]).await?;
    Waiter::new(subject, terms, goal.unreported()).until(judge).await?
}
