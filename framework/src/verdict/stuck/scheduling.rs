//! Pods that no node will take.

use std::collections::HashSet;
use std::time::Duration;

use super::{Obstacle, fitting};
use crate::base::text;
use crate::timeline::{Fields, Object, POD, Record, Timeline};
use crate::verdict::{pending, pod};

/// `None` unless the scheduler has refused the pod, and nothing under way can be expected to change that.
pub(super) fn unschedulable(timeline: &Timeline, pod: &Record) -> Option<Obstacle> {
    let (mut since, message) = (pod.unschedulable_since?, pod.condition("PodScheduled")?["message"].text());
    let has_nominated_node = !pod.latest["status"]["nominatedNodeName"].text().is_empty();
    let awaits_volume = || {
        pending::claims(timeline, pod).any(|(_, event)| event.is_some_and(|it| it.reason() == "Provisioning"))
    };
    let is_too_large = || {
        timeline
            .nodes
            .get(message)
            .is_some_and(|nodes| fitting::is_too_large(&pod.latest["spec"], message, nodes))
    };
    let lacks_ports = have_siblings_taken_its_ports(timeline, pod, message);
    let may_get_room = waits_for_room(message) && !lacks_ports && !is_too_large();
    if may_get_room || has_nominated_node || awaits_new_node(timeline, pod) || awaits_volume() {
        return None;
    }
    let is_kept_out_by_pods =
        lacks_ports || message.contains("anti-affinity") || message.contains("topology spread");
    if is_kept_out_by_pods {
        let placed = || timeline.of_kind(&POD).filter(|other| !other.node().is_empty());
        let will_leave = |other: &Record| {
            other.exists()
                && other.finished().is_none()
                && (other.terminating.is_some() || !pod::restarts_always(other))
        };
        if placed().any(will_leave) {
            return None;
        }
        // The scheduler needs a moment to try again once the pod in the way has left.
        since = placed().filter_map(|other| other.finished().or(other.deleted)).fold(since, Ord::max);
    }
    if let Some(obstacle) = unbound_claim(timeline, pod, since.at).filter(|_| message.contains("unbound")) {
        return Some(obstacle);
    }
    let advice = if lacks_ports {
        "a node has each host port once: run fewer such pods, or leave out hostPort"
    } else {
        "compare the pod's node selector, affinity, claims and requests with the nodes"
    };
    Some(Obstacle::new(pod, "Unschedulable", message, since.at, advice))
}

/// The scheduler says only that a claim is unbound. The claim's Events say why.
fn unbound_claim(timeline: &Timeline, pod: &Record, since: Duration) -> Option<Obstacle> {
    pending::claims(timeline, pod).find_map(|(claim, event)| {
        let event = event.filter(|it| {
            matches!(it.reason(), "ProvisioningFailed" | "ExternalProvisioning" | "FailedBinding")
        })?;
        let message = format!("{} is unbound: {}", text::name("claim", &claim), event.message());
        Some(Obstacle::new(pod, "Unschedulable", &message, since, pending::CHECK_STORAGE))
    })
}

/// Whether each node that lacks a host port for the pod has given it to a pod of the same namespace, and no node
/// merely lacks room. Another test's pod would leave in time.
fn have_siblings_taken_its_ports(timeline: &Timeline, pod: &Record, message: &str) -> bool {
    let Some((before, _)) = message.split_once(" node(s) didn't have free ports") else { return false };
    let lacking: usize = before.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(usize::MAX);
    let host_ports = |pod: &Record| -> HashSet<_> {
        let ports = pod.containers().flat_map(|container| container["ports"].items());
        ports.filter_map(|it| Some((it["hostPort"].as_u64()?, it["protocol"].to_string()))).collect()
    };
    let wanted = host_ports(pod);
    let holders = timeline.of_kind(&POD).filter(|it| it.is_active() && !host_ports(it).is_disjoint(&wanted));
    let nodes: HashSet<_> = holders.map(Record::node).filter(|node| !node.is_empty()).collect();
    nodes.len() >= lacking && !message.contains("Insufficient ") && !message.contains("Too many pods")
}

/// From Kubernetes 1.34, the scheduler looks for pods to preempt only on nodes that would fit this one once emptied.
/// For a pod that may not preempt, it does not look.
pub(crate) fn waits_for_room(message: &str) -> bool {
    ["Insufficient ", "Too many pods", "free ports"].iter().any(|lack| message.contains(lack))
        && ["No preemption victims found", "not eligible"].iter().any(|sign| message.contains(sign))
}

/// Whether the cluster autoscaler or Karpenter has last said that it is adding a node for the pod.
fn awaits_new_node(timeline: &Timeline, pod: &Record) -> bool {
    let is_adding = |reason: &str| match reason {
        "TriggeredScaleUp" | "Nominated" => Some(true),
        "NotTriggerScaleUp" | "FailedScaleUp" => Some(false),
        _ => None,
    };
    let said =
        timeline.events_about(pod).filter_map(|event| Some((event.recency(), is_adding(event.reason())?)));
    said.max().is_some_and(|(_, is_adding)| is_adding)
}
