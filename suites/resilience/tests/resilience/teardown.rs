//! What could hold a namespace up, or outlive its test.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kindtest::prelude::*;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use rstest::rstest;
use support::child::{Child, Signal, told};
use support::{FOREVER, assert_emptied, assert_says};

use crate::{Machine, under, victim};

#[rstest]
#[tokio::test]
async fn a_deployment_in_a_namespace_that_the_test_made_is_torn_down(ns: TestNamespace) -> kindtest::Result {
    let name = format!("x-{}", ns.name());
    // A long grace period, and a process that ignores SIGTERM.
    let mut web = support::server("Deployment", "web", "sleep 600", &json!({}));
    web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 300.into();
    web["metadata"]["namespace"] = name.clone().into();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    ns.apply(Manifest::from(namespace).and(web).allow_other_namespaces()).await?;
    let cluster = ns.cluster().clone();
    PodManager::new(cluster.client()?, &name).all().started().await?;
    ns.close().await?;
    assert_emptied(&cluster, &name).await;
    kindtest::Manager::<Namespace>::new(cluster.client()?, "default").named(&name).absent().await
}

#[rstest]
#[tokio::test]
async fn a_pod_in_the_middle_of_a_pre_stop_sleep_is_torn_down(ns: TestNamespace) -> kindtest::Result {
    let pod = PodBuilder::new("pod").shell(FOREVER).pod_spec(json!({"terminationGracePeriodSeconds": 300}));
    let pod = ns
        .pods()
        .create(pod.container(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 50}}}})))
        .await?;
    pod.started().await?;
    assert_eq!(pod.delete().within(Duration::from_secs(2)).await.unwrap_err().kind(), ErrorKind::TimedOut);
    ns.close().await
}

#[rstest]
#[case::in_a_post_start_hook(json!({"lifecycle": {"postStart": {"exec": {"command": ["sleep", "600"]}}}}), "Started")]
#[case::after_a_failed_probe(json!({"livenessProbe": {"exec": {"command": ["false"]}, "periodSeconds": 1}}), "Killing")]
#[tokio::test]
async fn a_pod_that_holds_up_its_kubelet_is_torn_down(
    ns: TestNamespace,
    #[case] container: serde_json::Value,
    #[case] reason: &str,
) -> kindtest::Result {
    let (cluster, name) = (ns.cluster().clone(), ns.name().to_owned());
    crate::hold_up_the_kubelet(&ns, container, reason).await?;
    ns.close().await?;
    assert_emptied(&cluster, &name).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn in_another_tests_namespace_only_its_own_pod_is_killed(ns: TestNamespace) -> kindtest::Result {
    let host = TestNamespace::create().await?;
    let patient =
        PodBuilder::new("patient").shell(FOREVER).pod_spec(json!({"terminationGracePeriodSeconds": 300}));
    host.pods().create(patient).await?.started().await?;
    support::raw::<Pod>(&host).delete("patient", &DeleteParams::default()).await?;

    let hook = json!({"lifecycle": {"postStart": {"exec": {"command": ["sleep", "600"]}}}});
    let mut guest = support::server("Deployment", "guest", "sleep 600", &hook);
    guest["metadata"]["namespace"] = host.name().into();
    ns.apply(Manifest::from(guest).allow_other_namespaces()).await?;
    crate::await_event(&host, "reason=Started,involvedObject.name!=patient").await?;
    ns.close().await?;
    assert_eq!(support::pod_names(host.cluster(), host.name()).await, ["patient"]);
    assert_eq!(support::node::containers(host.cluster(), host.name()).len(), 2);
    Ok(())
}

/// Kubernetes' own controller cannot be made to miss a deletion, so one that acts only after a change stands in for it.
#[rstest]
#[tokio::test]
async fn a_crd_goes_though_its_controller_has_missed_the_deletion(
    ns: TestNamespace,
    #[values(true, false)] by_teardown: bool,
) -> kindtest::Result {
    let group = format!("{}.example.com", ns.name());
    let name = format!("naps.{group}");
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    ns.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": name, "finalizers": ["example.com/asleep"]},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "naps", "kind": "Nap"}, "versions": [version]},
    }))
    .await?;
    let (definition, all) = (
        ns.objects::<CustomResourceDefinition>().named(&name),
        Api::<CustomResourceDefinition>::all(ns.cluster().client()?),
    );
    let controller = async {
        let has_changed = async || Ok(all.get(&name).await?.annotations().get("kindtest/emptied").map(drop));
        Context::new().poll_until("a change", Duration::from_millis(100), has_changed).await?;
        all.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}})))
            .await?;
        Ok(())
    };
    let removal = async { if by_teardown { ns.close().await } else { definition.delete().await } };
    tokio::try_join!(removal, controller)?;
    assert!(all.get_opt(&name).await?.is_none());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn teardown_awaits_a_finalizer_that_was_set_through_the_raw_client(
    ns: TestNamespace,
) -> kindtest::Result {
    let (maps, name) = (support::raw::<ConfigMap>(&ns), ns.name().to_owned());
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.com/held"]}});
    maps.create(&PostParams::default(), &serde_json::from_value(held)?).await?;
    let held = kindtest::Manager::<ConfigMap>::new(ns.client(), &name).named("held");
    let mut closing = Box::pin(ns.close());
    tokio::select! {
        closed = &mut closing => panic!("teardown did not wait: {closed:?}"),
        deleted = held.until(|map| map.metadata.deletion_timestamp.is_some()) => drop(deleted?),
    }
    maps.patch("held", &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}})))
        .await?;
    closing.await
}

