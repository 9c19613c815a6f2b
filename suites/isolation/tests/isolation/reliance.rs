//! What a test only names, or takes without naming it.

use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;

use crate::objects::{RBAC, all, as_hook, config_map, definition, namespace, role, widget, with, within};
use crate::{Stage, simulated, stage, test, test_from};

fn binding(role: &str) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
    json!({"apiVersion": RBAC, "kind": "RoleBinding", "metadata": {"name": "reads"}, "roleRef": role})
}

#[rstest]
#[tokio::test]
async fn a_leftover_does_not_serve_the_next_test(stage: Stage) -> kindtest::Result {
    let (kept, name) = (test_from(simulated().keep(When::Always)), &stage.name);
    let left = [role(name, "get"), definition(name, &["v1"])];
    kept.apply(all(&[&left[0], &left[1]])).await?;
    let kept_namespace = namespace(kept.name());
    kept.close().await?;

    let next = test();
    next.apply(binding(name)).await?;
    assert_eq!(next.apply(widget(name)).await.unwrap_err().kind(), ErrorKind::Manifest);
    stage.assert_gone(&[&left[0], &left[1]]).await;
    stage.delete(&kept_namespace).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_a_test_lacks_is_not_brought_by_a_later_one(stage: Stage) -> kindtest::Result {
    let (first, second) = (test(), test());
    first.apply(binding(&stage.name)).await?;
    let applying = stage.queued(&second, second.apply(role(&stage.name, "get"))).await;
    first.close().await?;
    applying.await.unwrap().map(drop)
}

#[rstest]
#[tokio::test]
async fn a_neighbour_does_not_mend_a_manifests_order(stage: Stage) -> kindtest::Result {
    let (first, second, definition) = (test(), test(), definition(&stage.name, &["v1"]));
    first.apply(definition.clone()).await?;
    let applying = stage.queued(&second, second.apply(all(&[&widget(&stage.name), &definition]))).await;
    first.close().await?;
    assert_eq!(applying.await.unwrap().unwrap_err().kind(), ErrorKind::Manifest);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_patch_waits_for_a_neighbours_class_to_go(stage: Stage) -> kindtest::Result {
    let (first, second) = (test(), test());
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": stage.name}, "value": 1});
    first.apply(class.clone()).await?;
    let deployment =
        second.deployments().create(support::server("Deployment", "api", "true", &json!({}))).await?;
    let patch = json!({"spec": {"template": {"spec": {"priorityClassName": stage.name}}}});
    let patching = stage.queued(&second, deployment.patch(patch)).await;
    first.close().await?;
    patching.await.unwrap()?;
    stage.assert_gone(&[&class]).await;
    Ok(())
}

#[rstest]
#[case::node_port(json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30017}]}))]
#[case::cluster_ip(json!({"clusterIP": "10.96.0.77", "ports": [{"port": 80}]}))]
#[tokio::test]
async fn tests_take_turns_on_a_services_address(stage: Stage, #[case] spec: Value) -> kindtest::Result {
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "api"}, "spec": spec});
    let (first, second) = (test(), test());
    first.apply(service.clone()).await?;
    let applying = stage.queued(&second, second.apply(service)).await;
    first.close().await?;
    applying.await.unwrap().map(drop)
}

#[rstest]
#[case::namespace(0)]
#[case::definition(1)]
#[tokio::test]
async fn what_is_installed_comes_back_with_what_held_it(
    stage: Stage,
    #[case] deleted: usize,
) -> kindtest::Result {
    let (name, ns) = (&stage.name, test());
    let objects = [namespace(name), definition(name, &["v1"]), within(widget(name), name)];
    let manifest = all(&objects.each_ref());
    ns.install(manifest.clone()).await?.all().remove(deleted).delete().await?;
    stage.assert_gone(&[&objects[2]]).await;
    ns.close().await?;
    assert_eq!(stage.get(&objects[2]).await["kind"], "Widget");
    stage.cluster.uninstall(manifest).await
}

#[rstest]
#[tokio::test]
async fn what_a_test_has_made_immutable_is_put_back(stage: Stage) -> kindtest::Result {
    let (theirs, ns) =
        (with(within(config_map(&stage.name), "default"), &json!({"data": {"a": "1"}})), test());
    stage.create(&theirs).await;
    ns.apply(all(&[&with(theirs.clone(), &json!({"data": {"a": "2"}, "immutable": true}))])).await?;
    ns.close().await?;
    let now = stage.get(&theirs).await;
    assert_eq!((&now["data"], &now["immutable"]), (&theirs["data"], &Value::Null));
    stage.delete(&theirs).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_neighbours_binding_gives_a_shared_account_no_rights(stage: Stage) -> kindtest::Result {
    let (home, name) = (namespace(&stage.name), &stage.name);
    let account =
        within(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}}), name);
    let subjects = json!([{"kind": "ServiceAccount", "name": "operator", "namespace": name}]);
    let rights = with(
        binding("system:basic-user"),
        &json!({"kind": "ClusterRoleBinding", "metadata": {"name": name}, "subjects": subjects}),
    );
    let (first, alike, lacking) = (test(), test(), test());
    first.apply(all(&[&home, &account, &rights])).await?;
    alike.apply(all(&[&home, &account, &rights])).await?;
    let applying = stage.queued(&lacking, lacking.apply(all(&[&home, &account]))).await;
    first.close().await?;
    alike.close().await?;
    applying.await.unwrap()?;
    stage.assert_gone(&[&rights]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_neighbours_driver_mounts_nothing(stage: Stage) -> kindtest::Result {
    let (first, second) = (test(), test());
    first.apply(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": stage.name}, "spec": {}})).await?;
    let pod = PodBuilder::new("pod")
        .pod_spec(json!({"volumes": [{"name": "data", "csi": {"driver": stage.name}}]}));
    let applying = stage.queued(&second, second.apply(pod)).await;
    first.close().await?;
    applying.await.unwrap().map(drop)
}

#[rstest]
#[tokio::test]
async fn install_does_not_use_a_neighbours_definition(stage: Stage) -> kindtest::Result {
    let (first, second) = (test(), test());
    first.apply(definition(&stage.name, &["v1"])).await?;
    let installing = tokio::spawn(second.install(widget(&stage.name)).into_future());
    crate::until("it to wait", async || installing.is_finished() || !stage.waiting().is_empty()).await;
    first.close().await?;
    assert_eq!(installing.await.unwrap().unwrap_err().kind(), ErrorKind::Manifest);
    Ok(())
}

#[rstest]
#[case::in_a_list(|role| format!("{:#}", as_hook(json!({"apiVersion": "v1", "kind": "List", "items": [role]}), "pre-install")))]
#[case::behind_a_lookup(|role| format!("{{{{ if lookup \"v1\" \"Namespace\" \"\" \"default\" }}}}\n{role:#}\n{{{{ end }}}}"))]
#[tokio::test]
async fn a_charts_object_takes_its_turn_and_goes(
    stage: Stage,
    #[case] template: fn(Value) -> String,
) -> kindtest::Result {
    let (first, second, role) = (test(), test(), role(&stage.name, "get"));
    let chart = tempfile::tempdir()?;
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
    std::fs::create_dir(chart.path().join("templates"))?;
    std::fs::write(chart.path().join("templates/role.yaml"), template(role.clone()))?;
    first.helm(chart.path()).install().await?;
    let applying = stage.queued(&second, second.apply(binding(&stage.name))).await;
    first.close().await?;
    applying.await.unwrap()?;
    stage.assert_gone(&[&role]).await;
    Ok(())
}
