//! Empties a namespace of its pods.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::killing::{self, Placed, is_in_grace};
use crate::api::{Api, Collection, Removal};
use crate::base::names::SIMULATED;
use crate::base::together::{self, ALL};
use crate::isolation::finalizers::is_held;
use crate::isolation::lock_table;
use crate::recorder::Recorder;
use crate::timeline::{Object, POD, Record, Timeline};
use crate::{Cluster, Context, Result, kinds};

const FEW_PODS: usize = 8;

/// How a wait for the deleted pods ends.
#[derive(PartialEq, Eq)]
enum Pods {
    Gone,
    NeedAnotherDelete,
}

/// Deletes the recorder's namespace, so that nothing new can start in it, and at once its pods.
/// Returns when those are gone or only held by a finalizer, without waiting for the namespace object.
/// `creates_pods` says that something other than a recorded workload, such as an operator, may be creating pods.
pub(crate) async fn delete_namespace_and_pods(
    cluster: &Cluster,
    api: &Api,
    recorder: &Recorder,
    creates_pods: bool,
) -> Result {
    let (namespace, context) = (&recorder.namespace, &api.context);
    let pods = Collection::of("Pod", namespace).all();
    // The pods' own grace periods must be on record first. If the watch is refused, `catch_up` says so after the deletes.
    drop(recorder.start_recording(context, pods.clone()).await);
    api.delete(&Collection::of("Namespace", ""), namespace, None, Removal::Background).await?;
    let is_active = |it: &Record| {
        it.exists() && it.kind != POD && kinds::is_workload(&it.kind) && !kinds::rules(&it.kind).is_final(it)
    };
    let mut may_grow = creates_pods || recorder.timeline().records().iter().any(is_active);
    let mut killed = HashSet::new();
    loop {
        delete_pods(api, recorder).await?;
        recorder.catch_up(context, &pods).await?;
        let mut longest_grace = Duration::ZERO;
        if !recorder.is_simulated() {
            longest_grace = kill_stragglers(cluster, context, recorder, &mut killed).await;
            end_pre_stop_hooks(cluster, api, recorder).await?;
            remove_nodeless(api, recorder).await?;
        }
        // A simulated pod that comes late starts no container, and goes with the namespace.
        if std::mem::take(&mut may_grow) && !recorder.is_simulated() {
            // A pod that was admitted just before the namespace's deletion can be stored after it.
            recorder.flush(context, &[&POD]).await?;
        }
        let outcome = |timeline: &Timeline| {
            let is_awaited = |pod: &&Record| pod.exists() && !(pod.terminating.is_some() && is_held(*pod));
            let mut alive = timeline.of_kind(&POD).filter(is_awaited).peekable();
            if alive.peek().is_none() {
                Some(Pods::Gone)
            } else {
                // Nobody ends the grace period of a simulated pod that its controller has deleted meanwhile.
                alive
                    .any(|pod| pod.terminating.is_none() || (recorder.is_simulated() && is_in_grace(pod)))
                    .then_some(Pods::NeedAnotherDelete)
            }
        };
        let mut settled = recorder.until_some(context, "its pods to be gone", outcome).await;
        if settled.is_err() && !longest_grace.is_zero() {
            settled =
                recorder.until_some(&context.overtime(longest_grace), "its pods to be gone", outcome).await;
        }
        if settled? == Pods::Gone {
            return Ok(());
        }
    }
}

/// Deletes a few recorded pods by name. Deleting the collection begins with a list, for which the API
/// server's cache can take 0.1 s to catch up; after a pod's own deletion it is up to date.
///
/// Simulated pods go by name however many they are. The server deletes a collection one by one, and a Job's controller
/// meanwhile gives the rest a grace period.
async fn delete_pods(api: &Api, recorder: &Recorder) -> Result {
    let pods: Vec<_> = recorder.timeline().of_kind(&POD).filter_map(Record::identity).collect();
    let how = if recorder.is_simulated() { Removal::Immediate } else { Removal::Quick };
    let count = pods.len();
    if count > 0
        && (count <= FEW_PODS || recorder.is_simulated())
        && api.delete_pods(&recorder.namespace, pods, how).await.is_ok()
    {
        return Ok(());
    }
    api.delete_all(&Collection::of("Pod", &recorder.namespace).all(), how).await
}

