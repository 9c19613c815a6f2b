use k8s_openapi::api::batch::v1::Job;
use kindtest::patterns::{Measurement, MeasurementPhase as Phase, Measurements};
use kindtest::prelude::*;
use kube::ResourceExt;
use rstest::rstest;
use support::{FOREVER, assert_says, case, raw};

use crate::{controlled_by, errand};

async fn series(ns: &TestNamespace, owner: &str, metric: &str) -> kindtest::Result<Measurements> {
    Measurements::new(ns.client(), ns.name(), &errand(ns, owner).await?.object().await?, metric)
}

fn probe(script: &str) -> JobBuilder {
    JobBuilder::new("template").shell(script)
}

fn idle() -> JobBuilder {
    probe("true").spec(json!({"suspend": true}))
}

#[rstest]
#[case("true", Phase::Successful, "CompletionsReached")]
#[case("false", Phase::Failed, "BackoffLimitExceeded")]
#[tokio::test]
async fn a_stored_one_is_resumed_elsewhere(
    ns: TestNamespace,
    #[case] script: &str,
    #[case] phase: Phase,
    #[case] why: &str,
) -> kindtest::Result {
    let started = series(&ns, "owner", "latency").await?.run(1, probe(script)).await?;
    assert_eq!((started.phase(), started.finished_at()), (Phase::Running, None));
    let stored = serde_json::to_string(&started)?;
    drop(ns.jobs().named(started.job()).completed().await);
    let owner = ns.dynamic("example.com/v1", "Errand").named("owner").object().await?;
    let restored: Measurement = serde_json::from_str(&stored)?;
    assert_eq!(restored, started);
    let ended =
        Measurements::new(ns.cluster().client()?, ns.name(), &owner, "latency")?.resume(&restored).await?;
    assert_eq!(ended.phase(), phase);
    assert!(ended.message().contains(why) && ended.finished_at() >= Some(ended.started_at()), "{ended:?}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn its_job_has_a_controller_merged_metadata_and_a_name_that_fits(
    ns: TestNamespace,
) -> kindtest::Result {
    let series = series(&ns, &"long.".repeat(50)[..249], &"Ünï,code=".repeat(30))
        .await?
        .label("b", "ours")
        .annotation("note", "ours");
    let started = series.run(u32::MAX, idle().indexed(3).label("a", "theirs").label("b", "theirs")).await?;
    let job = raw::<Job>(&ns).get(&series.job_name(u32::MAX)).await?;
    assert_eq!((started.job(), job.owner_references()[0].controller), (job.name_any().as_str(), Some(true)));
    assert_eq!(
        [&job.labels()["a"], &job.labels()["b"], &job.annotations()["note"]],
        ["theirs", "ours", "ours"]
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn running_twice_adopts_only_the_owners_own_job(ns: TestNamespace) -> kindtest::Result {
    let series = series(&ns, "owner", "latency").await?;
    assert_eq!(series.run(1, idle()).await?.started_at(), series.run(1, idle()).await?.started_at());
    let namesake = |number| JobBuilder::new(&series.job_name(number)).spec(json!({"suspend": true}));
    ns.jobs().create(namesake(2)).await?;
    ns.jobs().create(controlled_by(&errand(&ns, "other").await?.object().await?, namesake(3))).await?;
    for number in [2, 3] {
        assert_says(&series.run(number, idle()).await.unwrap_err(), &["Errand owner does not control it"]);
    }
    Ok(())
}

#[rstest]
#[case::while_it_runs(FOREVER)]
#[case::just_as_it_completes("true")]
#[tokio::test]
async fn a_terminated_one_is_never_successful(ns: TestNamespace, #[case] script: &str) -> kindtest::Result {
    let series = series(&ns, "owner", "latency").await?;
    let started = series.run(1, probe(script)).await?;
    let job = ns.jobs().named(started.job());
    if script == FOREVER {
        job.running().await?;
    } else {
        job.completed().await?;
    }
    let terminated = series.terminate(&started).await?;
    assert_eq!((terminated.phase(), terminated.message()), (Phase::Error, "terminated"));
    assert_eq!(
        [series.resume(&terminated).await?.phase(), series.resume(&started).await?.phase()],
        [Phase::Error; 2]
    );
    job.gone().await
}

#[rstest]
#[tokio::test]
async fn a_stuck_one_is_never_successful_even_if_it_heals(ns: TestNamespace) -> kindtest::Result {
    let series = series(&ns, "owner", "latency").await?;
    let started = series.run(1, case("missing-secret-volume")).await?;
    let job = ns.jobs().named(started.job());
    job.stuck().patience(Duration::ZERO).await?;
    assert_eq!(series.resume(&started).patient().await?.phase(), Phase::Running);
    assert_says(
        &series.resume(&started).patience(Duration::ZERO).await?.message(),
        &["stuck", "FailedMount"],
    );
    ns.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "absent"}})).await?;
    job.completed().await?;
    assert_eq!(series.resume(&started).await?.phase(), Phase::Error);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn the_newest_of_one_owner_and_metric_are_kept(ns: TestNamespace) -> kindtest::Result {
    let (series, other_owner) =
        (series(&ns, "owner", "latency").await?, series(&ns, "other", "latency").await?);
    let owner = ns.objects::<operators::Errand>().named("owner").object().await?;
    other_owner.run(1, idle()).await?;
    Measurements::new(ns.client(), ns.name(), &owner, "errors")?.run(1, idle()).await?;
    // Within a second or two, and in neither the order of their names nor that of their numbers.
    for number in [9, 12, 10, 2, 11] {
        series.run(number, idle()).await?;
    }
    assert_eq!(series.garbage_collect(2).await?, [9, 12, 10].map(|number| series.job_name(number)));
    assert_eq!(raw::<Job>(&ns).list(&kube::api::ListParams::default()).await?.items.len(), 4);
    Ok(())
}
