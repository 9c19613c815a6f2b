//! What Kubernetes promises of Jobs, and that kindtest sees it.

use k8s_openapi::api::batch::v1::Job;
use kindtest::IndexResult::{Failed, Succeeded, Unfinished};
use kindtest::prelude::*;
use rstest::rstest;
use support::{FOREVER, assert_says, case, pod_names};

fn job(script: &str) -> JobBuilder {
    JobBuilder::new("job").shell(script)
}

/// For a simulated namespace, where its command does not matter.
fn simulated() -> JobBuilder {
    JobBuilder::new("job")
}

fn exits(code: u8) -> PodScript {
    PodScript::new().exit(code)
}

fn on_exit_42(action: &str) -> serde_json::Value {
    json!({"podFailurePolicy": {"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [42]}}]}})
}

#[rstest]
#[tokio::test]
async fn a_failed_pod_does_not_fail_a_job_with_retries_left(sim: TestNamespace) -> kindtest::Result {
    sim.script([], PodScript::new().for_attempt(1).print("first attempt").exit(1));
    sim.script([], PodScript::new().print("second attempt").exit(0));
    let job = sim.jobs().create_and_complete(simulated().backoff_limit(2)).await?;
    assert_eq!(job.logs().await?, "first attempt\nsecond attempt\n");
    job.lifecycle()
        .await?
        .expect_attempts(2)?
        .expect_exit_codes([1, 0])?
        .expect_most_alive(1)?
        .expect_never(Stage::Failed)?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn completion_is_the_condition_not_the_parallelism(sim: TestNamespace) -> kindtest::Result {
    sim.script([], exits(0));
    let job = sim.jobs().create_and_complete(case("more-completions-than-parallelism")).await?;
    assert_eq!(job.object().await?.status.unwrap().succeeded, Some(4));
    job.lifecycle()
        .await?
        .expect_attempts(4)?
        .expect_most_alive(2)?
        .expect_no_pod(Stage::Failed)?
        .expect_no_event("FailedCreate")?;
    Ok(())
}

#[rstest]
#[case::parallelism_unset(job(FOREVER), 1)]
#[case::above_the_completions(job(FOREVER).parallelism(5).completions(2), 2)]
#[tokio::test]
async fn running_means_as_many_pods_as_it_wants(
    ns: TestNamespace,
    #[case] job: JobBuilder,
    #[case] pods: usize,
) -> kindtest::Result {
    let job = ns.jobs().create_and_run(job).await?;
    assert_eq!(pod_names(ns.cluster(), ns.name()).await.len(), pods);
    for pod in job.pods().list().await? {
        assert_eq!(pod.object().await?.status.unwrap().phase.unwrap(), "Running");
    }
    Ok(())
}

#[rstest]
#[case::completed(0, ErrorKind::Completed)]
#[case::failed(1, ErrorKind::Failed)]
#[tokio::test]
async fn running_errs_once_the_job_has_ended(
    sim: TestNamespace,
    #[case] code: u8,
    #[case] kind: ErrorKind,
) -> kindtest::Result {
    sim.script([], exits(code));
    let job = sim.jobs().create(simulated()).await?;
    assert_eq!(job.completed().await.is_ok(), job.failed().await.is_err());
    assert_eq!(job.running().await.unwrap_err().kind(), kind);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_typed_job_is_created_once(sim: TestNamespace) -> kindtest::Result {
    sim.script([], exits(0));
    let typed: Job = case("succeeds").objects()?.remove(0).try_parse().unwrap();
    sim.jobs().create_and_complete(typed.clone()).await?;
    assert_says(&sim.jobs().create(typed).await.unwrap_err(), &["already exists"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_job_keeps_its_verdict_and_log_after_its_ttl(ns: TestNamespace) -> kindtest::Result {
    ns.jobs().create(case("ttl-zero-fails")).await?.gone().await?;
    let job = ns.jobs().named("ttl-zero-fails");
    assert_eq!(job.failed().await?.exit_codes(), [3]);
    assert_eq!(job.logs().await?, "something broke\n");
    job.lifecycle().await?.expect_stages([Stage::Created, Stage::Started, Stage::Failed, Stage::Deleted])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn fail_job_ends_it_despite_retries(sim: TestNamespace) -> kindtest::Result {
    sim.script([], exits(42));
    let job = sim.jobs().create(simulated().backoff_limit(6).spec(on_exit_42("FailJob"))).await?;
    assert_eq!(job.failed().await?.reason(), "PodFailurePolicy");
    assert_says(
        &job.condition(Condition::is_true("Failed").with_reason("PodFailurePolicy")).await?.message(),
        &["42"],
    );
    job.lifecycle().await?.expect_attempts(1)?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn fail_index_ends_one_index_without_retrying_it(sim: TestNamespace) -> kindtest::Result {
    sim.script([], exits(42));
    sim.script([], exits(0).for_index(1));
    let policy = simulated().indexed(2).spec(on_exit_42("FailIndex"));
    let job =
        sim.jobs().create(policy.spec(json!({"backoffLimit": null, "backoffLimitPerIndex": 3}))).await?;
    assert_eq!(job.failed().await?.reason(), "FailedIndexes");
    assert_eq!(job.index_results().await?, [Failed, Succeeded]);
    job.lifecycle().await?.expect_exit_codes([42, 0])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_ignored_eviction_costs_no_retry(sim: TestNamespace) -> kindtest::Result {
    let rules = json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    let job = simulated().spec(json!({"podFailurePolicy": {"rules": rules}}));
    let job = sim.jobs().create_and_run(job).await?;
    job.pods().first().await?.evict().await?;
    job.pods().first().await?.exit(0).await?;
    job.completed().await?;
    assert_eq!(job.object().await?.status.unwrap().failed, None);
    assert!(job.lifecycle().await?.expect_attempts(2)?.expect_no_pod(Stage::Evicted).is_err());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn each_index_has_its_own_hostname(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create_and_complete(job("hostname").indexed(3)).await?;
    for index in 0..3 {
        assert_eq!(job.index_logs(index).await?, format!("job-{index}\n"));
    }
    assert_eq!(job.index_logs(3).await.unwrap_err().kind(), ErrorKind::NeverSeen);
    Ok(())
}

#[rstest]
#[case::all_indexes(exits(0), json!({"succeededCount": 2}), [Succeeded, Succeeded])]
#[case::a_named_index(exits(0).for_index(1), json!({"succeededIndexes": "1"}), [Unfinished, Succeeded])]
#[case::a_count(exits(0).for_index(0), json!({"succeededCount": 1}), [Succeeded, Unfinished])]
#[tokio::test]
async fn a_success_policy_completes_it(
    sim: TestNamespace,
    #[case] script: PodScript,
    #[case] rule: serde_json::Value,
    #[case] results: [IndexResult; 2],
) -> kindtest::Result {
    sim.script([], script);
    let job = sim
        .jobs()
        .create_and_complete(simulated().indexed(2).spec(json!({"successPolicy": {"rules": [rule]}})))
        .await?;
    assert_eq!(job.condition("SuccessCriteriaMet").await?.reason(), "SuccessPolicy");
    assert_eq!(job.index_results().await?, results);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn each_index_has_its_own_retries(sim: TestNamespace) -> kindtest::Result {
    sim.script([], exits(0));
    sim.script([], exits(1).for_index(1));
    let retries = json!({"backoffLimit": null, "backoffLimitPerIndex": 1});
    let job = sim.jobs().create(simulated().indexed(2).spec(retries)).await?;
    assert_says(&job.completed().await.unwrap_err(), &["1/2 succeeded", "failed indexes 1"]);
    job.lifecycle().await?.expect_exit_codes([0, 1, 1])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn too_many_failed_indexes_stop_the_rest(sim: TestNamespace) -> kindtest::Result {
    sim.script([], exits(1));
    let limits = json!({"backoffLimit": null, "backoffLimitPerIndex": 0, "maxFailedIndexes": 0});
    let job = sim.jobs().create(simulated().indexed(3).parallelism(1).spec(limits)).await?;
    assert_eq!(job.failed().await?.reason(), "MaxFailedIndexesExceeded");
    assert_eq!(job.index_results().await?, [Failed, Unfinished, Unfinished]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_container_is_restarted_in_place(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create_and_complete(case("on-failure-recovers")).await?;
    let pod = job.pods().count(1).await?.remove(0);
    assert_eq!(pod.attempt_logs("main", 1).await?, "first attempt\n");
    assert_eq!(pod.container_logs("main").await?, "second attempt\n");
    job.lifecycle().await?.expect_attempts(2)?.expect_exit_codes([1, 0])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn deleting_it_ends_its_waits_and_its_pods(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create_and_run(job(FOREVER).parallelism(2)).await?;
    let (waited, deleted) = tokio::join!(job.completed(), job.delete());
    deleted?;
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::Deleted);
    assert_eq!(pod_names(ns.cluster(), ns.name()).await, [""; 0]);
    job.pods().gone().await
}

#[rstest]
#[tokio::test]
async fn a_handle_does_not_follow_a_replacement(sim: TestNamespace) -> kindtest::Result {
    // If it went before the Job controller had seen its pod, its namesake would get none for five minutes.
    let first = sim.jobs().create_and_run(simulated()).await?;
    first.delete().await?;
    sim.script([], exits(0));
    sim.jobs().create(simulated()).await?;
    sim.jobs().named("job").completed().await?;
    assert_says(&first.completed().await.unwrap_err(), &["was replaced"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn it_adopts_an_orphan_and_releases_a_stranger(sim: TestNamespace) -> kindtest::Result {
    let job = sim.jobs().create_and_run(simulated().backoff_limit(6)).await?;
    let pod = job.pods().first().await?;
    pod.patch(json!({"metadata": {"ownerReferences": null}})).await?;
    pod.until(|pod| pod.metadata.owner_references.is_some()).await?;
    pod.patch(json!({"metadata": {"labels": null}})).await?;
    pod.until(|pod| pod.metadata.owner_references.is_none()).await?;
    job.delete().await?;
    assert_eq!(pod_names(sim.cluster(), sim.name()).await, [pod.name()]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn it_is_suspended_and_resumed(sim: TestNamespace) -> kindtest::Result {
    use Stage::{Created, Resumed, Started, Suspended};
    let job = sim.jobs().create(simulated().spec(json!({"suspend": true}))).await?;
    job.suspended().await?;
    job.resume().await?;
    job.condition(Condition::is_false("Suspended").with_reason("JobResumed")).await?;
    job.running().await?;
    job.suspend().await?;
    job.suspended().await?;
    job.lifecycle().await?.expect_stages([Created, Suspended, Resumed, Started, Suspended])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn its_parallelism_is_changed(sim: TestNamespace) -> kindtest::Result {
    let job = sim.jobs().create_and_run(simulated().completions(5)).await?;
    job.set_parallelism(3).await?;
    job.running().await?;
    assert_eq!(job.pods().list().await?.len(), 3);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_missed_deadline_is_known_before_its_pod_stops(ns: TestNamespace) -> kindtest::Result {
    let slow_to_stop = job(FOREVER).pod_spec(json!({"terminationGracePeriodSeconds": 600}));
    let job = ns.jobs().create_and_run(slow_to_stop).await?;
    job.log_line("up").await?;
    job.patch(json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
    assert_says(&job.completed().await.unwrap_err(), &["DeadlineExceeded", "| up"]);
    assert_eq!(pod_names(ns.cluster(), ns.name()).await.len(), 1);
    Ok(())
}
