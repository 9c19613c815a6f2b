//! Kinds without a manager of their own.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;
use support::{FOREVER, assert_emptied, assert_says, fixture};

fn settings(data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data})
}

#[rstest]
#[tokio::test]
async fn a_typed_object_is_applied_patched_and_deleted(ns: TestNamespace) -> kindtest::Result {
    let maps = ns.objects::<ConfigMap>();
    let map = maps.apply(settings(&json!({"a": "1", "b": "2"}))).await?;
    maps.apply(settings(&json!({"a": "3"}))).await?;
    map.patch(json!({"data": {"c": "4"}})).await?;
    assert_eq!(json!(map.object().await?.data), json!({"a": "3", "c": "4"}));
    assert_says(&map.patch(json!({"dta": {"c": "5"}})).await.unwrap_err(), &["unknown field", "dta"]);
    map.delete().await?;
    assert_eq!(map.until(|_| true).await.unwrap_err().kind(), ErrorKind::Deleted);
    maps.named("settings").gone().await
}

#[rstest]
#[tokio::test]
async fn a_condition_counts_only_for_the_current_generation(ns: TestNamespace) -> kindtest::Result {
    let group = format!("{}.example.com", ns.name());
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}, "spec": {"size": 1}});
    let widget = ns.apply(fixture("widgets.yaml").var("GROUP", &group).and(widget)).await?.all().remove(1);
    let ready = |generation: u8| json!({"conditions": [{"type": "Ready", "status": "True", "reason": "Fine", "observedGeneration": generation}]});
    widget.patch_status(ready(1)).await?;
    assert_eq!(widget.condition("Ready").await?.reason(), "Fine");
    widget.patch(json!({"spec": {"size": 2}})).await?;
    assert_says(
        &widget.condition("Ready").within(Duration::from_millis(500)).await.unwrap_err(),
        &["for generation 1 of 2"],
    );
    tokio::try_join!(widget.condition("Ready"), widget.patch_status(ready(2)))?;
    assert_eq!(widget.until(|widget| widget.data["spec"]["size"] == 2).await?.metadata.generation, Some(2));
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_unknown_kind_is_an_error_at_once(ns: TestNamespace) {
    assert_says(
        &ns.dynamic("example.com/v9", "Nothing").named("x").created().await.unwrap_err(),
        &["no kind Nothing"],
    );
}

#[rstest]
#[tokio::test]
async fn cluster_scoped_objects_go_with_the_test_that_created_them(ns: TestNamespace) -> kindtest::Result {
    let role = |name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}});
    let inner = TestNamespace::create().await?;
    let [foreign, shared, own] = ["foreign", "shared", "own"].map(|whose| format!("{whose}-{}", ns.name()));
    let roles = kube::Api::<ClusterRole>::all(ns.cluster().client()?);
    roles.create(&kube::api::PostParams::default(), &serde_json::from_value(role(&foreign))?).await?;
    inner.apply(Manifest::from(role(&foreign)).and(role(&shared)).and(role(&own)).and(role(&own))).await?;
    ns.apply(role(&shared)).await?;
    inner.close().await?;
    assert!(roles.get_opt(&shared).await?.is_some() && roles.get_opt(&own).await?.is_none());
    ns.close().await?;
    assert_eq!(roles.get_opt(&shared).await?, None);
    roles.delete(&foreign, &kube::api::DeleteParams::default()).await?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn pods_in_another_namespace_go_with_the_test_too(ns: TestNamespace) -> kindtest::Result {
    let mut job = Manifest::from(JobBuilder::new("guest").shell(FOREVER)).objects()?.remove(0);
    job.metadata.namespace = Some(ns.name().to_owned());
    let inner = TestNamespace::create().await?;
    inner.jobs().create_and_run(Manifest::from(job).allow_other_namespaces()).await?;
    ns.jobs().named("guest").running().await?;
    inner.close().await?;
    assert_emptied(ns.cluster(), ns.name()).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn any_kind_is_selected_by_an_owner_as_read_and_listed_while_it_is_deleted(
    sim: TestNamespace,
) -> kindtest::Result {
    let maps = sim.dynamic("v1", "ConfigMap");
    let map = |metadata| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let owner = maps.create(map(json!({"name": "owner"}))).await?.object().await?;
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.metadata.uid});
    let child = json!({"name": "child", "ownerReferences": [reference], "finalizers": ["example.com/held"]});
    let child = maps.create(map(child)).await?;
    assert_eq!(maps.owned_by(&owner).count(1).await?[0].name(), "child");

    sim.run(["kubectl", "delete", "configmap", "child", "--wait=false"]).await?;
    maps.owned_by(&owner).count(0).await?;
    assert_eq!(maps.owned_by(&owner).list().await?.len(), 1);
    child.patch(json!({"metadata": {"finalizers": null}})).await?;
    maps.owned_by(&owner).gone().await
}

#[rstest]
#[tokio::test]
async fn a_daemonset_cannot_be_scaled(sim: TestNamespace) {
    assert_eq!(sim.daemonsets().named("agent").scale(2).await.unwrap_err().kind(), ErrorKind::Usage);
}
