//! What Kubernetes promises of StatefulSets, and that kindtest sees it.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use kindtest::prelude::*;
use kube::api::ListParams;
use rstest::rstest;
use serde_json::Value;
use support::{assert_says, fixture, pod_names, raw};

/// `fixtures/web.yaml` with more in its spec, once it is ready.
async fn web(
    ns: &TestNamespace,
    replicas: u32,
    change: impl FnOnce(&mut Value),
) -> kindtest::Result<StatefulSetHandle> {
    let [service, mut set] = fixture("web.yaml").var("REPLICAS", replicas).objects()?.try_into().unwrap();
    change(&mut set.data["spec"]);
    let web = ns.statefulsets().create(Manifest::from(service).and(set)).await?;
    web.ready().await?;
    Ok(web)
}

fn with_data(spec: &mut Value) {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    spec["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data"}]);
}

fn set_version(web: &StatefulSetHandle, version: &'static str) -> kindtest::Wait {
    web.update_template(move |pod| {
        pod.spec.as_mut().unwrap().containers[0].env.as_mut().unwrap()[0].value = Some(version.into());
    })
}

async fn versions(web: &StatefulSetHandle, ordinals: std::ops::Range<u32>) -> kindtest::Result<String> {
    let mut versions = String::new();
    for ordinal in ordinals {
        versions += json!(web.pod(ordinal).object().await?)["spec"]["containers"][0]["env"][0]["value"]
            .as_str()
            .unwrap();
    }
    Ok(versions)
}

