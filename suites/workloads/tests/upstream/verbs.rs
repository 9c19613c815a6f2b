//! The scenarios that are about the REST verbs themselves, and so use a raw client.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use kindtest::Result;
use kindtest::prelude::*;
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use serde_json::{Value, from_value};
use support::raw;

use crate::jobs::{exits, job};
use crate::statefulsets::{started, web};

scenarios! {
    simulated, sim:
    a_jobs_status_is_patched_replaced_and_read,
    a_job_is_patched_replaced_listed_and_deleted_by_label,
    a_sets_scale_is_read_replaced_and_patched,
    a_set_is_patched_listed_and_deleted_by_label,
    a_sets_status_is_read_replaced_and_patched,
}

fn with_condition(kind: &str, since: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": "True", "lastTransitionTime": since}]}})
}

/// A label that no other test's object has, and the selector for it.
fn mark(sim: &TestNamespace) -> (Value, ListParams) {
    (
        json!({"metadata": {"labels": {"test": sim.name()}}}),
        ListParams::default().labels(&format!("test={}", sim.name())),
    )
}

/// The Job controller is left out, since it would write the status too.
pub async fn a_jobs_status_is_patched_replaced_and_read(sim: &TestNamespace) -> Result {
    let job = sim.jobs().create(job().spec(json!({"managedBy": "example.com/queue"}))).await?;
    let (jobs, [first, second]) = (
        raw::<Job>(sim),
        ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"].map(|since| with_condition("Noted", since)),
    );
    let mut patched = jobs.patch_status("job", &PatchParams::default(), &Patch::Merge(&first)).await?;
    assert_eq!(json!(patched.status), first["status"]);
    patched.status = from_value(second["status"].clone())?;
    assert_eq!(
        json!(jobs.replace_status("job", &PostParams::default(), &patched).await?.status),
        second["status"]
    );
    assert_eq!(jobs.get_status("job").await?.metadata.uid, job.object().await?.metadata.uid);
    Ok(())
}

pub async fn a_job_is_patched_replaced_listed_and_deleted_by_label(sim: &TestNamespace) -> Result {
    sim.script([], exits(0));
    let job = sim.jobs().create(job().suspend()).await?;
    job.suspended().await?;
    let (jobs, (label, marked)) = (raw::<Job>(sim), mark(sim));
    let mut patched = jobs.patch("job", &PatchParams::default(), &Patch::Strategic(&label)).await?;
    (patched.spec.as_mut().unwrap().suspend, patched.metadata.resource_version) = (Some(false), None);
    jobs.replace("job", &PostParams::default(), &patched).await?;
    assert_eq!(Api::<Job>::all(sim.client()).list(&marked).await?.items.len(), 1);
    job.completed().await?;
    jobs.delete_collection(&DeleteParams::background(), &marked).await?;
    job.gone().await
}

pub async fn a_sets_scale_is_read_replaced_and_patched(sim: &TestNamespace) -> Result {
    let (web, sets) = (started(sim, web(1)).await?, raw::<StatefulSet>(sim));
    let mut scale = sets.get_scale("web").await?;
    assert_eq!((json!(scale.spec), scale.status.as_ref().unwrap().replicas), (json!({"replicas": 1}), 1));
    (scale.spec.as_mut().unwrap().replicas, scale.metadata.resource_version) = (Some(2), None);
    sets.replace_scale("web", &PostParams::default(), &scale).await?;
    web.matches("spec: {replicas: 2}").await?;
    sets.patch_scale("web", &PatchParams::default(), &Patch::Strategic(json!({"spec": {"replicas": 4}})))
        .await?;
    web.matches("spec: {replicas: 4}").await
}

pub async fn a_set_is_patched_listed_and_deleted_by_label(sim: &TestNamespace) -> Result {
    let (web, (mut patch, marked)) = (started(sim, web(1)).await?, mark(sim));
    patch["spec"] =
        json!({"replicas": 2, "template": {"spec": {"containers": [{"name": "added", "image": "pause"}]}}});
    web.patch(patch).await?;
    web.rolled_out().await?;
    web.pods().matches("spec: {containers: {$exactly: [{name: added}, {name: main}]}}").await?;
    assert_eq!(Api::<StatefulSet>::all(sim.client()).list(&marked).await?.items.len(), 1);
    raw::<StatefulSet>(sim).delete_collection(&DeleteParams::background(), &marked).await?;
    web.gone().await
}

pub async fn a_sets_status_is_read_replaced_and_patched(sim: &TestNamespace) -> Result {
    let (web, sets) = (started(sim, web(1)).await?, raw::<StatefulSet>(sim));
    let [first, second] = ["Replaced", "Patched"].map(|kind| with_condition(kind, "2026-01-01T00:00:00Z"));
    let mut read = sets.get_status("web").await?;
    read.status.as_mut().unwrap().conditions = from_value(first["status"]["conditions"].clone())?;
    read.metadata.resource_version = None;
    let replaced = sets.replace_status("web", &PostParams::default(), &read).await?;
    assert_eq!(json!(replaced.status)["conditions"], first["status"]["conditions"]);
    let patched = sets.patch_status("web", &PatchParams::default(), &Patch::Merge(&second)).await?;
    assert_eq!(json!(patched.status)["conditions"], second["status"]["conditions"]);
    web.ready().await
}
