//! The Indexed Jobs of `job.go`.

use kindtest::Result;
use kindtest::prelude::*;
use serde_json::Value;

use crate::jobs::{DRAINED, exits, job, on_exit};

scenarios! {
    simulated, sim:
    an_ignored_exit_code_costs_no_retry,
    an_ignored_eviction_costs_no_retry,
    each_pod_has_its_index_as_annotation_and_hostname,
    each_pod_has_its_index_as_a_label,
    a_success_policy_is_met_by_all_indexes,
    a_success_policy_is_met_by_an_index,
    a_success_policy_is_met_by_a_count,
    every_index_runs_though_some_fail,
    too_many_failed_indexes_stop_the_rest,
    a_pod_knows_how_often_its_index_has_failed,
    an_exit_code_fails_its_index_without_a_retry,
}

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn retries_per_index(retries: u32) -> Value {
    json!({"backoffLimit": null, "backoffLimitPerIndex": retries})
}

fn fail_odd_indexes(sim: &TestNamespace, count: u32) {
    sim.script([], exits(0));
    for index in (1..count).step_by(2) {
        sim.script([], exits(1).for_index(index));
    }
}

async fn has_met_its_success_policy(job: &JobHandle) -> Result {
    for condition in ["SuccessCriteriaMet", "Complete"] {
        assert_eq!(job.condition(condition).await?.reason(), "SuccessPolicy");
    }
    job.matches(DRAINED).await
}

pub async fn an_ignored_exit_code_costs_no_retry(sim: &TestNamespace) -> Result {
    sim.script([], exits(0));
    sim.script([], exits(42).for_attempt(1));
    let job =
        sim.jobs().create_and_complete(job().indexed(3).backoff_limit(2).spec(on_exit(42, "Ignore"))).await?;
    job.lifecycle().await?.expect_exit_codes([42, 0].repeat(3)).map(drop)
}

pub async fn an_ignored_eviction_costs_no_retry(sim: &TestNamespace) -> Result {
    sim.script([], exits(0).for_attempt(2));
    let rules = json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    let job = job().indexed(3).backoff_limit(2).spec(json!({"podFailurePolicy": {"rules": rules}}));
    let job = sim.jobs().create_and_run(job).await?;
    for pod in job.pods().count(3).await? {
        pod.evict().await?;
    }
    job.completed().await?;
    job.matches("status: {failed: null}").await
}

pub async fn each_pod_has_its_index_as_annotation_and_hostname(sim: &TestNamespace) -> Result {
    sim.script([], exits(0));
    let job = sim.jobs().create_and_complete(job().indexed(4).parallelism(2)).await?;
    for index in ["0", "1", "2", "3"] {
        let expected = json!({"metadata": {"annotations": {INDEX: index}}, "spec": {"hostname": format!("job-{index}")}});
        job.pods().labelled([(INDEX, index)]).matches(expected).await?;
    }
    Ok(())
}

pub async fn each_pod_has_its_index_as_a_label(sim: &TestNamespace) -> Result {
    sim.script([], exits(0));
    let job = sim.jobs().create_and_complete(job().indexed(4).parallelism(2)).await?;
    for index in ["0", "1", "2", "3"] {
        job.pods().labelled([(INDEX, index)]).count(1).await?;
    }
    job.pods().count(4).await.map(drop)
}

pub async fn a_success_policy_is_met_by_all_indexes(sim: &TestNamespace) -> Result {
    sim.script([], exits(0));
    let job = sim
        .jobs()
        .create(job().indexed(2).spec(json!({"successPolicy": {"rules": [{"succeededCount": 2}]}})))
        .await?;
    has_met_its_success_policy(&job).await?;
    job.matches("status: {succeeded: 2, failed: null}").await
}

/// The other indexes run on, so that none can succeed before the Job controller has looked.
async fn one_index_is_enough(sim: &TestNamespace, rule: Value) -> Result {
    sim.script([], exits(0).for_index(0));
    sim.script([], exits(1).for_index(1));
    let job = sim
        .jobs()
        .create(job().indexed(5).parallelism(2).spec(json!({"successPolicy": {"rules": [rule]}})))
        .await?;
    has_met_its_success_policy(&job).await?;
    job.matches("status: {succeeded: 1, completedIndexes: '0'}").await
}

pub async fn a_success_policy_is_met_by_an_index(sim: &TestNamespace) -> Result {
    one_index_is_enough(sim, json!({"succeededIndexes": "0"})).await
}

pub async fn a_success_policy_is_met_by_a_count(sim: &TestNamespace) -> Result {
    one_index_is_enough(sim, json!({"succeededCount": 1})).await
}

pub async fn every_index_runs_though_some_fail(sim: &TestNamespace) -> Result {
    fail_odd_indexes(sim, 4);
    let job = sim.jobs().create(job().indexed(4).parallelism(2).spec(retries_per_index(1))).await?;
    job.condition("Failed").await?;
    job.matches("status: {failedIndexes: '1,3', completedIndexes: '0,2', failed: 4, succeeded: 2}").await
}

pub async fn too_many_failed_indexes_stop_the_rest(sim: &TestNamespace) -> Result {
    sim.script([], exits(1));
    let job = job().indexed(4).parallelism(1).spec(retries_per_index(0)).spec(json!({"maxFailedIndexes": 0}));
    let job = sim.jobs().create(job).await?;
    job.condition("Failed").await?;
    job.matches("status: {failedIndexes: '0', failed: 1}").await
}

pub async fn a_pod_knows_how_often_its_index_has_failed(sim: &TestNamespace) -> Result {
    sim.script([], exits(1));
    let job = sim.jobs().create(job().indexed(2).spec(retries_per_index(1))).await?;
    job.condition("Failed").await?;
    for index in ["0", "1"] {
        for (pod, failures) in job.pods().labelled([(INDEX, index)]).count(2).await?.iter().zip(["0", "1"]) {
            pod.matches(json!({"metadata": {"annotations": {"batch.kubernetes.io/job-index-failure-count": failures}}})).await?;
        }
    }
    job.matches("status: {failedIndexes: '0,1', completedIndexes: null, failed: 4, succeeded: null}").await
}

pub async fn an_exit_code_fails_its_index_without_a_retry(sim: &TestNamespace) -> Result {
    fail_odd_indexes(sim, 2);
    let job =
        sim.jobs().create(job().indexed(2).spec(retries_per_index(1)).spec(on_exit(1, "FailIndex"))).await?;
    job.condition("Failed").await?;
    job.matches("status: {failedIndexes: '1', completedIndexes: '0', failed: 1, succeeded: 1}").await
}
