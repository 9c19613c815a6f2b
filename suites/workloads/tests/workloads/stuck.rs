//! Workloads that Kubernetes would let wait for ever.

use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;
use support::{FOREVER, assert_says, case};

const BRIEF: Duration = Duration::from_secs(1);

fn job(pod: Value) -> Manifest {
    JobBuilder::new("job").command(["true"]).pod_spec(pod).into()
}

fn init(image: &str, more: &Value) -> Value {
    let mut container = json!({"name": "before", "image": image});
    container.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"initContainers": [container]})
}

#[rstest]
#[case::never_pulled(job(init("absent:1", &json!({"imagePullPolicy": "Never"}))), "ErrImageNeverPull")]
#[case::in_a_sidecar(job(init("BAD::", &json!({"restartPolicy": "Always"}))), "InvalidImageName")]
#[tokio::test]
async fn a_cause_that_cannot_heal_needs_no_patience(
    ns: TestNamespace,
    #[case] job: Manifest,
    #[case] reason: &str,
) {
    let error = ns.jobs().create_and_complete(job).patient().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stuck);
    assert_says(&error, &[reason]);
}

#[rstest]
#[case::no_node_could_fit(JobBuilder::new("job").container(json!({"resources": {"requests": {"cpu": "9000"}}})).into(), "Unschedulable")]
#[case::crashing_sidecar(job(init("busybox:1.37", &json!({"restartPolicy": "Always", "command": ["false"], "startupProbe": {"exec": {"command": ["false"]}}}))), "CrashLoopBackOff")]
#[tokio::test]
async fn a_test_can_wait_for_stuck(
    ns: TestNamespace,
    #[case] job: Manifest,
    #[case] reason: &str,
) -> kindtest::Result {
    let job = ns.jobs().with_patience(Some(BRIEF)).create(job).await?;
    assert_eq!(job.stuck().await?.reason(), reason);
    assert_eq!(job.completed().await.unwrap_err().kind(), ErrorKind::Stuck);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_pod_that_may_not_preempt_and_can_never_fit_is_stuck(ns: TestNamespace) -> kindtest::Result {
    ns.apply(json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": ns.name()},
        "value": 0, "preemptionPolicy": "Never",
    }))
    .await?;
    let job = JobBuilder::new("job").container(json!({"resources": {"requests": {"cpu": "9000"}}}));
    let job = ns.jobs().create(job.pod_spec(json!({"priorityClassName": ns.name()}))).await?;
    job.pods().count(1).await?;
    assert_says(&job.completed().patience(BRIEF).await.unwrap_err(), &["is stuck", "preemptionPolicy=Never"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn waiting_for_a_stuck_job_to_fail_points_to_stuck(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create(case("image-invalid-name")).await?;
    assert_says(&job.failed().await.unwrap_err(), &["is stuck", "await `stuck()`"]);
    assert_says(&job.pods().failed().await.unwrap_err(), &["are stuck", "await `stuck()`"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn waiting_for_stuck_ends_when_it_completes(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create(case("succeeds")).await?;
    assert_eq!(job.stuck().await.unwrap_err().kind(), ErrorKind::Completed);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_is_supplied_late_heals_it_even_before_kubernetes_notices(
    ns: TestNamespace,
) -> kindtest::Result {
    let job = ns.jobs().create(case("missing-secret-volume")).await?;
    assert_eq!(job.stuck().patience(Duration::from_secs(4)).await?.reason(), "FailedMount");
    assert_eq!(job.completed().patient().within(BRIEF).await.unwrap_err().kind(), ErrorKind::TimedOut);
    ns.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "absent"}})).await?;
    job.completed().patience(Duration::from_millis(1)).await
}

#[rstest]
#[tokio::test]
async fn waiting_for_room_is_not_stuck(ns: TestNamespace) -> kindtest::Result {
    // A host port is room that no other test needs.
    let port = json!({"ports": [{"containerPort": 80, "hostPort": 38471}]});
    let occupant =
        ns.pods().create(PodBuilder::new("occupant").shell(FOREVER).container(port.clone())).await?;
    occupant.started().await?;
    let job = ns.jobs().create(JobBuilder::new("job").command(["true"]).container(port)).await?;
    job.pods().until(|pod| pod.status.as_ref().is_some_and(|status| status.conditions.is_some())).await?;
    assert_says(
        &job.completed().patience(Duration::ZERO).within(BRIEF).await.unwrap_err(),
        &["waiting for a node"],
    );
    occupant.delete().await?;
    job.completed().await
}

#[rstest]
#[tokio::test]
async fn a_request_that_would_fit_an_empty_node_is_not_stuck(ns: TestNamespace) -> kindtest::Result {
    let nodes = kube::Api::<k8s_openapi::api::core::v1::Node>::all(ns.client())
        .list(&kube::api::ListParams::default())
        .await?;
    let all = nodes.items[0].status.clone().unwrap().allocatable.unwrap().remove("cpu");
    let pod = ns
        .pods()
        .create(PodBuilder::new("big").container(json!({"resources": {"requests": {"cpu": all}}})))
        .await?;
    pod.condition(Condition::is_false("PodScheduled")).await?;
    assert_eq!(
        pod.started().patience(Duration::ZERO).within(BRIEF).await.unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_quota_that_only_slows_a_job_is_not_stuck(ns: TestNamespace) -> kindtest::Result {
    ns.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}})).await?;
    let job = ns
        .jobs()
        .create_and_complete(JobBuilder::new("job").command(["true"]).completions(2).parallelism(2))
        .await?;
    assert!(job.lifecycle().await?.expect_most_alive(1)?.expect_no_event("FailedCreate").is_err());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_crash_loop_without_a_probe_is_never_ready(ns: TestNamespace) -> kindtest::Result {
    let mut set = case("statefulset-crashloop").objects()?.remove(0);
    set.data["spec"]["replicas"] = json!(1);
    set.data["spec"]["template"]["spec"]["containers"][0] =
        json!({"name": "main", "image": "busybox:1.37", "command": ["sh", "-c", "sleep 0.3; exit 3"]});
    let set = ns.statefulsets().create(set).await?;
    assert_says(
        &set.ready().patience(BRIEF).await.unwrap_err(),
        &["is stuck", "CrashLoopBackOff", "exit code 3"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_stuck_job_with_a_deadline_still_fails(ns: TestNamespace) -> kindtest::Result {
    let job = JobBuilder::new("job").image("BAD::").spec(json!({"activeDeadlineSeconds": 600}));
    let job = ns.jobs().create(job).await?;
    job.stuck().await?;
    let (failure, ()) =
        tokio::try_join!(job.failed(), job.patch(json!({"spec": {"activeDeadlineSeconds": 3}})))?;
    assert_says(&failure, &["DeadlineExceeded", "no container was seen to start"]);
    Ok(())
}