/// A pod whose deletion began with a longer grace period ignores a shorter one, and one deleted with
/// none runs on unseen. In kindtest's own clusters their containers are killed; for any other
/// cluster, this returns how long they may still take.
async fn kill_stragglers(
    cluster: &Cluster,
    context: &Context,
    recorder: &Recorder,
    killed: &mut HashSet<String>,
) -> Duration {
    let (mut containers, mut longest) = (Vec::new(), 0);
    for pod in
        recorder.timeline().of_kind(&POD).filter(|pod| pod.grace_period.is_some_and(|grace| grace != 1))
    {
        let running = pod.running_attempts();
        for attempt in running.filter(|_| pod.exists() || pod.grace_period == Some(0)) {
            longest = longest.max(pod.grace_period.unwrap_or_default());
            if killed.insert(attempt.runtime_id.clone()) {
                containers.push((pod.node().to_owned(), attempt.runtime_id.clone(), pod.exists()));
            }
        }
    }
    if !cluster.is_own() {
        return Duration::from_secs(longest.min(600));
    }
    let kill = async |(node, id, has_pod): &(String, String, bool)| {
        // It fails for one that has just stopped by itself.
        if cluster.kill_container(context, node, id).await.is_ok() && !has_pod {
            drop(cluster.await_container_end(context, node, id).await);
        }
    };
    together::all(ALL, containers.iter().map(kill)).await;
    Duration::ZERO
}

/// The kubelet sits out a `preStop` hook even when the container is dead, and keeps the pod meanwhile.
async fn end_pre_stop_hooks(cluster: &Cluster, api: &Api, recorder: &Recorder) -> Result {
    let is_in_hook = |pod: &&Record| {
        pod.exists()
            && pod.grace_period.is_some_and(|grace| grace > 1)
            && pod.containers().any(|it| it["lifecycle"]["preStop"].is_object())
    };
    let pods = recorder.timeline().of_kind(&POD).filter(is_in_hook).map(Placed::of).collect();
    killing::kill(cluster, api, pods).await
}

/// A pod that names a node which does not exist has no kubelet to confirm that it has stopped.
async fn remove_nodeless(api: &Api, recorder: &Recorder) -> Result {
    let is_unclaimed = |pod: &&Record| !pod.node().is_empty() && pod.condition("PodScheduled").is_none();
    let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
    for pod in recorder.timeline().of_kind(&POD).filter(is_unclaimed) {
        by_node.entry(pod.node().to_owned()).or_default().extend(pod.identity());
    }
    for (node, pods) in by_node {
        if matches!(api.get(&Collection::of("Node", ""), &node).await, Ok(None)) {
            api.delete_pods(&recorder.namespace, pods, Removal::Immediate).await?;
        }
    }
    Ok(())
}

/// For as long as it is polled, removes the simulated pods in those namespaces that are being deleted, and whose test is
/// over or is the one that leaves. They have no container, and may have no player any more.
pub(crate) async fn end_simulated(
    cluster: &Cluster,
    api: &Api,
    namespaces: &HashSet<String>,
    leaver: Option<&str>,
) -> std::convert::Infallible {
    if namespaces.is_empty() || !cluster.is_simulating() {
        return std::future::pending().await;
    }
    let is_abandoned = |pod: &&serde_json::Value| {
        let test = pod["spec"]["nodeSelector"][SIMULATED].as_str();
        pod.is_terminating()
            && test.is_some_and(|test| Some(test) == leaver || !lock_table::is_live(cluster.folder(), test))
    };
    loop {
        for namespace in namespaces {
            let pods = api.list(&Collection::of("Pod", namespace).all()).await.unwrap_or_default();
            let pods = pods
                .iter()
                .filter(is_abandoned)
                .map(|it| (it.name().to_owned(), it.uid().to_owned()))
                .collect();
            drop(api.delete_pods(namespace, pods, Removal::Immediate).await);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
