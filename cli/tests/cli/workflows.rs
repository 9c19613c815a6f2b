use std::path::Path;

use k8s_openapi::api::core::v1::Service;
use kindtest::prelude::*;
use rstest::rstest;
use support::{assert_says, fixture, image, raw};

use crate::{BINARY, exits, kindtest};

/// Runs the real binary in a pod beside workers, and then a launcher that runs `command`.
async fn monitor_in_a_pod(
    ns: &TestNamespace,
    command: &str,
) -> kindtest::Result<(PodHandle, StatefulSetHandle)> {
    let (cluster, tag) = (ns.cluster(), "kindtest-monitor:test");
    let load = async |_| {
        image::build(tag, &[Path::new(BINARY)], &[]);
        cluster.load_image(tag).await.map(|_| image::remove(tag))
    };
    cluster.once(tag, (BINARY, std::fs::metadata(BINARY)?.modified()?), load).await?;
    let workers = ns.statefulsets().create(fixture("web.yaml").var("REPLICAS", 1)).await?;
    let monitor = ns.pods().create(fixture("monitor.yaml").var("IMAGE", tag)).await?;
    tokio::try_join!(workers.ready(), monitor.started())?;
    ns.jobs().create(JobBuilder::new("launcher").command([command])).await?;
    Ok((monitor, workers))
}

#[rstest]
#[tokio::test]
async fn monitor_removes_the_workers_of_a_launcher_that_completes(ns: TestNamespace) -> kindtest::Result {
    let (monitor, workers) = monitor_in_a_pod(&ns, "true").await?;
    monitor.succeeded().await?;
    assert!(workers.pods().list().await?.is_empty() && raw::<Service>(&ns).get_opt("web").await?.is_none());
    workers.gone().await
}

#[rstest]
#[tokio::test]
async fn monitor_reports_a_launcher_that_fails(ns: TestNamespace) -> kindtest::Result {
    let (monitor, workers) = monitor_in_a_pod(&ns, "false").await?;
    assert_eq!(monitor.failed().await?.exit_codes(), [1]);
    assert_says(&monitor.logs().await?, &["job launcher failed", "exit code 1", "statefulset web is kept"]);
    workers.ready().await
}

#[rstest]
#[tokio::test]
async fn monitor_has_no_deadline_and_takes_a_service_on_any_ending(ns: TestNamespace) -> kindtest::Result {
    let service = fixture("web.yaml").objects()?.remove(0);
    ns.jobs()
        .create(Manifest::from(service).and(JobBuilder::new("launcher").shell("sleep 11; exit 1")))
        .await?;
    let mut monitor = kindtest(&[
        "monitor",
        "--job=launcher",
        "--statefulset=gone",
        "--service=web",
        "--remove-on-any-ending",
    ]);
    monitor
        .env("NAMESPACE", ns.name())
        .env("KINDTEST_TIMEOUT", "10s")
        .env("KINDTEST_KUBECONFIG", ns.cluster().kubeconfig().unwrap());
    assert_says(&exits(1, &mut monitor).await, &["job launcher failed"]);
    assert_eq!(raw::<Service>(&ns).get_opt("web").await?, None);
    Ok(())
}

#[tokio::test]
async fn monitor_names_what_is_missing_and_never_creates_a_cluster() {
    let mut monitor = kindtest(&["monitor", "--namespace", "a"]);
    monitor.env_clear().env("JOBNAME", "b");
    assert_says(&exits(2, &mut monitor).await, &["provided:\n  --statefulset <STATEFULSETNAME>\n\n"]);
    assert_says(&exits(3, monitor.env("STATEFULSETNAME", "c")).await, &["no cluster is named"]);
}

#[rstest]
#[tokio::test]
async fn ensure_prints_what_it_did(ns: TestNamespace) {
    let mut ensure = kindtest(&["ensure", "succeeds.yaml", "--namespace", ns.name()]);
    ensure.env("KINDTEST_KUBECONFIG", ns.cluster().kubeconfig().unwrap());
    assert_eq!([exits(0, &mut ensure).await, exits(0, &mut ensure).await], ["created\n", "unchanged\n"]);
    assert_eq!(exits(0, ensure.arg("--force")).await, "replaced\n");
}

#[rstest]
#[tokio::test]
async fn ensure_uses_the_manifests_namespace_or_else_kube_system(
    ns: TestNamespace,
    #[values(true, false)] is_named: bool,
) -> kindtest::Result {
    let mut job = Manifest::from(JobBuilder::new(ns.name()).command(["true"])).objects()?.remove(0);
    job.metadata.namespace = is_named.then(|| ns.name().to_owned());
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, json!(job).to_string())?;
    exits(
        0,
        kindtest(&["ensure", file.path().to_str().unwrap()])
            .env("KINDTEST_KUBECONFIG", ns.cluster().kubeconfig().unwrap()),
    )
    .await;
    JobManager::new(ns.client(), if is_named { ns.name() } else { "kube-system" })
        .named(ns.name())
        .delete()
        .await
}
