//! Ends deleted pods through their nodes, where the kubelet does not.
//!
//! The kubelet acts on a deletion only after what it is doing to that pod: starting it, running a hook, or sitting
//! out the grace period after a failed probe.

use std::convert::Infallible;
use std::time::Duration;

use super::stall::StallTimer;
use crate::api::{Api, Collection, Removal};
use crate::base::together;
use crate::host::signals;
use crate::timeline::{Fields, Object, Record, Stage, Timeline};
use crate::{Cluster, Result};

/// A kubelet that is not held up stops a deleted pod's containers in about three seconds.
const OVERDUE: Duration = Duration::from_secs(6);
const LOOKING: Duration = Duration::from_millis(250);
/// Each runs the engine.
const AT_ONCE: usize = 8;

/// A pod, and its node.
pub(crate) struct Placed {
    node: String,
    namespace: String,
    name: String,
    uid: String,
}

impl Placed {
    pub fn of(pod: &Record) -> Self {
        let (node, namespace) = (pod.node().to_owned(), pod.namespace().to_owned());
        Self { node, namespace, name: pod.name.clone(), uid: pod.uid.clone() }
    }
}

/// Whether it has been deleted, and waits for its kubelet's word.
pub(crate) fn is_in_grace(pod: &Record) -> bool {
    pod.exists() && pod.latest["metadata"]["deletionGracePeriodSeconds"].count() > 0
}

/// Whether it was still starting, or had been stopped for a failed probe, when it was deleted.
fn may_hold_up_its_kubelet(timeline: &Timeline, pod: &Record) -> bool {
    let had_started = pod
        .first(Stage::Started)
        .zip(pod.terminating)
        .is_some_and(|(start, deletion)| start.seq < deletion.seq);
    !had_started
        || timeline.events_about(pod).any(|it| it.reason() == "Killing" && it.message().contains("probe"))
}

/// Those of the pods that are to be killed now.
pub(crate) fn overdue<'a>(
    progress: &StallTimer,
    timeline: &Timeline,
    pods: impl IntoIterator<Item = &'a Record>,
) -> Vec<Placed> {
    let has_stalled = progress.has_stalled_for(OVERDUE);
    // Killing takes CPU time from the kubelet, so after a signal it would only delay the pods that are stopping anyway.
    let is_urgent = |pod: &Record| signals::is_time_running_out() && may_hold_up_its_kubelet(timeline, pod);
    pods.into_iter()
        .filter(|pod| is_in_grace(pod) && (has_stalled || is_urgent(pod)))
        .map(Placed::of)
        .collect()
}

/// For as long as it is polled, kills the pods that are overdue.
pub(crate) async fn end_overdue(
    cluster: &Cluster,
    api: &Api,
    overdue: &(dyn Fn() -> Vec<Placed> + Sync),
) -> Infallible {
    loop {
        tokio::time::sleep(LOOKING).await;
        drop(kill(cluster, api, overdue()).await);
    }
}

/// Once nothing of a pod runs, its object can go without the kubelet's word. A pod on a node that kindtest did not
/// make, or cannot reach, is left to its kubelet.
pub(crate) async fn kill(cluster: &Cluster, api: &Api, pods: Vec<Placed>) -> Result {
    let kill = async |Placed { node, namespace, name, uid }: Placed| {
        if cluster.kill_sandbox(&api.context, &node, &uid).await.unwrap_or(false) {
            api.delete(&Collection::of("Pod", &namespace), &name, Some(&uid), Removal::Immediate).await?;
        }
        Ok(())
    };
    together::try_all(AT_ONCE, pods.into_iter().map(kill)).await.map(drop)
}
