//! `statefulset.go`: identity, scaling and ordinals.

use kindtest::Result;
use kindtest::prelude::*;

scenarios! {
    simulated, sim:
    it_adopts_an_orphan_and_releases_a_stranger,
    a_lost_pod_returns_while_its_successor_is_unready,
    ordered_scaling_halts_at_an_unready_pod,
    parallel_scaling_passes_an_unready_pod,
    it_counts_its_available_replicas,
    availability_follows_min_ready_seconds,
    a_start_ordinal_is_set,
    the_start_ordinal_is_raised,
    the_start_ordinal_is_lowered,
    the_start_ordinal_is_removed,
}

scenarios! {
    real, ns:
    each_replica_keeps_its_name_and_its_data,
    a_pod_that_the_kubelet_rejects_is_replaced,
}

pub fn web(replicas: u32) -> StatefulSetBuilder {
    StatefulSetBuilder::new("web").replicas(replicas).port(80).ready_when(["true"])
}

pub async fn started(ns: &TestNamespace, web: StatefulSetBuilder) -> Result<StatefulSetHandle> {
    let web = ns.statefulsets().create(web).await?;
    web.ready().await?;
    Ok(web)
}

pub fn by_force() -> Deletion {
    Deletion::new().grace_period(Duration::ZERO)
}

async fn pod_names(web: &StatefulSetHandle) -> Result<Vec<String>> {
    let mut names: Vec<_> = web.pods().list().await?.iter().map(|pod| pod.name().to_owned()).collect();
    names.sort();
    Ok(names)
}

pub async fn each_replica_keeps_its_name_and_its_data(ns: &TestNamespace) -> Result {
    let web = started(ns, web(3).claim("data", "/data")).await?;
    for ordinal in 0..3 {
        let identity = json!({"metadata": {"labels": {"apps.kubernetes.io/pod-index": ordinal.to_string()}}, "spec": {"subdomain": "web"}});
        web.pod(ordinal).matches(identity).await?;
        web.pod(ordinal).exec(["sh", "-c", "hostname >/data/name && ln -s name /data/link"]).await?;
    }
    for replicas in [0, 3] {
        web.scale(replicas).await?;
        web.ready().await?;
    }
    for ordinal in 0..3 {
        assert_eq!(web.pod(ordinal).read_file("/data/link").await?, format!("web-{ordinal}\n").as_bytes());
    }
    Ok(())
}

pub async fn it_adopts_an_orphan_and_releases_a_stranger(sim: &TestNamespace) -> Result {
    let web = started(sim, web(1).claim("data", "/data")).await?;
    let (pod, uid) = (web.pod(0), web.object().await?.metadata.uid);
    let owned = json!({"metadata": {"ownerReferences": [{"kind": "StatefulSet", "name": "web", "uid": uid, "controller": true}]}});
    pod.matches(owned.clone()).await?;
    pod.update(|pod| pod.metadata.owner_references = None).await?;
    pod.matches(owned.clone()).await?;
    let labels = pod.object().await?.metadata.labels;
    pod.update(|pod| pod.metadata.labels = None).await?;
    pod.matches("metadata: {ownerReferences: null}").await?;
    pod.patch(json!({"metadata": {"labels": labels}})).await?;
    pod.matches(owned).await
}

pub async fn a_lost_pod_returns_while_its_successor_is_unready(sim: &TestNamespace) -> Result {
    sim.script([], PodScript::new().for_index(1).unready());
    let web = sim.statefulsets().create(web(2).claim("data", "/data")).await?;
    web.pod(1).started().await?;
    web.pod(0).delete_with(by_force()).await?;
    web.pod(0).ready().await?;
    web.pod(1).condition(Condition::is_false("Ready")).await?;
    web.pod(1).set_ready(true).await?;
    web.ready().await
}

pub async fn ordered_scaling_halts_at_an_unready_pod(sim: &TestNamespace) -> Result {
    let web = started(sim, web(1)).await?;
    for (from, to) in [(1, 3), (3, 0)] {
        web.pods().set_ready(false).await?;
        web.matches("status: {readyReplicas: null}").await?;
        web.scale(to).await?;
        web.stays(move |web| json!(web.status)["replicas"] == from, Duration::from_secs(3)).await?;
        // The lowest ordinal is mended last, so that no pod is deleted before its turn to be mended.
        for ordinal in (0..from).rev() {
            web.pod(ordinal).set_ready(true).await?;
        }
        web.ready().await?;
    }
    web.lifecycle().await?.expect_start_order([0, 1, 2])?.expect_stop_order([2, 1, 0]).map(drop)
}