#[rstest]
#[tokio::test]
async fn it_rolls_forward_and_back_from_the_highest_ordinal(sim: TestNamespace) -> kindtest::Result {
    let web = web(&sim, 2, |_| ()).await?;
    let revision = web.object().await?.status.unwrap().current_revision;
    for (version, seen) in [("2", "22"), ("1", "11")] {
        set_version(&web, version).await?;
        web.rolled_out().await?;
        assert_eq!(versions(&web, 0..2).await?, seen);
    }
    assert_eq!(web.object().await?.status.unwrap().current_revision, revision);
    web.lifecycle().await?.expect_start_order([0, 1, 1, 0, 1, 0])?.expect_stop_order([1, 0, 1, 0])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_partition_makes_a_canary_whatever_the_start_ordinal(
    sim: TestNamespace,
    #[values(0, 5)] start: u32,
) -> kindtest::Result {
    let web = web(&sim, 2, |spec| spec["ordinals"] = json!({"start": start})).await?;
    web.patch(json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}})).await?;
    set_version(&web, "2").await?;
    web.rolled_out().await?;
    assert_eq!(versions(&web, start..start + 2).await?, "12");
    web.patch(json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}})).await?;
    web.rolled_out().await?;
    assert_eq!(versions(&web, start..start + 2).await?, "22");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn on_delete_rolls_out_only_as_pods_are_deleted(sim: TestNamespace) -> kindtest::Result {
    let web = web(&sim, 1, |spec| spec["updateStrategy"] = json!({"type": "OnDelete"})).await?;
    set_version(&web, "2").await?;
    web.ready().await?;
    assert_says(
        &web.rolled_out().within(Duration::from_secs(1)).await.unwrap_err(),
        &["OnDelete", "0/1 updated"],
    );
    web.pod(0).delete().await?;
    web.rolled_out().await?;
    assert_eq!(versions(&web, 0..1).await?, "2");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn ready_waits_for_min_ready_seconds(sim: TestNamespace) -> kindtest::Result {
    let web = web(&sim, 0, |spec| spec["minReadySeconds"] = json!(600)).await?;
    web.scale(1).await?;
    web.until(|set| set.status.as_ref().unwrap().ready_replicas == Some(1)).await?;
    assert_says(&web.ready().within(Duration::from_secs(1)).await.unwrap_err(), &["1/1 ready, 0 available"]);
    web.patch(json!({"spec": {"minReadySeconds": 1}})).await?;
    web.ready().await
}

async fn break_first_pod(web: &StatefulSetHandle) -> kindtest::Result {
    web.pod(0).set_ready(false).await?;
    web.until(|set| set.status.as_ref().unwrap().ready_replicas.unwrap_or(0) == 0).await.map(drop)
}

#[rstest]
#[tokio::test]
async fn ordered_scaling_halts_at_an_unhealthy_pod(sim: TestNamespace) -> kindtest::Result {
    let web = web(&sim, 1, |_| ()).await?;
    break_first_pod(&web).await?;
    web.scale(3).await?;
    web.stays(|set| set.status.as_ref().unwrap().replicas == 1, Duration::from_secs(3)).await?;
    web.pod(0).set_ready(true).await?;
    web.ready().await?;
    web.scale(0).await?;
    web.ready().await?;
    web.lifecycle().await?.expect_start_order([0, 1, 2])?.expect_stop_order([2, 1, 0])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn burst_scaling_passes_an_unhealthy_pod(sim: TestNamespace) -> kindtest::Result {
    let web = web(&sim, 1, |spec| spec["podManagementPolicy"] = json!("Parallel")).await?;
    break_first_pod(&web).await?;
    web.scale(3).await?;
    web.until(|set| set.status.as_ref().unwrap().ready_replicas == Some(2)).await?;
    web.was_ready().await?;
    web.scale(0).await?;
    web.pods().gone().await?;
    web.lifecycle().await?.expect_most_alive(3)?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn identity_and_data_survive_a_restart(ns: TestNamespace) -> kindtest::Result {
    let web = web(&ns, 1, with_data).await?;
    let before = web.pod(0);
    before.exec(["sh", "-c", "hostname > /data/name"]).await?;
    web.restart().await?;
    web.rolled_out().await?;
    assert_says(&before.exec(["true"]).await.unwrap_err(), &["pod web-0 was replaced", "take a new one"]);
    assert_eq!(web.pod(0).exec(["sh", "-c", "cat /data/name; hostname"]).await?.stdout(), "web-0\nweb-0\n");
    Ok(())
}

#[rstest]
#[case::by_default("Retain", 2)]
#[case::or_not("Delete", 0)]
#[tokio::test]
async fn claims_are_retained(
    sim: TestNamespace,
    #[case] policy: &str,
    #[case] left: usize,
) -> kindtest::Result {
    let web = web(&sim, 2, with_data).await?;
    web.patch(json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy, "whenDeleted": policy}}})).await?;
    let claims = web.claims().await?;
    assert_eq!(claims.iter().map(kindtest::Handle::name).collect::<Vec<_>>(), ["data-web-0", "data-web-1"]);
    web.scale(1).await?;
    web.pod(1).absent().await?;
    assert_eq!(pod_names(sim.cluster(), sim.name()).await, ["web-0"]);
    web.delete().await?;
    for claim in &claims[left..] {
        claim.gone().await?;
    }
    assert_eq!(web.claims().await?.len(), left);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn it_is_deleted_with_its_service_and_claims_on_request(ns: TestNamespace) -> kindtest::Result {
    let web = web(&ns, 1, with_data).await?;
    web.delete_with([Dependent::Service, Dependent::Claims]).await?;
    assert_eq!(pod_names(ns.cluster(), ns.name()).await, [""; 0]);
    assert_eq!(raw::<Service>(&ns).get_opt("web").await?, None);
    assert_eq!(raw::<PersistentVolumeClaim>(&ns).list(&ListParams::default()).await?.items, []);
    web.was_ready().await
}

#[rstest]
#[tokio::test]
async fn a_claim_binds_at_its_first_consumer(ns: TestNamespace) -> kindtest::Result {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    let claim = ns.objects::<PersistentVolumeClaim>().create(claim).await?;
    claim.event("WaitForFirstConsumer").await?;
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    ns.jobs().create(JobBuilder::new("consumer").pod_spec(volumes)).await?;
    claim.matches("status: {phase: Bound}").await.map(drop)
}
