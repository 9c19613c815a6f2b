//! A test's own deletes and evictions mean what they mean to kubectl.

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kindtest::Result;
use support::objects::*;
use support::{assert_emptied, node, pod_names};

const MINUTE: Duration = Duration::from_mins(1);
const FLUSHES: &str = "trap 'echo flushing; sleep 4; exit 0' TERM; echo up; sleep 600 & wait";

fn db() -> StatefulSetBuilder {
    StatefulSetBuilder::new("db").grace_period(MINUTE)
}

#[rstest]
#[kindtest::test]
async fn a_pod_has_its_grace_period_to_flush(ns: TestNamespace) -> Result {
    let db = ns.statefulsets().create(db().shell(FLUSHES)).await?;
    db.log_line("up").await?;
    db.delete().await?;
    assert_emptied(ns.cluster(), ns.name()).await;
    db.lifecycle().await?.expect_exit_codes([0]).map(drop)
}

#[rstest]
#[case::a_pod(async |_: &TestNamespace, db: &StatefulSetHandle| db.pod(0).delete().await, 0)]
#[case::a_selection(async |_: &TestNamespace, db: &StatefulSetHandle| db.pods().delete().await, 0)]
#[case::an_eviction(async |_: &TestNamespace, db: &StatefulSetHandle| db.pod(0).evict().await, 0)]
#[case::a_drain(async |sim: &TestNamespace, _: &StatefulSetHandle| sim.drain(&sim.simulated_nodes()[0]).await, 0)]
#[case::a_selection_of_workloads(async |sim: &TestNamespace, _: &StatefulSetHandle| sim.statefulsets().all().delete().await, 0)]
#[case::the_foreground(async |_: &TestNamespace, db: &StatefulSetHandle| db.delete_with(Deletion::new().foreground()).await, 0)]
#[case::a_shorter_period(async |_: &TestNamespace, db: &StatefulSetHandle| db.delete_with(Deletion::new().grace_period(SECOND)).await, 137)]
#[case::a_shorter_eviction(async |_: &TestNamespace, db: &StatefulSetHandle| db.pod(0).evict_with(Deletion::new().grace_period(SECOND)).await, 137)]
#[kindtest::test]
async fn the_grace_period_holds_for(
    sim: TestNamespace,
    #[case] remove: impl AsyncFn(&TestNamespace, &StatefulSetHandle) -> Result,
    #[case] exit_code: i32,
) -> Result {
    sim.script([], PodScript::new().on_stop(5 * SECOND, 0));
    let db = sim.statefulsets().create(db()).await?;
    let pod = db.pod(0);
    pod.started().await?;
    remove(&sim, &db).await?;
    pod.lifecycle()
        .await?
        .expect_exit_codes([exit_code])?
        .expect_stages([
            Stage::Created,
            Stage::Scheduled,
            Stage::Started,
            if exit_code == 0 { Stage::Completed } else { Stage::Failed },
            Stage::Deleted,
        ])
        .map(drop)
}

#[rstest]
#[case::by_default(Deletion::new(), false)]
#[case::with_a_grace_period(Deletion::new().grace_period(SECOND), false)]
#[case::unless_orphaned(Deletion::new().orphan(), true)]
#[kindtest::test]
async fn what_a_job_owns_goes_with_it(
    sim: TestNamespace,
    #[case] how: Deletion,
    #[case] stays: bool,
) -> Result {
    let job = sim.jobs().create_and_run(JobBuilder::new("work")).await?;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "work", "uid": job.object().await?.metadata.uid});
    let map = merged(config_map("result"), json!({"metadata": {"ownerReferences": [owner]}}));
    let map = sim.objects::<ConfigMap>().create(map).await?;
    job.delete_with(how).await?;
    assert_eq!(pod_names(sim.cluster(), sim.name()).await.len(), usize::from(stays));
    if stays { map.matches("metadata: {ownerReferences: null}").await } else { map.gone().await }
}

