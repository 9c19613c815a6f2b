//! A simulated pod does what a real one does.

use support::objects::*;

#[rstest]
#[case::sub_path_of_an_unset_variable(json!({"emptyDir": {}}), json!({"volumeMounts": [{"subPathExpr": "$(POD_NAME)"}]}))]
#[case::absent_csi_driver(json!({"csi": {"driver": "secrets-store.csi.k8s.io"}}), json!({}))]
#[case::absent_key_of_the_root_certificate(json!({"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.pem", "path": "ca"}]}}), json!({}))]
#[case::limit_of_an_absent_container(json!({"emptyDir": {}}), json!({"env": [{"name": "A", "valueFrom": {"resourceFieldRef": {"containerName": "app", "resource": "limits.cpu"}}}]}))]
#[tokio::test]
async fn a_pod_that_cannot_start_is_stuck_alike(
    #[case] volume: Value,
    #[case] more: Value,
) -> kindtest::Result {
    let mount = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let pod = PodBuilder::new("web").shell(FOREVER).container(merged(mount, more));
    let pod = pod.pod_spec(json!({"volumes": [merged(volume, json!({"name": "data"}))]}));
    compare("Stuck", async |ns| {
        Ok(verdict(ns.pods().create(pod.clone()).await?.ready().patience(5 * SECOND).await))
    })
    .await
}

#[tokio::test]
async fn a_pod_that_was_marked_unready_recovers_alike() -> kindtest::Result {
    compare("passed", async |ns| {
        let pod = ns.pods().create(PodBuilder::new("web").shell(FOREVER)).await?;
        pod.ready().await?;
        let patch =
            Patch::Strategic(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
        Api::<Pod>::default_namespaced(ns.client())
            .patch_status("web", &PatchParams::default(), &patch)
            .await?;
        Ok(verdict(pod.ready().await))
    })
    .await
}

#[tokio::test]
async fn an_unused_claim_binds_alike() -> kindtest::Result {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    compare("TimedOut", async |ns| {
        let claim = ns.apply(claim.clone()).await?.all().remove(0);
        Ok(verdict(claim.matches("status: {phase: Bound}").within(5 * SECOND).await))
    })
    .await
}

#[rstest]
#[tokio::test]
async fn a_node_that_was_marked_unreachable_recovers(sim: TestNamespace) -> kindtest::Result {
    let name = &sim.simulated_nodes()[0];
    let patch = Patch::Strategic(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    Api::<Node>::all(sim.client()).patch_status(name, &PatchParams::default(), &patch).await?;
    sim.objects::<Node>().named(name).condition("Ready").await.map(drop)
}

#[rstest]
#[case::millibytes(json!({"resources": {"limits": {"memory": "128m"}}}), "", "m is milli")]
#[case::a_medium_in_lower_case(json!({}), "memory", "unknown storage medium")]
#[tokio::test]
async fn a_mistake_in_the_spec_holds_a_simulated_pod(
    sim: TestNamespace,
    #[case] more: Value,
    #[case] medium: &str,
    #[case] why: &str,
) -> kindtest::Result {
    let pod = PodBuilder::new("web")
        .container(merged(more, json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]})));
    let pod = sim
        .pods()
        .create(pod.pod_spec(json!({"volumes": [{"name": "data", "emptyDir": {"medium": medium}}]})))
        .await?;
    assert_says(&pod.stuck().patience(SECOND).await?.message(), &[why]);
    Ok(())
}

#[tokio::test]
async fn a_failed_container_has_the_end_of_its_log_as_its_message() -> kindtest::Result {
    let pod = PodBuilder::new("fails")
        .shell("echo no such table; exit 1")
        .container(json!({"terminationMessagePolicy": "FallbackToLogsOnError"}));
    let (real, sim) = (TestNamespace::create().await?, TestNamespace::builder().simulated().create().await?);
    sim.script([], PodScript::new().print("no such table").exit(1));
    for ns in [&real, &sim] {
        assert_eq!(ns.pods().create(pod.clone()).await?.failed().await?.message().trim(), "no such table");
    }
    Ok(())
}
