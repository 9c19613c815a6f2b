//! `statefulset.go`: what becomes of claims.

use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim};
use kindtest::prelude::*;
use kindtest::{Handle, Result};
use serde_json::Value;
use support::objects::config_map;

use crate::statefulsets::{started, web};

scenarios! {
    simulated, sim:
    they_go_with_the_set,
    they_go_when_it_is_scaled_down,
    one_with_another_controller_is_spared,
    they_go_with_the_set_after_a_pod_was_orphaned,
    they_go_when_it_is_scaled_down_after_a_pod_was_orphaned,
    other_owners_of_a_claim_are_respected,
    a_pending_pods_claim_is_made_again,
}

fn deleting(when: &str) -> Value {
    json!({"persistentVolumeClaimRetentionPolicy": {when: "Delete"}})
}

fn with_claims(replicas: u32) -> StatefulSetBuilder {
    web(replicas).claim("data", "/data")
}

fn claim(sim: &TestNamespace, ordinal: u32) -> Handle<PersistentVolumeClaim> {
    sim.objects().named(&format!("data-web-{ordinal}"))
}

async fn claims_become(sim: &TestNamespace, ordinals: &[u32]) -> Result {
    let claims = sim.objects::<PersistentVolumeClaim>().all().count(ordinals.len()).await?;
    let mut names: Vec<_> = claims.iter().map(Handle::name).collect();
    names.sort_unstable();
    assert_eq!(names, ordinals.iter().map(|ordinal| format!("data-web-{ordinal}")).collect::<Vec<_>>());
    // The controller makes no pod beside a claim that is still going, and does not look again.
    for ordinal in (0..3).filter(|ordinal| !ordinals.contains(ordinal)) {
        claim(sim, ordinal).absent().await?;
    }
    Ok(())
}

fn with_owners(owners: impl Into<Value>) -> Value {
    json!({"metadata": {"ownerReferences": owners.into()}})
}

async fn another_owner(sim: &TestNamespace, is_controller: bool) -> Result<Value> {
    let uid = sim.objects::<ConfigMap>().create(config_map("other")).await?.object().await?.metadata.uid;
    Ok(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": uid, "controller": is_controller}),
    )
}

pub async fn they_go_with_the_set(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(3).spec(deleting("whenDeleted"))).await?;
    claims_become(sim, &[0, 1, 2]).await?;
    let only_the_set = json!({"$exactly": [{"uid": web.object().await?.metadata.uid}]});
    sim.objects::<PersistentVolumeClaim>().all().matches(with_owners(only_the_set)).await?;
    web.delete().await?;
    claims_become(sim, &[]).await
}

pub async fn they_go_when_it_is_scaled_down(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(3).spec(deleting("whenScaled"))).await?;
    claims_become(sim, &[0, 1, 2]).await?;
    web.scale(1).await?;
    claims_become(sim, &[0]).await
}

pub async fn one_with_another_controller_is_spared(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(3)).await?;
    claim(sim, 1).patch(with_owners([another_owner(sim, true).await?])).await?;
    web.patch(json!({"spec": deleting("whenScaled")})).await?;
    web.scale(0).await?;
    claims_become(sim, &[1]).await?;
    claim(sim, 1).patch(with_owners(())).await?;
    web.scale(2).await?;
    web.ready().await?;
    claims_become(sim, &[0, 1]).await?;
    web.scale(1).await?;
    claims_become(sim, &[0]).await
}

pub async fn they_go_with_the_set_after_a_pod_was_orphaned(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(3).spec(deleting("whenDeleted"))).await?;
    web.pod(2).patch(with_owners(())).await?;
    web.pod(2).matches(with_owners([json!({"name": "web"})])).await?;
    web.delete().await?;
    claims_become(sim, &[]).await
}

pub async fn they_go_when_it_is_scaled_down_after_a_pod_was_orphaned(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(3).spec(deleting("whenScaled"))).await?;
    web.pod(2).patch(with_owners(())).await?;
    web.scale(1).await?;
    claims_become(sim, &[0]).await
}

pub async fn other_owners_of_a_claim_are_respected(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(4)).await?;
    let (set, other) = (
        json!({"name": "web", "controller": true, "blockOwnerDeletion": true}),
        another_owner(sim, false).await?,
    );
    let stale = json!({"apiVersion": "example.com/v1", "kind": "StatefulSet", "name": "gone", "uid": "1", "controller": true});
    claim(sim, 1).patch(with_owners([other.clone()])).await?;
    claim(sim, 3).patch(with_owners([stale.clone()])).await?;
    web.patch(json!({"spec": deleting("whenDeleted")})).await?;
    for (ordinal, owners) in (0..).zip([json!([set]), json!([other, set]), json!([set]), json!([stale])]) {
        claim(sim, ordinal).matches(with_owners(json!({"$exactly": owners}))).await?;
    }
    claim(sim, 0)
        .update(|claim| claim.metadata.owner_references.as_mut().unwrap()[0].controller = Some(false))
        .await?;
    web.patch(json!({"spec": deleting("whenScaled")})).await?;
    claim(sim, 0).matches(with_owners([set])).await?;
    web.delete().await?;
    claims_become(sim, &[1, 3]).await
}

pub async fn a_pending_pods_claim_is_made_again(sim: &TestNamespace) -> Result {
    let web = started(sim, with_claims(1)).await?;
    let (node, first) = (&sim.simulated_nodes()[0], claim(sim, 0));
    sim.drain(node).await?;
    web.pod(0).condition(Condition::is_false("PodScheduled")).await?;
    first.delete().await?;
    sim.objects::<Node>().named(node).patch(json!({"spec": {"unschedulable": null}})).await?;
    first.successor().created().await?;
    web.ready().await
}