#[rstest]
#[kindtest::test]
async fn a_terminating_pod_can_be_looked_at_and_is_torn_down(ns: TestNamespace) -> Result {
    let (cluster, name) = (ns.cluster().clone(), ns.name().to_owned());
    let slow = "trap 'echo flushing; sleep 600' TERM; echo up; sleep 600 & wait";
    let db = ns.statefulsets().create(db().shell(slow).grace_period(10 * MINUTE)).await?;
    let pod = db.pod(0);
    pod.log_line("up").await?;
    db.delete_with(Deletion::new().no_wait()).await?;
    pod.log_line("flushing").await?;
    pod.exec(["true"]).await?;
    assert_says(
        &db.gone().within(SECOND).await.unwrap_err(),
        &["pod db-0 has a grace period of 600 s", "SIGTERM"],
    );
    ns.close().await?;
    assert_emptied(&cluster, &name).await;
    Ok(())
}

#[rstest]
#[case::by_force(Deletion::new().grace_period(Duration::ZERO), json!({}))]
#[case::while_its_kubelet_is_held_up(Deletion::new(), json!({"lifecycle": {"postStart": {"exec": {"command": ["sleep", "600"]}}}}))]
#[kindtest::test]
async fn no_container_runs_after_a_delete(
    ns: TestNamespace,
    #[case] how: Deletion,
    #[case] container: Value,
) -> Result {
    let pod = ns.pods().create(PodBuilder::new("pod").command(["sleep", "600"]).container(container)).await?;
    pod.event("Started").await?;
    pod.delete_with(how).await?;
    assert_eq!(node::containers(ns.cluster(), ns.name()), [""; 0]);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_workload_that_is_deleted_at_once_leaves_no_pod(sim: TestNamespace) -> Result {
    sim.deployments().create(DeploymentBuilder::new("web").replicas(20)).await?.delete().await?;
    assert_eq!(pod_names(sim.cluster(), sim.name()).await, [""; 0]);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn options_that_do_not_apply_are_refused(sim: TestNamespace) -> Result {
    let map = sim.objects::<ConfigMap>().create(config_map("settings")).await?;
    assert_says(
        &map.delete_with(Deletion::new().grace_period(SECOND)).await.unwrap_err(),
        &["only a pod or a workload"],
    );
    assert_says(&map.delete_with([Dependent::Claims]).await.unwrap_err(), &["is for a StatefulSet"]);
    map.stays(|map| map.metadata.deletion_timestamp.is_none(), Duration::ZERO).await
}

#[rstest]
#[kindtest::test]
async fn outside_the_namespace_a_selection_deletes_only_what_the_test_has_made(sim: TestNamespace) -> Result {
    let other = TestNamespace::builder().simulated().create().await?;
    let role = |name: &str| {
        let metadata = json!({"name": name, "labels": {"maker": name, "pair": sim.name()}});
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata})
    };
    sim.apply(role(sim.name())).await?;
    other.apply(role(other.name())).await?;
    let pair = sim.objects::<ClusterRole>().labelled([("pair", sim.name())]);
    assert_says(&pair.delete().await.unwrap_err(), &[other.name(), "this test has not made"]);
    assert_eq!(pair.list().await?.len(), 2);
    pair.labelled([("maker", sim.name())]).delete().await?;
    assert_eq!(pair.list().await?.len(), 1);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn teardown_removes_a_retained_volume(ns: TestNamespace) -> Result {
    let provisioner = ns.dynamic("storage.k8s.io/v1", "StorageClass").named("standard").object().await?.data
        ["provisioner"]
        .clone();
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": ns.name()},
        "provisioner": provisioner, "reclaimPolicy": "Retain", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let claim = json!({"storageClassName": ns.name(), "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let db = StatefulSetBuilder::new("db")
        .spec(json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}));
    ns.apply(Manifest::from(class).and(db)).await?.ready().await?;
    let claim = ns.statefulsets().named("db").claims().await?.remove(0).object().await?;
    let volumes = kindtest::Manager::<PersistentVolume>::new(ns.cluster().client()?, "");
    let volume = volumes.named(&claim.spec.unwrap().volume_name.unwrap());
    volume.matches("spec: {persistentVolumeReclaimPolicy: Retain}").await?;
    ns.close().await?;
    volume.gone().await
}
