use kindtest::prelude::*;
use rstest::rstest;
use support::{assert_says, fixture};

use support::BRIEF;

#[rstest]
#[tokio::test]
async fn a_cronjob_is_run_now_and_on_its_schedule(sim: TestNamespace) -> kindtest::Result {
    sim.script([], PodScript::new().print("cannot open the database").exit(1));
    let nightly = fixture("applications/cronjob-fails-beside-job.yaml").objects()?.into_iter();
    let nightly =
        nightly.filter(|it| it.metadata.name.as_deref() == Some("nightly")).map(Manifest::from).next();
    let nightly = sim.cronjobs().create(nightly.unwrap()).await?;
    nightly.suspend().await?;
    let (next, triggered) = tokio::join!(nightly.next_job().within(BRIEF), nightly.trigger());
    assert_says(&next.unwrap_err(), &["it is suspended"]);
    let triggered = triggered?;
    assert_eq!(triggered.failed().await?.exit_codes(), [1]);

    // The controller makes up for a run that it has missed, so the test need not wait for a full minute.
    nightly.patch(json!({"spec": {"schedule": "* * * * *"}})).await?;
    nightly
        .patch_status(json!({"lastScheduleTime": k8s_openapi::jiff::Timestamp::now() - 120 * BRIEF}))
        .await?;
    let (scheduled, ()) = tokio::try_join!(nightly.next_job(), nightly.resume())?;
    assert_ne!(scheduled.name(), triggered.name());
    scheduled.failed().await?;
    assert_says(&nightly.logs().await?, &["cannot open the database\ncannot open the database"]);
    nightly.delete().await?;
    triggered.gone().await
}
