//! Scripts, commands, and what a simulated pod cannot do.

use k8s_openapi::api::core::v1::Pod;
use kindtest::prelude::*;
use rstest::rstest;
use support::{assert_says, case};

use crate::servers;

fn is_unready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "False")
}

#[rstest]
#[tokio::test]
async fn a_pod_obeys_commands(sim: TestNamespace) -> kindtest::Result {
    let web = sim.statefulsets().create(servers("StatefulSet", 1)).await?;
    let pod = web.pod(0);
    pod.set_ready(false).await?;
    assert!(is_unready(&pod.object().await?));
    pod.set_ready(true).await?;
    pod.play(PodScript::new().print("still here")).await?;
    assert_eq!(pod.logs().await?, "still here\n");
    sim.kill_pod(&pod).await?;
    pod.play(PodScript::new().out_of_memory()).await?;
    pod.ready().await?;
    pod.evict().await?;
    pod.lifecycle().await?.expect_exit_codes([137, 137, 143])?;
    web.ready().await
}

#[rstest]
#[tokio::test]
async fn a_held_pod_starts_once_its_secret_exists(sim: TestNamespace) -> kindtest::Result {
    sim.script([], PodScript::new().exit(0));
    let job = sim.jobs().create(case("missing-secret-volume")).await?;
    job.stuck().patience(Duration::from_secs(1)).await?;
    sim.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "absent"}})).await?;
    job.completed().await
}

#[rstest]
#[tokio::test]
async fn a_readiness_gate_holds_a_pod_until_somebody_opens_it(sim: TestNamespace) -> kindtest::Result {
    let mut set = servers("StatefulSet", 1);
    set["spec"]["template"]["spec"]["readinessGates"] = json!([{"conditionType": "example.com/open"}]);
    let pod = sim.statefulsets().create(set).await?.pod(0);
    pod.started().await?;
    assert_says(&pod.ready().within(Duration::from_secs(1)).await.unwrap_err(), &["example.com/open"]);
    let mut conditions = json!(pod.object().await?.status.unwrap().conditions);
    conditions.as_array_mut().unwrap().push(json!({"type": "example.com/open", "status": "True"}));
    pod.patch_status(json!({"conditions": conditions})).await?;
    pod.ready().await
}

#[rstest]
#[tokio::test]
async fn claims_bind(sim: TestNamespace) -> kindtest::Result {
    let mut set = servers("StatefulSet", 2);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    let web = sim.statefulsets().create(set).await?;
    web.ready().await?;
    assert_eq!(web.claims().await?[1].object().await?.status.unwrap().phase.unwrap(), "Bound");
    Ok(())
}

#[tokio::test]
async fn in_real_time_a_job_waits_before_it_retries() -> kindtest::Result {
    let sim = TestNamespace::builder().simulated_in_real_time().create().await?;
    sim.script([], PodScript::new().exit(1));
    let job = sim.jobs().create(JobBuilder::new("slow").backoff_limit(1)).await?;
    job.failed().await?;
    let mut created = Vec::new();
    for pod in job.pods().count(2).await? {
        created.push(pod.object().await?.metadata.creation_timestamp.unwrap().0);
    }
    assert!(created[1].duration_since(created[0]).as_secs() >= 9, "{created:?}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_needs_a_real_pod_is_refused_with_the_reason(sim: TestNamespace) -> kindtest::Result {
    let pod = sim.pods().create(PodBuilder::new("simulated")).await?;

    let refusals = [
        (pod.exec(["true"]).await.unwrap_err(), "has no process"),
        (pod.port_forward(80).await.unwrap_err(), "has no process"),
        (sim.services().named("web").get("/").await.unwrap_err(), "listens on no port"),
        (pod.set_ready(false).await.unwrap_err(), "has no readiness probe"),
        (pod.play(PodScript::new().for_container("other")).await.unwrap_err(), "has no container other"),
        (pod.play(PodScript::new().for_index(1).exit(1)).await.unwrap_err(), "give this script to `script`"),
    ];
    for (error, why) in refusals {
        assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
        assert_says(&error, &[why, "simulated: no container ran"]);
    }
    pod.exit(0).await?;
    assert_eq!(pod.exit(1).await.unwrap_err().kind(), ErrorKind::Completed);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_real_namespace_takes_no_commands(ns: TestNamespace) {
    assert_says(&ns.pods().named("real").exit(0).await.unwrap_err(), &["is not simulated"]);
    assert_says(&ns.add_nodes(SimulatedNodes::new(1)).await.unwrap_err(), &["is not simulated"]);
}

#[tokio::test]
async fn a_script_that_fits_no_pod_fails_the_test() -> kindtest::Result {
    let sim = TestNamespace::builder().simulated().report(When::Never).create().await?;
    sim.script([("app", "wbe")], PodScript::new().exit(1));
    sim.deployments().create(servers("Deployment", 1)).await?.ready().await?;
    assert_says(&sim.close().await.unwrap_err(), &["the script for app=wbe has fitted no container"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_event_that_is_left_out_still_counts(sim: TestNamespace) -> kindtest::Result {
    sim.jobs().create_and_run(JobBuilder::new("fifty").parallelism(50)).await?;
    let late = sim.jobs().create_and_run(JobBuilder::new("late")).await?;
    assert_eq!(late.lifecycle().await?.expect_no_event("Started").unwrap_err().kind(), ErrorKind::Mismatch);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_container_that_recovered_is_not_a_crash_loop(sim: TestNamespace) -> kindtest::Result {
    sim.script([], PodScript::new().for_container("flaky").exit(0));
    sim.script([], PodScript::new().for_container("flaky").for_attempt(1).exit(1));
    sim.script([], PodScript::new().for_container("slow").run_for(Duration::from_secs(6)).exit(0));
    let containers = ["flaky", "slow"].map(|name| json!({"name": name, "image": "app"}));
    let pod =
        PodBuilder::new("pod").pod_spec(json!({"restartPolicy": "OnFailure", "containers": containers}));
    sim.pods().create(pod).await?.succeeded().patience(Duration::from_secs(4)).await
}
