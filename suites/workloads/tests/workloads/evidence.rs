//! A failure shows the pod that matters.

use kindtest::Result;
use support::objects::*;

fn db() -> StatefulSetBuilder {
    StatefulSetBuilder::new("db").ready_when(["true"])
}

#[rstest]
#[kindtest::test]
async fn the_shard_that_hangs_comes_first_and_the_others_are_folded(sim: TestNamespace) -> Result {
    for index in 0..7 {
        sim.script([], PodScript::new().for_index(index).print(&format!("shard {index} done")).exit(0));
    }
    sim.script([], PodScript::new().for_index(7).print(&"row\n".repeat(30)).print("waiting for a lock"));
    let job = sim.jobs().create(JobBuilder::new("shards").indexed(8)).await?;
    job.log_line("waiting for a lock").await?;
    job.matches("status: {succeeded: 7}").await?;
    let message = job.completed().within(SECOND).await.unwrap_err().to_string();
    assert_says(&message, &["(22 earlier lines)", "likewise: pod shards-"]);
    assert_eq!(message.matches(" done").count(), 1, "{message}");
    assert!(message.find("waiting for a lock").unwrap() < message.find(" done").unwrap(), "{message}");
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn logs_that_are_left_out_are_counted(sim: TestNamespace) -> Result {
    for (index, word) in (0..).zip("a b c d e f g h".split(' ')) {
        sim.script([], PodScript::new().for_index(index).print(word).exit(0));
    }
    let job = sim.jobs().create_and_complete(JobBuilder::new("shards").indexed(8)).await?;
    assert_says(&job.failed().await.unwrap_err(), &["the logs of 2 more containers are left out"]);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn every_workload_that_cannot_start_is_named(sim: TestNamespace) -> Result {
    sim.script([("app", "exporter")], PodScript::new().fail_to_pull());
    let exporter = sim.deployments().create(DeploymentBuilder::new("exporter")).await?;
    let seed =
        sim.jobs().create(JobBuilder::new("seed").pod_spec(json!({"serviceAccountName": "absent"}))).await?;
    tokio::try_join!(exporter.stuck().patience(SECOND), seed.stuck().patience(SECOND))?;

    let migration = sim.jobs().create_and_run(JobBuilder::new("migrate")).await?;
    let causes = ["deployment exporter cannot start", "job seed cannot start", "absent"];
    let timeout = migration.completed().within(SECOND).await.unwrap_err().to_string();
    assert_says(&timeout, &causes);
    assert!(!timeout.contains("more time"), "{timeout}");
    migration.pods().exit(3).await?;
    assert_says(&migration.completed().await.unwrap_err(), &causes);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn more_time_is_not_advised_beside_a_failure(sim: TestNamespace) -> Result {
    let job = sim.jobs().create_and_run(JobBuilder::new("migrate").backoff_limit(6)).await?;
    assert_says(&job.completed().within(SECOND).await.unwrap_err(), &["allow more time"]);
    job.pods().exit(3).await?;
    assert_says(
        &job.completed().within(SECOND).await.unwrap_err(),
        &["exit code 3", "next: fix what the evidence shows"],
    );
    Ok(())
}

#[rstest]
#[case::class(None, r#"storageclass.storage.k8s.io ""#)]
#[case::provisioner(Some("example.com/disks"), "example.com/disks")]
#[kindtest::test]
async fn a_claim_names_its_missing(
    sim: TestNamespace,
    #[case] provisioner: Option<&str>,
    #[case] cause: &str,
) -> Result {
    if let Some(provisioner) = provisioner {
        let metadata = json!({"name": sim.name()});
        sim.apply(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": provisioner})).await?;
    }
    let claim = json!({"storageClassName": sim.name(), "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let db = sim
        .statefulsets()
        .create(db().spec(json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]})))
        .await?;
    assert_says(
        &db.ready().await.unwrap_err(),
        &["is stuck", "claim data-db-0 is unbound", cause, "StorageClass"],
    );
    Ok(())
}

#[rstest]
#[case::crashes(PodScript::new().exit(1))]
#[case::cannot_be_pulled(PodScript::new().fail_to_pull())]
#[case::is_never_ready(PodScript::new().unready())]
#[kindtest::test]
async fn a_rollback_names_the_pod_that_blocks_it_when_that(
    sim: TestNamespace,
    #[case] broken: PodScript,
) -> Result {
    sim.script([], broken.for_image("db:bad"));
    let db = sim.statefulsets().create(db()).await?;
    db.ready().await?;
    db.set_image("main", "db:bad").await?;
    db.pods().matches("spec: {containers: [{image: 'db:bad'}]}").await?;
    db.set_image("main", "busybox:1.37").await?;
    let error = db.rolled_out().patience(SECOND).within(15 * SECOND).await.unwrap_err();
    assert_says(&error, &["next: delete pod db-0", "earlier template"]);
    db.pod(0).delete().await?;
    db.rolled_out().await
}

#[rstest]
#[kindtest::test]
async fn a_replaced_pod_is_told_from_its_namesake(sim: TestNamespace) -> Result {
    sim.script([], PodScript::new().print("serving"));
    sim.script([], PodScript::new().for_image("db:bad").print("FATAL").exit(1));
    let db = sim.statefulsets().create(db()).await?;
    db.ready().await?;
    db.set_image("main", "db:bad").await?;
    let message = db.rolled_out().patience(SECOND).await.unwrap_err().to_string();
    assert_says(&message, &["| FATAL", "the log of 1 more container is left out"]);
    assert!(!message.contains("143"), "{message}");

    db.set_image("main", "busybox:1.37").await?;
    db.pod(0).delete().await?;
    db.rolled_out().await?;
    let message = db.log_line("never").within(SECOND).await.unwrap_err().to_string();
    assert_says(
        &message,
        &[
            "an earlier pod db-0, container main, attempt 1: exit code 1",
            "  pod db-0, container main: running",
        ],
    );
    Ok(())
}
