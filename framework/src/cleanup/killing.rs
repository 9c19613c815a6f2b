//! Ends deleted pods through their nodes, where the kubelet does not.
//!
//! The kubelet acts on a deletion only after what it is doing to that pod: starting it, running a hook, or sitting
//! out the grace period after a failed probe.

use std::convert::Infallible;
use std::time::Duration;

use super::stall::StallTimer;
use crate::api::{Api, Collection, Removal};
use crate::base::settings;
use crate::base::together;
use crate::host::signals;
use crate::timeline::Moment;
use crate::timeline::{Fields, Object, Record, Stage, Timeline};
use crate::wait::Terms;
use crate::waiting::Subject;
use crate::{Cluster, Result};

/// A kubelet that is not held up stops a deleted pod's containers in about three seconds.
const OVERDUE: Duration = Duration::from_secs(6);
/// Killing loses the exit code, so a delete gives a slow kubelet more time than teardown does.
const AFTER_GRACE: Duration = Duration::from_secs(10);
/// Even after a delete by force, the kubelet sends SIGTERM and allows two seconds.
const AFTER_FORCE: Duration = Duration::from_secs(3);
const SHORT_GRACE: Duration = Duration::from_secs(1);
const LOOKING: Duration = Duration::from_millis(250);
/// Each runs the engine.
const AT_ONCE: usize = 8;

/// A pod, and its node.
pub(crate) struct Placed {
    node: String,
    namespace: String,
    name: String,
    uid: String,
    /// The runtime's ids of those that were last seen running.
    containers: Vec<String>,
}

impl Placed {
    pub fn of(pod: &Record) -> Self {
        let (node, namespace) = (pod.node().to_owned(), pod.namespace().to_owned());
        let containers = pod.running_attempts().map(|attempt| attempt.runtime_id.clone()).collect();
        Self { node, namespace, name: pod.name.clone(), uid: pod.uid.clone(), containers }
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

/// Runs `gone`, which waits for pods that a test has deleted, and sees to it that their containers stop. They are
/// killed only after their grace period.
pub(super) async fn until_stopped(
    subject: &Subject,
    terms: &Terms,
    gone: impl Future<Output = Result>,
) -> Result {
    let has_real_pods = subject.scope.simulated().is_none();
    let Some(cluster) =
        subject.scope.test.as_ref().map(|test| test.cluster()).filter(|it| it.is_own() && has_real_pods)
    else {
        return gone.await;
    };
    let recorder = &subject.source(&terms.context).await?.recorder;
    let began = recorder.now();
    let pods_that = |is_chosen: &dyn Fn(&Record) -> bool| -> Vec<_> {
        subject
            .select(&recorder.timeline())
            .pods()
            .into_iter()
            .filter(|pod| is_chosen(pod))
            .map(Placed::of)
            .collect()
    };
    let is_overdue = |pod: &Record| {
        let grace = Duration::from_secs(pod.latest["metadata"]["deletionGracePeriodSeconds"].count());
        let due = |deletion: Moment| deletion.at.max(began) + grace + settings::scaled(AFTER_GRACE);
        is_in_grace(pod) && pod.terminating.is_some_and(|deletion| due(deletion) < recorder.now())
    };
    let (api, overdue) = (subject.scope.api.under(&terms.context), || pods_that(&is_overdue));
    tokio::select! {
        gone = gone => gone?,
        never = Box::pin(end_overdue(cluster, &api, &overdue)) => match never {},
    }
    let runs_unseen =
        |pod: &Record| pod.grace_period == Some(0) && !pod.node().is_empty() && pod.finished().is_none();
    let unseen = pods_that(&runs_unseen);
    let stopping = terms.context.with_timeout(AFTER_FORCE);
    let containers = unseen.iter().flat_map(|pod| pod.containers.iter().map(|id| (&pod.node, id)));
    together::all(AT_ONCE, containers.map(|(node, id)| cluster.await_container_end(&stopping, node, id)))
        .await;
    kill(cluster, &api, unseen).await
}

/// Runs `work`, which deletes these workloads. Once one has gone, its pods get no more time than teardown would give them.
pub(crate) async fn hurrying(
    cluster: &Cluster,
    api: &Api,
    workloads: &[std::sync::Arc<Subject>],
    work: impl Future<Output = Result>,
) -> Result {
    let overdue_of = |workload: &std::sync::Arc<Subject>| {
        let source =
            workload.known_source().filter(|_| cluster.is_own() && workload.scope.simulated().is_none())?;
        let (now, timeline) = (source.recorder.now(), source.recorder.timeline());
        workload.record(&timeline).filter(|record| !record.exists())?;
        let is_overdue =
            |pod: &&Record| is_in_grace(pod) && pod.terminating.is_some_and(|it| it.at + SHORT_GRACE < now);
        Some(
            workload
                .select(&timeline)
                .pods()
                .into_iter()
                .filter(is_overdue)
                .map(Placed::of)
                .collect::<Vec<_>>(),
        )
    };
    let overdue = || workloads.iter().filter_map(overdue_of).flatten().collect();
    tokio::select! {
        ended = work => ended,
        never = Box::pin(end_overdue(cluster, api, &overdue)) => match never {},
    }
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
    let kill = async |Placed { node, namespace, name, uid, .. }: Placed| {
        if cluster.kill_sandbox(&api.context, &node, &uid).await.unwrap_or(false) {
            api.delete(&Collection::of("Pod", &namespace), &name, Some(&uid), Removal::Immediate).await?;
        }
        Ok(())
    };
    together::try_all(AT_ONCE, pods.into_iter().map(kill)).await.map(drop)
}