pub async fn parallel_scaling_passes_an_unready_pod(sim: &TestNamespace) -> Result {
    let web = started(sim, web(1).spec(json!({"podManagementPolicy": "Parallel"}))).await?;
    web.pod(0).set_ready(false).await?;
    web.scale(3).await?;
    web.matches("status: {replicas: 3, readyReplicas: 2}").await?;
    web.pod(0).set_ready(true).await?;
    web.ready().await?;
    web.pods().set_ready(false).await?;
    web.scale(0).await?;
    web.pods().gone().await?;
    web.matches("status: {replicas: 0}").await
}

pub async fn a_pod_that_the_kubelet_rejects_is_replaced(ns: &TestNamespace) -> Result {
    let port = json!({"ports": [{"containerPort": 80, "hostPort": 21017}]});
    let rival = ns.pods().create(PodBuilder::new("rival").shell("sleep 600").container(port.clone())).await?;
    rival.started().await?;
    let node = json!({"nodeName": rival.object().await?.spec.unwrap().node_name});
    let web = ns.statefulsets().create(StatefulSetBuilder::new("web").container(port).pod_spec(node)).await?;
    let rejected = ns.pods().named("web-0");
    assert_eq!(rejected.failed().await?.reason(), "NodePorts");
    rejected.gone().await?;
    rival.delete_with(by_force()).await?;
    web.ready().await
}

pub async fn it_counts_its_available_replicas(sim: &TestNamespace) -> Result {
    sim.statefulsets().create(web(1)).await?.matches("status: {availableReplicas: 1}").await
}

pub async fn availability_follows_min_ready_seconds(sim: &TestNamespace) -> Result {
    let web = sim.statefulsets().create(web(2).spec(json!({"minReadySeconds": 3600}))).await?;
    web.matches("status: {readyReplicas: 1}").await?;
    web.stays(|web| json!(web.status)["availableReplicas"] == 0, Duration::from_secs(3)).await?;
    for (seconds, available) in [(2, 2), (3600, 0), (0, 2)] {
        web.patch(json!({"spec": {"minReadySeconds": seconds}})).await?;
        web.matches(json!({"status": {"availableReplicas": available}})).await?;
    }
    Ok(())
}

pub async fn a_start_ordinal_is_set(sim: &TestNamespace) -> Result {
    let web = started(sim, web(2)).await?;
    assert_eq!(pod_names(&web).await?, ["web-0", "web-1"]);
    web.patch(json!({"spec": {"ordinals": {"start": 2}, "replicas": 3}})).await?;
    web.ready().await?;
    assert_eq!(pod_names(&web).await?, ["web-2", "web-3", "web-4"]);
    Ok(())
}

async fn move_the_start(sim: &TestNamespace, from: u32, to: Option<u32>) -> Result<Vec<String>> {
    let web = started(sim, web(2).spec(json!({"ordinals": {"start": from}}))).await?;
    assert_eq!(pod_names(&web).await?, [from, from + 1].map(|ordinal| format!("web-{ordinal}")));
    web.patch(json!({"spec": {"ordinals": to.map(|start| json!({"start": start}))}})).await?;
    web.ready().await?;
    pod_names(&web).await
}

pub async fn the_start_ordinal_is_raised(sim: &TestNamespace) -> Result {
    assert_eq!(move_the_start(sim, 2, Some(4)).await?, ["web-4", "web-5"]);
    Ok(())
}

pub async fn the_start_ordinal_is_lowered(sim: &TestNamespace) -> Result {
    assert_eq!(move_the_start(sim, 3, Some(2)).await?, ["web-2", "web-3"]);
    Ok(())
}

pub async fn the_start_ordinal_is_removed(sim: &TestNamespace) -> Result {
    assert_eq!(move_the_start(sim, 3, None).await?, ["web-0", "web-1"]);
    Ok(())
}
