//! Real pods through rstest tests. Each checks the cluster through the raw client too.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Namespace;
use kindtest::prelude::*;
use rstest::rstest;
use support::{FOREVER, assert_emptied, assert_says, case, node, pod_names, raw};
use tracing_test::traced_test;

#[rstest]
#[tokio::test]
async fn a_job_completes_and_its_log_is_read(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create_and_complete(case("succeeds")).await?;
    assert_eq!(job.logs().await?, "hello\n");
    job.lifecycle()
        .await?
        .expect_stages([Stage::Created, Stage::Started, Stage::Completed])?
        .expect_exit_codes([0])?;
    assert_eq!(raw::<Job>(&ns).get("succeeds").await?.status, job.object().await?.status);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_failing_job_is_reported_with_exit_code_and_log(ns: TestNamespace) -> kindtest::Result {
    let error = ns.jobs().create_and_complete(case("fails")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert_says(&error, &["BackoffLimitExceeded", "exit code 3", "| something broke", file!()]);
    let conditions = raw::<Job>(&ns).get("fails").await?.status.unwrap().conditions.unwrap();
    assert_eq!(conditions[0].type_, "FailureTarget");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_running_job_is_deleted_with_its_pods_and_no_others(ns: TestNamespace) -> kindtest::Result {
    let stubborn = json!({"terminationGracePeriodSeconds": 600});
    let job = ns
        .jobs()
        .create_and_run(JobBuilder::new("busy").shell(FOREVER).parallelism(2).pod_spec(stubborn))
        .await?;
    let labels = job.pods().first().await?.object().await?.metadata.labels.unwrap();
    let twin = labels
        .iter()
        .fold(PodBuilder::new("bystander").shell(FOREVER), |pod, (key, value)| pod.label(key, value));
    let elsewhere = TestNamespace::create().await?;
    elsewhere.pods().create(twin).await?.started().await?;
    let by_name = PodBuilder::new("bystander")
        .shell(FOREVER)
        .label("job-name", "busy")
        .label("batch.kubernetes.io/job-name", "busy");
    ns.pods().create(by_name).await?.started().await?;

    job.delete_with(Deletion::new().grace_period(Duration::from_secs(1))).await?;
    assert_eq!(raw::<Job>(&ns).get_opt("busy").await?, None);
    for namespace in [ns.name(), elsewhere.name()] {
        assert_eq!(pod_names(ns.cluster(), namespace).await, ["bystander"]);
        assert_eq!(node::containers(ns.cluster(), namespace).len(), 2, "the bystander and its sandbox");
    }
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_wait_is_cancelled(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create(JobBuilder::new("endless").shell(FOREVER)).await?;
    let context = Context::new();
    let (waited, running) = tokio::join!(job.completed().under(&context), async {
        job.running().await.map(|()| context.cancel())
    });
    running?;
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(raw::<Job>(&ns).get("endless").await?.status.unwrap().active, Some(1));
    Ok(())
}

/// Runs a test that has a running pod when it ends with `ending`, and checks that none is left.
async fn leaves_no_pod(ending: fn() -> kindtest::Result) -> std::thread::Result<kindtest::Result> {
    let ns = TestNamespace::builder().report(When::Never).keep(When::Never).create().await.unwrap();
    let (cluster, name) = (ns.cluster().clone(), ns.name().to_owned());
    let test = async move {
        ns.jobs().create_and_run(JobBuilder::new("endless").shell(FOREVER)).await.unwrap();
        assert_eq!(node::containers(ns.cluster(), ns.name()).len(), 2);
        let _dropped_last = ns;
        ending()
    };
    let outcome = AssertUnwindSafe(test).catch_unwind().await;
    assert_emptied(&cluster, &name).await;
    outcome
}

#[rstest]
#[case::passing(|| Ok(()), Some(true))]
#[case::returning_an_error(|| Err(kindtest::Error::other("on purpose")), Some(false))]
#[case::panicking(|| panic!("on purpose"), None)]
fn a_test_leaves_no_pod(
    #[case] ending: fn() -> kindtest::Result,
    #[case] passes: Option<bool>,
    #[values(tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread())]
    mut flavour: tokio::runtime::Builder,
) {
    let outcome = flavour.enable_all().build().unwrap().block_on(leaves_no_pod(ending));
    assert_eq!(outcome.as_ref().ok().map(Result::is_ok), passes);
    assert!(outcome.err().is_none_or(|panic| panic.downcast_ref() == Some(&"on purpose")));
}

#[rstest]
#[tokio::test]
async fn a_namespace_is_named_after_its_test_and_closed_on_request(ns: TestNamespace) -> kindtest::Result {
    let (cluster, name) = (ns.cluster().clone(), ns.name().to_owned());
    assert!(name.starts_with("a-namespace-is-named-after-its-test-"), "{name}");
    let labels = kube::Api::<Namespace>::all(ns.client()).get(&name).await?.metadata.labels.unwrap();
    assert_eq!(labels["app.kubernetes.io/managed-by"], "kindtest");
    let job = ns.jobs().create_and_run(JobBuilder::new("endless").shell(FOREVER)).await?;
    ns.close().await?;
    assert_emptied(&cluster, &name).await;
    assert_eq!(job.logs().await.unwrap_err().kind(), ErrorKind::Closed);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_job_manager_works_on_a_bare_client(ns: TestNamespace) -> kindtest::Result {
    let jobs = JobManager::new(ns.client(), ns.name());
    assert_says(
        &jobs.create_and_complete(case("ttl-zero-fails")).await.unwrap_err(),
        &["exit code 3", "something broke"],
    );
    jobs.create_and_run(JobBuilder::new("endless").shell(FOREVER)).await?;
    jobs.named("endless").delete().await?;
    assert!(pod_names(ns.cluster(), ns.name()).await.iter().all(|pod| !pod.starts_with("endless")));
    Ok(())
}

#[tokio::test]
#[traced_test]
async fn its_work_is_traced() -> kindtest::Result {
    let ns = TestNamespace::create().await?;
    let namespace = format!("namespace{{name=\"{}\"}}", ns.name());
    ns.jobs().create_and_complete(case("succeeds")).await?;
    assert!(ns.jobs().named("absent").gone().await.is_err());
    ns.close().await?;
    logs_assert(|lines| {
        let wanted = [
            [&namespace, "ready"],
            ["created", r#"object="job succeeds""#],
            [r#"wait{subject="job succeeds" goal="to complete"}"#, ": met elapsed="],
            [r#"wait{subject="job absent" goal="to be gone"}"#, "outcome=NeverSeen"],
            [&namespace, "torn down"],
        ];
        let missing = wanted
            .iter()
            .find(|parts| !lines.iter().any(|line| parts.iter().all(|part| line.contains(part))));
        missing.map_or(Ok(()), |parts| Err(format!("no line has {parts:?}")))
    });
    Ok(())
}
