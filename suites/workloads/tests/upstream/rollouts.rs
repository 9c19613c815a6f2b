//! `statefulset.go`: updates.

use kindtest::Result;
use kindtest::prelude::*;

use crate::statefulsets::{by_force, started, web};

scenarios! {
    simulated, sim:
    it_rolls_forward_and_back,
    it_rolls_forward_and_back_with_claims,
    a_partition_makes_a_canary_and_then_phases,
    a_pod_below_the_partition_returns_old_after_a_clean_exit,
    a_pod_below_the_partition_returns_old_after_a_failed_exit,
    on_delete_updates_only_deleted_pods,
}

const OLD: &str = "busybox:1.37";
pub const NEW: &str = "busybox:1.38";

fn partition(ordinal: u32) -> serde_json::Value {
    json!({"updateStrategy": {"rollingUpdate": {"partition": ordinal}}})
}

/// The current revision and the one that it is updating to, once it has seen its latest spec.
async fn revisions(web: &StatefulSetHandle) -> Result<(String, String)> {
    let web =
        web.until(|web| web.status.as_ref().unwrap().observed_generation == web.metadata.generation).await?;
    let status = web.status.unwrap();
    Ok((status.current_revision.unwrap(), status.update_revision.unwrap()))
}

/// Waits for the rollout, and checks each replica's image and revision.
async fn has_rolled_out(web: &StatefulSetHandle, expected: [(&str, &str); 3]) -> Result {
    web.rolled_out().await?;
    for (ordinal, (image, revision)) in (0..).zip(expected) {
        let pod = json!({"metadata": {"labels": {"controller-revision-hash": revision}}, "spec": {"containers": [{"image": image}]}});
        web.pod(ordinal).matches(pod).await?;
    }
    Ok(())
}

async fn roll_forward_and_back(web: StatefulSetHandle) -> Result {
    let (original, _) = revisions(&web).await?;
    for image in [NEW, OLD] {
        web.pod(1).set_ready(false).await?;
        web.set_image("main", image).await?;
        let (current, update) = revisions(&web).await?;
        assert_ne!(current, update);
        web.pod(1).set_ready(true).await?;
        has_rolled_out(&web, [(image, &update); 3]).await?;
    }
    assert_eq!(revisions(&web).await?, (original.clone(), original));
    Ok(())
}

pub async fn it_rolls_forward_and_back(sim: &TestNamespace) -> Result {
    roll_forward_and_back(started(sim, web(3)).await?).await
}

pub async fn it_rolls_forward_and_back_with_claims(sim: &TestNamespace) -> Result {
    roll_forward_and_back(started(sim, web(3).claim("data", "/data")).await?).await
}

pub async fn a_partition_makes_a_canary_and_then_phases(sim: &TestNamespace) -> Result {
    let web = started(sim, web(3).spec(partition(3))).await?;
    web.set_image("main", NEW).await?;
    let (current, update) = revisions(&web).await?;
    let (old, new) = ((OLD, &*current), (NEW, &*update));
    has_rolled_out(&web, [old, old, old]).await?;
    for (ordinal, expected) in [(2, [old, old, new]), (1, [old, new, new]), (0, [new, new, new])] {
        web.patch(json!({"spec": partition(ordinal)})).await?;
        has_rolled_out(&web, expected).await?;
        web.pod(0).delete_with(by_force()).await?;
        web.pod(2).delete_with(by_force()).await?;
        has_rolled_out(&web, expected).await?;
    }
    web.matches(json!({"status": {"currentRevision": update}})).await
}

async fn delete_below_the_partition(sim: &TestNamespace, exit_code: u8) -> Result {
    sim.script([], PodScript::new().for_index(0).on_stop(Duration::ZERO, exit_code));
    let web = started(sim, web(3).spec(partition(1))).await?;
    let held = web.pod(0);
    held.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    web.set_image("main", NEW).await?;
    let (current, update) = revisions(&web).await?;
    let expected = [(OLD, &*current), (NEW, &*update), (NEW, &*update)];
    has_rolled_out(&web, expected).await?;
    held.delete_with(by_force().no_wait()).await?;
    web.matches("status: {readyReplicas: 2}").await?;
    held.patch(json!({"metadata": {"finalizers": null}})).await?;
    has_rolled_out(&web, expected).await
}

pub async fn a_pod_below_the_partition_returns_old_after_a_clean_exit(sim: &TestNamespace) -> Result {
    delete_below_the_partition(sim, 0).await
}

pub async fn a_pod_below_the_partition_returns_old_after_a_failed_exit(sim: &TestNamespace) -> Result {
    delete_below_the_partition(sim, 1).await
}

pub async fn on_delete_updates_only_deleted_pods(sim: &TestNamespace) -> Result {
    let web = started(sim, web(3).spec(json!({"updateStrategy": {"type": "OnDelete"}}))).await?;
    for image in [OLD, NEW] {
        web.set_image("main", image).await?;
        let (current, update) = revisions(&web).await?;
        assert_eq!(current == update, image == OLD);
        web.pods().matches(json!({"spec": {"containers": [{"image": OLD}]}})).await?;
        web.pods().delete_with(by_force()).await?;
        has_rolled_out(&web, [(image, &update); 3]).await?;
    }
    Ok(())
}
