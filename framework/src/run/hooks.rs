//! The steps for the hooks in what `helm template` has printed. [`Hook`] has the rules.

use std::sync::Arc;

use super::collector::Stop;
use super::cronjobs;
use super::state::RunState;
use crate::Applied;
use crate::cleanup::Deletion;
use crate::helm::Hook;
use crate::kinds;
use crate::kinds::RunsPods;
use crate::managers::goal;
use crate::manifest::Document;
use crate::waiting::Subject;

/// Runs the hooks of one event as Helm does. A CRD or a Namespace among them is only applied.
pub(super) async fn run(state: &mut RunState<'_>, documents: &[Document]) -> Result<(), Stop> {
    for document in documents {
        let (label, hook) = (document.label(), Hook::of_document(document));
        match &hook {
            Some(hook) if hook.replaces_earlier() => delete(state, &label).await?,
            Some(hook) if state.hooks.contains_key(&label) => {
                state.collector.require(&label, async { hook.require_replacing(&label) }).await?;
            }
            _ => {}
        }
        let applied = state.apply(std::slice::from_ref(document)).await?;
        state.hooks.insert(label, applied.clone());
        state.take_up([document]);
        if hook.is_some_and(|hook| hook.is_awaited()) {
            await_success(state, applied.subjects[0].clone()).await?;
        }
        cronjobs::take_up(state, &[applied]).await?;
    }
    for document in documents.iter().rev() {
        if Hook::of_document(document).is_some_and(|hook| hook.is_deleted_on_success()) {
            delete(state, &document.label()).await?;
        }
    }
    Ok(())
}

pub(super) async fn await_lasting(state: &RunState<'_>) -> Result<(), Stop> {
    let ready = state.goals.ready();
    let mut lasting: Vec<_> =
        state.hooks.values().flat_map(|hook| hook.running_pods(RunsPods::TowardsGoal)).collect();
    lasting
        .retain(|hook| Hook::lasts(&hook.kind) && !ready.iter().any(|known| known.label() == hook.label()));
    state.await_goals(lasting).await
}

async fn await_success(state: &RunState<'_>, hook: Arc<Subject>) -> Result<(), Stop> {
    let goals = state.goals.clone();
    let wait = state.namespace.wait(async move |_, terms| {
        let began = goals.begin(&terms, &hook);
        Ok(goals.ended(&terms, &hook, began, goal::succeed(&hook, &terms).await))
    });
    state.collector.require("run", wait).await?
}

async fn delete(state: &mut RunState<'_>, label: &str) -> Result<(), Stop> {
    for hook in state.hooks.remove(label).iter().flat_map(Applied::all) {
        if Hook::can_be_deleted(&hook.subject.kind) {
            state.goals.forget(|workload| workload.label() == hook.subject.label());
            let how =
                if kinds::is_workload(&hook.subject.kind) { Deletion::quick() } else { Deletion::new() };
            state.collector.require("apply", hook.delete_with(how)).await?;
        }
    }
    Ok(())
}
