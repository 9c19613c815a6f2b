//! The steps for CronJobs. A simulated one costs nothing to run. A real one may do anything, so unless the user asks for
//! more, only what it refers to is checked.

use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::collector::Stop;
use super::state::RunState;
use crate::api::{Collection, refusal};
use crate::kinds::{self, RunsPods, cronjob};
use crate::simulation::{self, Need};
use crate::timeline::{Kind, Record, Stage, Timeline};
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter, waiter};
use crate::{Applied, CronJobHandle, Error, ErrorKind, JobHandle, Result};

/// Runs the CronJobs among these objects where that is due. Names whatever else may run pods and has no goal.
pub(super) async fn take_up(state: &mut RunState<'_>, applied: &[Applied]) -> Result<(), Stop> {
    let (mut asked_for, mut tried) = (Vec::new(), Vec::new());
    for object in applied.iter().flat_map(|applied| &applied.subjects) {
        match kinds::runs_pods(&object.kind) {
            RunsPods::OnSchedule if state.options.triggers_cronjobs => {
                state.has_triggered = true;
                let job =
                    state.collector.require("apply", CronJobHandle::new(object.clone()).trigger()).await?;
                asked_for.push(job.subject);
            }
            RunsPods::OnSchedule if state.options.is_simulated() => tried.push(object.clone()),
            RunsPods::OnSchedule => {
                state.skip(&object.label(), "--trigger-cronjobs runs it once");
                state.cronjobs.push(object.clone());
            }
            RunsPods::Perhaps => {
                state.skip(
                    &object.label(),
                    "its kind has no goal that kindtest knows, and no --expect has matched it",
                );
            }
            RunsPods::TowardsGoal | RunsPods::No => {}
        }
    }
    let outcomes = futures::future::join_all(tried.iter().map(|cronjob| try_out(state, cronjob))).await;
    state.await_goals(asked_for).await.and(outcomes.into_iter().collect())
}

async fn try_out(state: &RunState<'_>, cronjob: &Arc<Subject>) -> Result<(), Stop> {
    let label = cronjob.label();
    let began = state.goals.begin_with(&label);
    match async { CronJobHandle::new(cronjob.clone()).trigger().await?.completed().await }.await {
        Ok(()) => state.collector.verdict(&label, began, Ok("has run once".to_owned())),
        Err(error) => state.collector.broken(&label, began, failure(error, &format!("{label} cannot run"))),
    }
}

/// Fails those that were left to their schedules, if a Job of theirs has failed meanwhile or none could start.
pub(super) async fn judge_the_rest(state: &RunState<'_>) -> Result<(), Stop> {
    let mut outcome = Ok(());
    for cronjob in &state.cronjobs {
        let (label, began) = (cronjob.label(), Instant::now());
        let fault = cronjob.wait(async |cronjob, terms| fault(&cronjob, &terms).await);
        if let Some(error) = state.collector.require(&label, fault).await? {
            outcome = outcome.and(state.collector.broken(&label, began, error));
        }
    }
    outcome
}

async fn fault(cronjob: &Arc<Subject>, terms: &Terms) -> Result<Option<Error>> {
    let recorder = &cronjob.source(&terms.context).await?.recorder;
    let failed_job = |timeline: &Timeline, record: &Record| {
        let job = cronjob::scheduled_jobs(timeline, record).find(|job| job.reached(Stage::Failed));
        job.map(|job| JobHandle::new(Subject::recorded(&cronjob.scope, recorder, job)))
    };
    let label = cronjob.label();
    if let Some(job) =
        Waiter::new(cronjob, terms, Goal::present("to be read").of_pods()).read(failed_job).await?
    {
        return Ok(job
            .completed()
            .on(terms)
            .await
            .err()
            .map(|error| failure(error, &format!("a Job of {label} has failed"))));
    }
    Ok(why_it_cannot_start(cronjob, terms).await?.map(|why| {
        Error::new(ErrorKind::Stuck, format!("the pods of {label} could never start: {why}"))
            .advise("supply that, or mend the pod template")
    }))
}

async fn why_it_cannot_start(cronjob: &Subject, terms: &Terms) -> Result<Option<String>> {
    let (api, namespace) = (cronjob.scope.api.under(&terms.context), &cronjob.scope.namespace);
    let mut pod = waiter::latest(cronjob, terms).await?["spec"]["jobTemplate"]["spec"]["template"].take();
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "kindtest-"}}),
    );
    if let Some(why) = simulation::impossible(&pod) {
        return Ok(Some(why));
    }
    // The kubelet does without these.
    pod["spec"].as_object_mut().map(|spec| spec.remove("imagePullSecrets"));
    for need @ Need { kind, name, key } in &simulation::needs(&pod) {
        if matches!(*kind, "Secret" | "ConfigMap" | "PersistentVolumeClaim") {
            let label = Kind::new("v1", kind).label(name);
            match api.get(&Collection::of(kind, namespace), name).await {
                Ok(None) => return Ok(Some(format!("there is no {label}"))),
                Ok(Some(object)) if !need.is_met_by(&object) => {
                    return Ok(Some(format!("{label} has no key {}", key.as_deref().unwrap_or_default())));
                }
                _ => {}
            }
        }
    }
    // Admission knows of accounts, classes and policies. A quota may have room by then.
    let refused = api.json::<serde_json::Value>(&Collection::of("Pod", namespace).dry_run(&pod)).await.err();
    let is_lasting = |status: &&crate::base::error::Status| {
        !refusal::lacks_rights(status.code, &status.message) && !status.message.contains("exceeded quota")
    };
    Ok(refused.as_ref().and_then(Error::status).filter(is_lasting).map(|status| status.message.clone()))
}

fn failure(error: Error, headline: &str) -> Error {
    let kind = error.kind();
    error.because(kind, headline)
}
