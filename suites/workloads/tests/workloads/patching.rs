//! `patch`, `update` and `set_image`.

use kindtest::Result;
use support::objects::*;

async fn web(sim: &TestNamespace) -> Result<DeploymentHandle> {
    sim.deployments()
        .create(DeploymentBuilder::new("web").command(["serve"]).init("prepare", "true").replicas(0))
        .await
}

#[rstest]
#[kindtest::test]
async fn a_built_in_kind_gets_a_strategic_merge(sim: TestNamespace) -> Result {
    let web = web(&sim).await?;
    web.patch(with_container(json!({"name": "main", "image": "web:2"}))).await?;
    web.matches(with_container(json!({"image": "web:2", "command": ["serve"]}))).await
}

#[rstest]
#[kindtest::test]
async fn a_custom_resource_gets_a_json_merge(sim: TestNamespace) -> Result {
    let widget =
        sim.apply(Manifest::from(definition(&sim, &["a", "b"])).and(widget(&sim))).await?.all().remove(1);
    widget.patch(json!({"spec": {"b": "2"}})).await?;
    widget.matches("spec: {a: '1', b: '2'}").await?;
    assert_says(&widget.patch(json!({"status": {"phase": "Done"}})).await.unwrap_err(), &["`patch_status`"]);
    Ok(())
}

#[rstest]
#[case::a_status(json!({"status": {"replicas": 7}}), "`patch_status`")]
#[case::a_status_beside_a_spec(json!({"spec": {"replicas": 1}, "status": {"replicas": 7}}), "`patch_status`")]
#[case::no_field(with_pod(json!({})), "sets no field")]
#[case::an_empty_list(with_pod(json!({"initContainers": []})), "write null")]
#[kindtest::test]
async fn what_kubernetes_would_ignore_is_refused(
    sim: TestNamespace,
    #[case] patch: Value,
    #[case] advice: &str,
) -> Result {
    let web = web(&sim).await?;
    let error = web.patch(patch).await.unwrap_err();
    assert_says(&error, &["the patch to deployment web", advice]);
    assert_eq!((error.kind(), web.object().await?.metadata.generation), (ErrorKind::Usage, Some(1)));
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_patch_may_repeat_what_is_so_and_may_empty_a_list_that_is_replaced(sim: TestNamespace) -> Result {
    let web = web(&sim).await?;
    for _ in 0..2 {
        web.patch(with_container(json!({"name": "main", "command": [], "env": []}))).await?;
    }
    web.matches(with_container(json!({"name": "main", "command": null}))).await
}

#[rstest]
#[kindtest::test]
async fn updates_side_by_side_lose_none(sim: TestNamespace) -> Result {
    let web = web(&sim).await?;
    let count = || web.update(|web| *web.spec.as_mut().unwrap().min_ready_seconds.get_or_insert(0) += 1);
    tokio::try_join!(count(), count(), count(), count())?;
    assert_eq!(web.object().await?.spec.unwrap().min_ready_seconds, Some(4));
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn an_image_is_set_by_its_containers_name(sim: TestNamespace) -> Result {
    let web = web(&sim).await?;
    web.set_image("prepare", "tools:2").await?;
    web.matches(with_pod(
        json!({"initContainers": [{"image": "tools:2"}], "containers": [{"image": "busybox:1.37"}]}),
    ))
    .await?;
    assert_says(&web.set_image("mian", "web:2").await.unwrap_err(), &["has no container mian", "main"]);

    let template = json_of(JobBuilder::new("backup"))["spec"].clone();
    let spec = json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": template}});
    let backup = sim.cronjobs().create(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "backup"}, "spec": spec})).await?;
    backup.set_image("main", "backup:2").await?;
    let pod = backup.trigger().await?.pods().first().await?;
    pod.matches("spec: {containers: [{image: 'backup:2'}]}").await?;
    pod.set_image("main", "backup:3").await?;
    pod.matches("spec: {containers: [{image: 'backup:3'}]}").await
}
