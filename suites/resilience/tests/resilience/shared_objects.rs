//! Objects outside their namespaces that several tests apply.

use k8s_openapi::api::rbac::v1::ClusterRole;
use kindtest::prelude::*;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rstest::rstest;
use serde_json::Value;

fn role(name: &str, finalizers: &[&str]) -> Value {
    let metadata = json!({"name": name, "finalizers": finalizers});
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata})
}

fn no_finalizers() -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"finalizers": null}}))
}

#[rstest]
#[tokio::test]
async fn a_shared_object_with_a_finalizer_stays_for_the_other_test(ns: TestNamespace) -> kindtest::Result {
    let (other, name) = (TestNamespace::create().await?, ns.name());
    other.apply(role(name, &["example.com/held"])).await?;
    ns.apply(role(name, &["example.com/held"])).await?;
    let roles = Api::<ClusterRole>::all(ns.client());
    other.close().await?;
    let role = roles.patch(name, &PatchParams::default(), &no_finalizers()).await?;
    assert_eq!(role.metadata.deletion_timestamp, None, "the other test's teardown deleted it");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_object_that_tests_apply_at_once_stays_until_the_last_ends(ns: TestNamespace) -> kindtest::Result {
    let roles = Api::<ClusterRole>::all(ns.client());
    let (mut tests, mut applies) = (Vec::new(), tokio::task::JoinSet::new());
    for _ in 0..8 {
        tests.push(TestNamespace::create().await?);
    }
    for test in &tests {
        applies.spawn(test.apply(role(ns.name(), &[])).into_future());
    }
    applies.join_all().await.into_iter().try_for_each(|applied| applied.map(drop))?;
    let owners = roles.get(ns.name()).await?.metadata.owner_references.unwrap_or_default();
    // Those that it names end first.
    tests.sort_by_key(|test| owners.iter().any(|owner| owner.name == test.name()));
    while let Some(test) = tests.pop() {
        let (live, named) = (tests.len() + 1, owners.len());
        assert!(
            roles.get_opt(ns.name()).await?.is_some(),
            "gone under {live} live tests; it named {named} of 8"
        );
        test.close().await?;
    }
    Ok(())
}

#[rstest]
#[tokio::test]
async fn manifests_that_share_an_identical_object_are_installed_once(ns: TestNamespace) -> kindtest::Result {
    let map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": ns.name()}});
    let mut installed = Vec::new();
    for own in ["a", "b", "a", "b"] {
        installed.push(ns.cluster().install(Manifest::from(map("shared")).and(map(own))).await?);
    }
    assert_eq!(installed, [true, true, false, false]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_definition_is_usable_while_tests_come_and_go(ns: TestNamespace) -> kindtest::Result {
    let group = &format!("{}.example.com", ns.name());
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]);
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
    let metadata = json!({"name": format!("widgets.{group}")});
    let definition = &json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    let tests_in_turn = async || {
        for _ in 0..4 {
            let test = TestNamespace::create().await?;
            let widget =
                json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}});
            let widget = test.apply(Manifest::from(definition.clone()).and(widget)).await?.all().remove(1);
            widget.patch(json!({"metadata": {"labels": {"still": "there"}}})).await?;
            test.close().await?;
        }
        Ok(())
    };
    tokio::try_join!(tests_in_turn(), tests_in_turn()).map(drop)
}
