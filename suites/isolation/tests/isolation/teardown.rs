//! The order in which things go, and that nothing is missed.

use k8s_openapi::api::core::v1::ConfigMap;
use kindtest::prelude::*;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use rstest::rstest;
use support::assert_says;

use crate::objects::{Chart, all, as_hook, config_map, definition, held, role, widget, with, within};
use crate::{Stage, simulated, stage, test};

async fn let_go(maps: &Api<ConfigMap>, name: &str) {
    drop(
        maps.patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}})))
            .await,
    );
}

#[rstest]
#[tokio::test]
async fn a_delete_hook_goes_with_its_test(
    stage: Stage,
    #[values("pre-delete", "post-delete")] event: &str,
) -> kindtest::Result {
    let (ns, hook) = (test(), as_hook(role(&stage.name, "get"), event));
    Chart::new(&[&config_map("settings"), &hook], &[]).on(&ns).install().await?.uninstall().await?;
    assert!(stage.get(&hook).await.is_object());
    ns.close().await?;
    stage.assert_gone(&[&hook]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn the_hook_of_an_install_that_helm_has_undone_goes_with_its_test(stage: Stage) -> kindtest::Result {
    let (ns, hook) = (test(), as_hook(role(&stage.name, "get"), "pre-install"));
    let chart = Chart::new(&[&hook, &config_map("Not_A_Name")], &[]);
    let undoes = if std::env::var("KINDTEST_HELM_MAJOR").is_ok_and(|it| it == "3") {
        "--atomic"
    } else {
        "--rollback-on-failure"
    };
    assert_says(&chart.on(&ns).arg(undoes).install().await.unwrap_err(), &["has been uninstalled"]);
    assert!(stage.get(&hook).await.is_object());
    ns.close().await?;
    stage.assert_gone(&[&hook]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn owners_go_before_their_children(stage: Stage) -> kindtest::Result {
    async fn keeps_a_child(client: kube::Client) {
        let maps = Api::<ConfigMap>::default_namespaced(client);
        loop {
            let (parent, child) =
                (maps.get_opt("parent").await.unwrap(), maps.get_opt("child").await.unwrap());
            if child.is_some_and(|it| it.metadata.deletion_timestamp.is_some()) {
                assert!(parent.is_none(), "the child was deleted first");
                let_go(&maps, "child").await;
            } else if let Some(parent) = parent {
                let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent.metadata.uid});
                let child =
                    with(held(config_map("child")), &json!({"metadata": {"ownerReferences": [owner]}}));
                drop(maps.create(&PostParams::default(), &serde_json::from_value(child).unwrap()).await);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    let ns = test();
    let child = within(config_map("child"), ns.name());
    ns.spawn(keeps_a_child);
    ns.apply(config_map("parent")).await?;
    ns.objects::<ConfigMap>().named("child").created().await?;
    ns.close().await?;
    stage.assert_gone(&[&child]).await;
    Ok(())
}

/// It needs no stage, since it has nothing outside its namespace.
#[tokio::test]
async fn a_teardown_that_gets_on_may_take_longer_than_one_that_does_not() -> kindtest::Result {
    async fn lets_one_go_every_three_seconds(client: kube::Client) {
        let maps = Api::<ConfigMap>::default_namespaced(client);
        loop {
            tokio::time::sleep(Duration::from_secs(3)).await;
            let mut all = maps.list(&ListParams::default()).await.unwrap().into_iter().map(|it| it.metadata);
            if let Some(map) = all.find(|it| it.deletion_timestamp.is_some()) {
                let_go(&maps, &map.name.unwrap()).await;
            }
        }
    }
    let ns = TestNamespace::create().await?;
    ns.spawn(lets_one_go_every_three_seconds);
    ns.apply(
        (0..13)
            .map(|number| held(config_map(&format!("map-{number}"))))
            .fold(Manifest::default(), Manifest::and),
    )
    .await?;
    ns.close().await
}

#[rstest]
#[tokio::test]
async fn a_held_object_fails_its_test_delays_no_other_and_is_cleared_by_the_next(
    stage: Stage,
) -> kindtest::Result {
    let (earlier, role, definition) = (test(), role(&stage.name, "get"), definition(&stage.name, &["v1"]));
    earlier.apply(all(&[&role, &held(definition.clone())])).await?;
    let closing = tokio::spawn(earlier.close());
    crate::until("the role to go", async || stage.get(&role).await.is_null()).await;
    assert!(!closing.is_finished());
    let error = closing.await.unwrap().unwrap_err();
    assert_says(
        &error,
        &[&format!("widgets.{}.example.com is held by finalizer example.com/held\n", stage.name)],
    );

    let later = test();
    later.apply(all(&[&definition, &widget(&stage.name)])).await?;
    later.close().await?;
    stage.assert_gone(&[&definition]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_failed_tests_finalizers_are_stripped_outside_too_and_contents_first(
    stage: Stage,
) -> kindtest::Result {
    let (failed, definition) = (test(), definition(&stage.name, &["v1"]));
    let (role, widget) = (held(role(&stage.name, "get")), within(widget(&stage.name), "default"));
    failed.apply(all(&[&role, &held(definition.clone())])).await?;
    stage.create(&held(widget.clone())).await;
    let _failure = failed.jobs().named("absent").object().await.unwrap_err();
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(failed))).unwrap_err();
    assert_says(
        panic.downcast_ref::<String>().unwrap(),
        &["freed by stripping", "widget blue was held", "clusterrole"],
    );
    stage.assert_gone(&[&role, &definition]).await;

    // Had Kubernetes' own finalizer been stripped, the Widget would be back now.
    let later = test();
    later.apply(definition).await?;
    stage.assert_gone(&[&widget]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_selector_of_expressions_brings_in_no_other_pods_logs(stage: Stage) -> kindtest::Result {
    let ns = simulated().create().await?;
    let mut operator = support::server("Deployment", "operator", support::FOREVER, &json!({}));
    operator["spec"]["selector"] =
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [stage.name, "operator"]}]});
    let real = TestNamespace::builder().cluster(Cluster::builder().simulating()).create().await?;
    ns.apply(all(&[&within(operator, real.name())])).await?;
    real.pods()
        .create(PodBuilder::new("bystander").shell("while sleep 0.1; do echo gossip; done"))
        .await?
        .log_line("gossip")
        .await?;
    let error = ns.jobs().named("never").created().within(Duration::from_secs(2)).await.unwrap_err();
    assert!(!error.to_string().contains("gossip"), "{error}");
    ns.close().await
}

/// An ownerless one would stay for ever if the process were killed while it waits.
#[rstest]
#[tokio::test]
async fn the_canaries_of_a_policy_belong_to_the_tests_namespace(sim: TestNamespace) -> kindtest::Result {
    use futures::{StreamExt, TryStreamExt};
    use kindtest::k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy;
    use kindtest::kube::api::{Api, ListParams, ResourceExt, WatchEvent, WatchParams};

    let (name, policies) =
        (sim.name().to_owned(), Api::<ValidatingAdmissionPolicy>::all(sim.cluster().client()?));
    let before = policies.list(&ListParams::default()).await?.metadata.resource_version.unwrap();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    let spec =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    let version = "admissionregistration.k8s.io/v1";
    sim.apply(json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": spec})).await?;
    sim.close().await?;

    let is_own_canary = |event: &WatchEvent<ValidatingAdmissionPolicy>| {
        matches!(event, WatchEvent::Added(it) if it.name_any().starts_with("kindtest-canary-")
            && it.owner_references().iter().any(|owner| owner.name == name))
    };
    let events = policies.watch(&WatchParams::default().timeout(30), &before).await?;
    let canaries: Vec<_> =
        events.try_filter(|it| std::future::ready(is_own_canary(it))).take(2).try_collect().await?;
    assert_eq!(canaries.len(), 2, "one follows the apply, and one the removal");
    Ok(())
}
