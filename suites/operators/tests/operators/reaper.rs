use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use kindtest::patterns::Reaper;
use kindtest::prelude::*;
use kube::ResourceExt;
use kube::api::ListParams;
use operators::Errand;
use rstest::rstest;
use support::proxy::{Fault, Proxy};
use support::raw;

use crate::{controlled_by, errand};

fn reaper(client: kube::Client, namespace: &str, all_pods: bool) -> impl Future<Output = ()> + use<> {
    let reaper = Reaper::<Errand>::new(client, namespace);
    if all_pods { reaper.delete_all_pods() } else { reaper }.run(&Context::new())
}

fn spawn_reaper(ns: &TestNamespace, all_pods: bool) {
    let namespace = ns.name().to_owned();
    ns.spawn(move |client| reaper(client, &namespace, all_pods));
}

/// A completed Job of an errand, and its two pods, oldest first.
async fn finished_job(ns: &TestNamespace, label: &str) -> kindtest::Result<(JobHandle, Vec<PodHandle>)> {
    let job = JobBuilder::new("job").command(["true"]).completions(2).label("delete", label);
    let job = ns
        .jobs()
        .create_and_complete(controlled_by(&errand(ns, "errand").await?.object().await?, job))
        .await?;
    let pods = job.pods().count(2).await?;
    Ok((job, pods))
}

async fn assert_reaped(ns: &TestNamespace, job: &JobHandle, kept: &[PodHandle]) -> kindtest::Result {
    job.gone().await?;
    assert!(raw::<Errand>(ns).get("errand").await?.status.unwrap().completed);
    let events = raw::<Event>(ns).list(&ListParams::default().fields("involvedObject.kind=Errand")).await?;
    assert_eq!(
        events.iter().map(|event| event.reason.as_deref().unwrap()).collect::<Vec<_>>(),
        ["JobCompleted", "JobDeleted"]
    );
    let mut left = raw::<Pod>(ns).list(&ListParams::default()).await?.items;
    left.sort_by_key(ResourceExt::creation_timestamp);
    assert!(
        left.iter().all(|pod| pod.owner_references().is_empty() && pod.metadata.deletion_timestamp.is_none())
    );
    assert_eq!(
        left.iter().map(ResourceExt::name_any).collect::<Vec<_>>(),
        kept.iter().map(PodHandle::name).collect::<Vec<_>>()
    );
    Ok(())
}

#[rstest]
#[case::pods_stay_orphaned("no", true, 2)]
#[case::the_newest_goes("pod", false, 1)]
#[case::or_all_by_option("pod", true, 0)]
#[tokio::test]
async fn a_completed_job_is_reaped(
    ns: TestNamespace,
    #[case] label: &str,
    #[case] all_pods: bool,
    #[case] kept: usize,
) -> kindtest::Result {
    let (job, pods) = finished_job(&ns, label).await?;
    spawn_reaper(&ns, all_pods);
    assert_reaped(&ns, &job, &pods[..kept]).await
}

#[rstest]
#[tokio::test]
async fn failed_jobs_and_other_owners_jobs_stay(ns: TestNamespace) -> kindtest::Result {
    spawn_reaper(&ns, false);
    let parent = errand(&ns, "errand").await?;
    let stranger = ns
        .objects::<ConfigMap>()
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "errand"}}))
        .await?;
    let stranger = stranger.object().await?;
    let job = |name: &str, command: &str| JobBuilder::new(name).command([command]);
    let failed = ns.jobs().create(controlled_by(&parent.object().await?, job("failed", "false"))).await?;
    let strangers = ns.jobs().create(controlled_by(&stranger, job("strangers", "true"))).await?;
    tokio::try_join!(failed.failed(), strangers.completed())?;
    let quiet = Duration::from_secs(2);
    let stays = |job: &JobHandle| job.stays(|job| job.metadata.deletion_timestamp.is_none(), quiet);
    tokio::try_join!(stays(&failed), stays(&strangers), parent.stays(|errand| errand.status.is_none(), quiet))
        .map(drop)
}

#[rstest]
#[tokio::test]
async fn a_job_whose_parent_is_missing_stays(ns: TestNamespace) -> kindtest::Result {
    // The garbage collector would soon take such a Job itself, so only the reaper is told that.
    let (job, _) = finished_job(&ns, "pod").await?;
    let proxy = Proxy::to(ns.cluster());
    proxy.harm(&["GET", "/errands/errand"], usize::MAX, Fault::Status(404));
    let (client, namespace) = (proxy.client(), ns.name().to_owned());
    ns.spawn(move |_| reaper(client, &namespace, false));
    proxy.sees(&["GET", "/errands/errand"], 1).await;
    job.stays(|job| job.metadata.deletion_timestamp.is_none(), Duration::from_secs(1)).await?;
    assert!(proxy.requests().iter().all(|request| request.starts_with("GET")));
    Ok(())
}

#[rstest]
#[tokio::test]
async fn stopped_after_any_step_it_reaches_the_same_end(
    ns: TestNamespace,
    #[values(1, 2, 3, 4, 5)] steps: usize,
) -> kindtest::Result {
    let (job, pods) = finished_job(&ns, "pod").await?;
    let (proxy, (reached, mut has_reached), mut writes) =
        (Proxy::to(ns.cluster()), tokio::sync::mpsc::unbounded_channel(), 0);
    proxy.inject(move |request| {
        writes += usize::from(!request.starts_with("GET"));
        (writes > steps).then(|| reached.send(())).map(|_| Fault::Hang)
    });
    let (client, namespace) = (proxy.client(), ns.name().to_owned());
    let first = ns.spawn(move |_| reaper(client, &namespace, false));
    ns.context().with_timeout(Duration::from_mins(1)).run("that step", has_reached.recv()).await?;
    first.stop().await;
    spawn_reaper(&ns, false);
    assert_reaped(&ns, &job, &pods[..1]).await
}

#[tokio::test]
async fn it_survives_a_fault_at_each_of_its_writes() -> kindtest::Result {
    let body = async |ns: &TestNamespace| {
        let job = controlled_by(
            &errand(ns, "errand").await?.object().await?,
            JobBuilder::new("job").command(["true"]).label("delete", "pod"),
        );
        let job = ns.jobs().create_and_complete(job).await?;
        let namespace = ns.name().to_owned();
        ns.operator("reaper").start(move |client| reaper(client, &namespace, false)).await?;
        assert_reaped(ns, &job, &[]).await
    };
    assert_eq!(
        kindtest::CrashTest::new().without(kindtest::CrashCheck::Settling).at_once(6).run(body).await?,
        6 * 4
    );
    Ok(())
}
