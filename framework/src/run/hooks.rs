//! The steps for the hooks in what `helm template` has printed. [`Hook`] has the rules.

use std::sync::Arc;

use super::collector::Stop;
use super::judge::Judge;
use crate::Applied;
use crate::helm::Hook;
use crate::kinds::RunsPods;
use crate::managers::goal;
use crate::manifest::Document;
use crate::waiting::Subject;

/// Runs the hooks of one event as Helm does. A CRD or a Namespace among them is only applied.
pub(super) async fn run(judge: &mut Judge<'_>, documents: &[Document]) -> Result<(), Stop> {
    for document in documents {
        let (label, hook) = (document.label(), Hook::of_document(document));
        match &hook {
            Some(hook) if hook.replaces_earlier() => delete(judge, &label).await?,
            Some(hook) if judge.hooks.contains_key(&label) => {
                judge.collector.require(&label, async { hook.require_replacing(&label) }).await?;
            }
            _ => {}
        }
        let applied = judge.apply(std::slice::from_ref(document)).await?;
        judge.hooks.insert(label, applied.clone());
        judge.take_up([document]);
        if hook.is_some_and(|hook| hook.is_awaited()) {
            await_success(judge, applied.subjects[0].clone()).await?;
        }
        judge.trigger_cronjobs(&[applied]).await?;
    }
    for document in documents.iter().rev() {
        if Hook::of_document(document).is_some_and(|hook| hook.is_deleted_on_success()) {
            delete(judge, &document.label()).await?;
        }
    }
    Ok(())
}

pub(super) async fn await_lasting(judge: &Judge<'_>) -> Result<(), Stop> {
    let ready = judge.goals.ready();
    let mut lasting: Vec<_> =
        judge.hooks.values().flat_map(|hook| hook.running_pods(RunsPods::TowardsGoal)).collect();
    lasting
        .retain(|hook| Hook::lasts(&hook.kind) && !ready.iter().any(|known| known.label() == hook.label()));
    judge.await_goals(lasting).await
}

async fn await_success(judge: &Judge<'_>, hook: Arc<Subject>) -> Result<(), Stop> {
    let goals = judge.goals.clone();
    let wait = judge.namespace.wait(async move |_, terms| {
        let began = goals.begin(&terms, &hook);
        Ok(goals.ended(&terms, &hook, began, goal::succeed(&hook, &terms).await))
    });
    judge.collector.require("run", wait).await?
}

async fn delete(judge: &mut Judge<'_>, label: &str) -> Result<(), Stop> {
    for hook in judge.hooks.remove(label).iter().flat_map(Applied::all) {
        if Hook::can_be_deleted(&hook.subject.kind) {
            judge.goals.forget(|workload| workload.label() == hook.subject.label());
            judge.collector.require("apply", hook.delete()).await?;
        }
    }
    Ok(())
}