#[tokio::test]
async fn a_failed_tests_namespace_is_freed_of_finalizers() -> kindtest::Result {
    let (status, output) = Child::run(victim("is_held_by_a_finalizer").env("ENDING", "panic")).await;
    assert!(!status.success());
    assert_says(
        &output,
        &["on purpose", "freed by stripping", "configmap held was held by finalizer example.com/map"],
    );
    let (cluster, namespace) = (Cluster::shared().await?, told(&output, "namespace"));
    assert_emptied(&cluster, &namespace).await;
    assert_eq!(Api::<ConfigMap>::namespaced(cluster.client()?, &namespace).get_opt("held").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_killed_tests_release_is_removed_before_the_next_install() -> kindtest::Result {
    let machine = Machine::new().await;
    let (role, roles) =
        (format!("killed-{}", std::process::id()), Api::<ClusterRole>::all(machine.cluster.client()?));
    let mut child = Child::start(
        machine
            .victim("installs_a_chart")
            .env("ROLE", &role)
            .env("BLOCK", "1")
            .env("HELM_KUBEAPISERVER", "https://127.0.0.1:1"),
    );
    child.says("installed=").await;
    child.signal(Signal::KILL);
    child.finish().await;
    roles.get(&role).await?;
    crate::passes(machine.victim("installs_a_chart").env("ROLE", &role)).await;
    assert_eq!(roles.get_opt(&role).await?, None);
    Ok(())
}

#[rstest]
#[case::soft("-Sn 40", true, "1 passed")]
#[case::hard("-n 24", false, "may open 24 files: raise `ulimit -n`")]
#[tokio::test]
async fn the_limit_on_open_files(#[case] limit: &str, #[case] passes: bool, #[case] message: &str) {
    let (machine, script) = (Machine::new().await, format!(r#"ulimit {limit}; exec "$@""#));
    let (status, output) =
        Child::run(&mut under(&["sh", "-c", &script, "sh"], &machine.victim("opens_many_namespaces"))).await;
    assert_eq!(status.success(), passes, "{output}");
    assert_says(&output, &[message]);
    machine.passes("sweeps").await;
}

#[tokio::test]
async fn tearing_down_many_objects_takes_few_descriptors() {
    crate::passes(&mut under(
        &["sh", "-c", r#"ulimit -n 100; exec "$@""#, "sh"],
        &victim("creates_many_objects"),
    ))
    .await;
}
