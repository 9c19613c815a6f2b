//! Waits that must go on: a finished Job still changes, and a controller may owe more pods.

use kindtest::{Result, Selection};
use support::objects::*;

fn has_succeeded(pod: &Pod) -> bool {
    json!(pod.status)["phase"] == "Succeeded"
}

#[rstest]
#[case::matches(async |job: &JobHandle| job.matches("metadata: {labels: {seen: 'yes'}}").await)]
#[case::until(async |job: &JobHandle| job.until(|job| json!(job.metadata)["labels"]["seen"] == "yes").await.map(drop))]
#[case::anothers_condition(async |job: &JobHandle| job.condition("Archived").await.map(drop))]
#[case::the_end_of_its_pods(async |job: &JobHandle| job.pods().count(0).await.map(drop))]
#[case::a_change_of_its_pods(async |job: &JobHandle| job.pods().matches("metadata: {labels: {seen: 'yes'}}").await)]
#[kindtest::test]
async fn a_finished_job_may_yet_satisfy(
    sim: TestNamespace,
    #[case] wait: impl AsyncFn(&JobHandle) -> Result,
) -> Result {
    sim.script([], PodScript::new().exit(0));
    let job = sim.jobs().create_and_complete(JobBuilder::new("work")).await?;
    let hurried = sim.jobs().with_context(&sim.context().with_timeout(2 * SECOND)).named("work");
    assert_eq!(wait(&hurried).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(job.matches("status: {succeeded: 2}").await.unwrap_err().kind(), ErrorKind::Completed);
    Ok(())
}

#[rstest]
#[case::succeeded(async |pods: Selection<Pod>| pods.succeeded().await)]
#[case::until(async |pods: Selection<Pod>| pods.until(has_succeeded).within(10 * SECOND).await)]
#[case::matches(async |pods: Selection<Pod>| pods.matches("status: {phase: Succeeded}").within(10 * SECOND).await)]
#[kindtest::test]
async fn the_first_pods_of_a_job_do_not_pass_for_all(
    sim: TestNamespace,
    #[case] wait: impl AsyncFn(Selection<Pod>) -> Result,
    #[values(true, false)] by_labels: bool,
) -> Result {
    sim.script([], PodScript::new().exit(0));
    sim.script([], PodScript::new().for_index(2).exit(1));
    let job =
        sim.jobs().create(JobBuilder::new("shards").label("app", "shards").indexed(3).parallelism(1)).await?;
    assert!(
        wait(if by_labels { sim.pods().labelled([("app", "shards")]) } else { job.pods() }).await.is_err()
    );
    job.failed().await.map(drop)
}

#[rstest]
#[kindtest::test]
async fn pods_by_labels_wait_for_a_replica_that_cannot_be_made(sim: TestNamespace) -> Result {
    sim.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": 1}}})).await?;
    let (web, pods) = (
        sim.deployments().create(DeploymentBuilder::new("web")).await?,
        sim.pods().labelled([("app", "web")]),
    );
    pods.ready().await?;
    web.scale(2).await?;
    assert_says(&pods.ready().patience(SECOND).await.unwrap_err(), &["exceeded quota"]);
    assert_eq!(pods.count(1).patience(SECOND).await.unwrap_err().kind(), ErrorKind::Stuck);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_label_that_no_further_pod_will_have_waits_for_none(sim: TestNamespace) -> Result {
    sim.script([], PodScript::new().unready());
    sim.statefulsets().create(StatefulSetBuilder::new("db").replicas(3).ready_when(["true"])).await?;
    sim.pods().labelled([("apps.kubernetes.io/pod-index", "0")]).started().await
}

#[rstest]
#[kindtest::test]
async fn pods_are_not_gone_while_their_controller_owes_one(sim: TestNamespace) -> Result {
    let db = sim.statefulsets().create(StatefulSetBuilder::new("db")).await?;
    db.ready().await?;
    sim.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": 0}}})).await?;
    db.pods().delete().await?;
    assert_says(
        &sim.pods().all().gone().within(SECOND).await.unwrap_err(),
        &["statefulset db is going to make another"],
    );
    db.scale(0).await?;
    sim.pods().all().gone().await
}

#[rstest]
#[kindtest::test]
async fn a_selection_is_commanded_once_it_is_whole(sim: TestNamespace) -> Result {
    let job = sim.jobs().create(JobBuilder::new("work").completions(6).parallelism(3)).await?;
    job.pods().exit(0).await?;
    job.pods().play(PodScript::new().print("last").exit(0)).await?;
    job.completed().await?;
    assert_eq!(job.logs().await?, "last\n".repeat(3));
    assert_eq!(job.pods().exit(0).await.unwrap_err().kind(), ErrorKind::Completed);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn an_init_container_that_waits_is_not_the_start(sim: TestNamespace) -> Result {
    sim.script([("app", "shop")], PodScript::new().for_container("wait"));
    let shop = sim.deployments().create(DeploymentBuilder::new("shop").init("wait", "true")).await?;
    let migration = sim.jobs().create_and_run(JobBuilder::new("migrate")).await?;
    migration.pods().exit(0).await?;
    migration.completed().await?;
    shop.pods().play(PodScript::new().for_container("wait").run_for(2 * SECOND).exit(0)).await?;
    shop.ready().await?;
    shop.lifecycle().await?.expect_started_after(&migration.lifecycle().await?).map(drop)
}

#[rstest]
#[case::a_statefulset(StatefulSetBuilder::new("web").into())]
#[case::a_deployment(DeploymentBuilder::new("web").into())]
#[kindtest::test]
async fn a_line_of_an_earlier_template_does_not_count(sim: TestNamespace, #[case] web: Manifest) -> Result {
    sim.script([], PodScript::new().for_image("busybox:1.37").print("serving"));
    let web = sim.apply(web).await?.all().remove(0);
    let selections = [web.pods(), sim.pods().labelled([("app", "web")])];
    selections[0].log_line("serving").await?;
    web.patch(with_container(json!({"name": "main", "image": "web:silent"}))).await?;
    web.reached_goal().await?;
    for pods in selections {
        assert_eq!(pods.log_line("serving").within(SECOND).await.unwrap_err().kind(), ErrorKind::TimedOut);
    }
    Ok(())
}

#[rstest]
#[case::a_statefulset(StatefulSetBuilder::new("web").into())]
#[case::a_deployment(DeploymentBuilder::new("web").into())]
#[kindtest::test]
async fn orphaned_pods_are_not_absent(sim: TestNamespace, #[case] web: Manifest) -> Result {
    let web = sim.apply(web).await?.all().remove(0);
    web.reached_goal().await?;
    web.delete_with(Deletion::new().orphan()).await?;
    assert_says(&web.pods().absent().within(SECOND).await.unwrap_err(), &["nothing has deleted it"]);
    Ok(())
}

#[kindtest::test]
async fn a_tests_own_kills_are_no_crash_loop() -> Result {
    let sim = TestNamespace::builder().simulated_in_real_time().create().await?;
    let db = sim.statefulsets().create(StatefulSetBuilder::new("db").ready_when(["true"])).await?;
    for _ in 0..2 {
        sim.kill_pod(&db.pod(0)).await?;
        db.ready().patience(SECOND).await?;
    }
    Ok(())
}
