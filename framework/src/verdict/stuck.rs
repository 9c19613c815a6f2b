//! What keeps a workload from making progress, where Kubernetes gives it no verdict.

use std::time::Duration;

use serde_json::Value;

use crate::timeline::{Fields, JOB, Kind, Note, Record, Role, SECRET, Timeline, wanted_replicas};

/// Which obstacles stand in the way of a goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    /// None: the goal can be met without any pod starting.
    Nothing,
    /// Those that keep a container from starting.
    Start,
    /// Those, and crash loops.
    Readiness,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Obstacle {
    /// Such as `pod a, container b`.
    pub place: String,
    pub reason: String,
    pub message: String,
    pub since: Duration,
    /// The server's time from which it can have stood.
    pub not_before: String,
    pub can_heal: bool,
    pub advice: &'static str,
}

impl Obstacle {
    fn new(at: &Record, reason: &str, message: &str, since: Duration, advice: &'static str) -> Self {
        Self {
            place: at.label(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            since,
            not_before: at.latest["metadata"]["creationTimestamp"].text().to_owned(),
            can_heal: true,
            advice,
        }
    }

    /// Dates it by the first Event that tells of it.
    fn first_told(self, note: Option<Note<'_>>) -> Self {
        Self { not_before: note.map_or("", |note| note.0.latest["firstTimestamp"].text()).to_owned(), ..self }
    }

    /// The object whose absence is the cause. Kubernetes retries with a growing delay, so its
    /// complaint can outlast the absence.
    pub fn missing(&self) -> Option<(Kind, &str)> {
        let (before, name) = self.message.strip_suffix("\" not found")?.rsplit_once(" \"")?;
        // A kubelet that reads rather than watches them passes on the API server's plural.
        let kind = match before.rsplit(' ').next()?.trim_end_matches('s') {
            "secret" => SECRET.clone(),
            "configmap" => Kind::known("v1", "ConfigMap"),
            "serviceaccount" => Kind::known("v1", "ServiceAccount"),
            _ => return None,
        };
        Some((kind, name))
    }
}

const SUPPLY: &str = "create what is missing first, or wait with `.patient()` if it is supplied late";

/// The obstacle that is due first.
pub(crate) fn obstacle(timeline: &Timeline, workload: &Record, needs: Needs) -> Option<Obstacle> {
    if needs == Needs::Nothing || workload.terminating.is_some() {
        return None;
    }
    let pods =
        timeline.live_pods_of(workload).filter(|pod| pod.terminating.is_none() && pod.finished().is_none());
    let of_pods = pods.filter_map(|pod| {
        unschedulable(pod)
            .or_else(|| held(timeline, pod))
            .or_else(|| unmounted(timeline, pod))
            .or_else(|| crashing(pod, needs))
    });
    of_pods.chain(uncreated(timeline, workload)).min_by_key(|obstacle| (obstacle.can_heal, obstacle.since))
}

fn unschedulable(pod: &Record) -> Option<Obstacle> {
    let (message, since) = pod.pod.unschedulable.as_ref()?;
    let advice = "compare the pod's node selector, affinity, claims and requests with the nodes";
    (!waits_for_room(message)).then(|| Obstacle::new(pod, "Unschedulable", message, since.at, advice))
}

/// The scheduler looks for pods to preempt only on nodes that would fit this one once emptied.
fn waits_for_room(message: &str) -> bool {
    ["Insufficient ", "Too many pods", "free ports"].iter().any(|lack| message.contains(lack))
        && ["No preemption victims found", "not eligible"].iter().any(|sign| message.contains(sign))
}

fn held(timeline: &Timeline, pod: &Record) -> Option<Obstacle> {
    let obstacles = pod.pod.holds.iter().filter(|hold| !is_lag(&hold.message)).map(|hold| {
        let spec = &pod.latest["spec"];
        let mut containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
        let container = containers.find(|it| it["name"] == hold.container).unwrap_or(&Value::Null);
        let pulling =
            matches!(hold.reason.as_str(), "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable");
        let (can_heal, advice) = match hold.reason.as_str() {
            "InvalidImageName" => (false, "correct the image's name"),
            "ErrImageNeverPull" => (false, "load the image with `Cluster::load_image` first"),
            _ if pulling && container["imagePullPolicy"] == "Always" => (
                true,
                "imagePullPolicy is Always, the default for `:latest` or no tag, so even a loaded image is \
                 pulled again: give it another tag, or set imagePullPolicy: IfNotPresent",
            ),
            _ if pulling => (true, "check the image's name, or load a local one with `Cluster::load_image`"),
            _ => (true, SUPPLY),
        };
        let image = container["image"].text();
        let message = if pulling && !hold.message.contains(image) {
            format!("image {image}: {}", hold.message)
        } else {
            hold.message.clone()
        };
        Obstacle {
            place: format!("{}, container {}", pod.label(), hold.container),
            can_heal,
            ..Obstacle::new(pod, &hold.reason, &message, hold.since.at, advice)
        }
    });
    let told = timeline.notes_about(pod).find(|note| note.reason() == "Failed");
    obstacles.min_by_key(|obstacle| obstacle.can_heal).map(|obstacle| obstacle.first_told(told))
}

fn unmounted(timeline: &Timeline, pod: &Record) -> Option<Obstacle> {
    // A healthy pod can have one passing failure; its sandbox is made once every volume is mounted.
    if !pod.pod.attempts.is_empty() || pod.latest.true_condition("PodReadyToStartContainers").is_some() {
        return None;
    }
    let notes = || timeline.notes_about(pod);
    // The kubelet tells of a container a second or more before the pod's status does.
    let progress = notes().filter(|note| matches!(note.reason(), "Pulling" | "Pulled")).map(Note::last).max();
    let failures = notes().filter(|note| {
        matches!(note.reason(), "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox")
            && !is_lag(note.message())
            && Some(note.last()) > progress
    });
    // After these the kubelet leaves the pod alone for 10 to 15 s, so the first proves nothing.
    let (setbacks, others): (Vec<_>, Vec<_>) = failures.partition(|note| {
        note.reason() == "FailedCreatePodSandBox" || note.message().starts_with("Unable to attach or mount")
    });
    let has_recurred = setbacks.iter().map(|note| note.count()).sum::<u64>() > 1;
    let dated_by_first = setbacks.iter().filter(|_| has_recurred).map(|note| (setbacks[0], *note));
    let (first, last) =
        others.into_iter().map(|note| (note, note)).chain(dated_by_first).max_by_key(|(_, it)| it.last())?;
    let advice = match last.reason() {
        "FailedCreatePodSandBox" => "check the node's runtime and network plugin",
        _ => SUPPLY,
    };
    Some(
        Obstacle::new(pod, last.reason(), last.message(), first.0.first_seen(), advice)
            .first_told(Some(first)),
    )
}

/// Whether a kubelet's complaint comes from a cache that lags, its own or the API server's, and not
/// from the pod.
pub(crate) fn is_lag(message: &str) -> bool {
    ["failed to sync", "not registered", "no relationship found"].iter().any(|sign| message.contains(sign))
}

fn crashing(pod: &Record, needs: Needs) -> Option<Obstacle> {
    pod.pod.current().find_map(|current| {
        let exit = current.exit.as_ref().filter(|exit| current.role != Role::Init || exit.code != 0)?;
        let restarts_always = pod.latest["spec"]["restartPolicy"] == "Always";
        let blocks_start = !pod.pod.has_run() && (current.role == Role::Sidecar || restarts_always);
        if needs != Needs::Readiness && !blocks_start {
            return None;
        }
        let runs = pod.pod.attempts.iter().filter(|attempt| attempt.container == current.container);
        let exits: Vec<_> =
            runs.filter_map(|attempt| Some((attempt.began.at, attempt.exit.as_ref()?.at.at))).collect();
        // A run that lasted ends the streak before it.
        let streak = exits.iter().rposition(|(from, to)| to.saturating_sub(*from) > Duration::from_secs(30));
        let streak = &exits[streak.unwrap_or(0)..];
        let message = format!("keeps exiting, last with exit code {}", exit.code);
        let advice = "read the log above; a container that restarts always must not exit";
        (streak.len() > 1).then(|| Obstacle {
            place: format!("{}, container {}", pod.label(), current.container),
            ..Obstacle::new(pod, "CrashLoopBackOff", &message, streak[0].1, advice)
        })
    })
}

fn uncreated(timeline: &Timeline, workload: &Record) -> Option<Obstacle> {
    let failures = timeline.notes_about(workload).filter(|note| note.reason() == "FailedCreate");
    let last = failures.max_by_key(|note| note.last())?;
    let alive = timeline.live_pods_of(workload).filter(|pod| pod.finished().is_none()).count() as u64;
    let spec = &workload.latest["spec"];
    // A Job's running pods free their quota as they finish.
    let wants_more = if workload.kind == JOB {
        alive == 0 && spec["suspend"] != true && spec["parallelism"] != 0 && workload.finished().is_none()
    } else {
        alive < wanted_replicas(&workload.latest)
    };
    let progress = timeline.pods_of(workload).map(|pod| pod.finished().unwrap_or(pod.history[0].0)).max();
    let advice =
        if last.message().contains("quota") { "raise the quota or lower the pod's requests" } else { SUPPLY };
    let newest = timeline.pods_of(workload).map(|pod| pod.history[0].0).max();
    (wants_more && newest.is_none_or(|created| created < last.last())).then(|| {
        let since = last.0.first_seen().max(progress.unwrap_or_default().at);
        Obstacle::new(workload, "FailedCreate", last.message(), since, advice).first_told(Some(last))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::timeline::{EVENT, POD, Via};

    const NO_SECRET: &str = r#"MountVolume.SetUp failed for volume "v" : secret "absent" not found"#;
    const NO_SYNC: &str = "failed to sync configmap cache: timed out waiting for the condition";
    const NO_RELATIONSHIP: &str = "Unable to attach or mount volumes: unmounted volumes=[data], unattached \
        volumes=[], failed to process volumes=[data]: error processing PVC a/data-web-0: failed to fetch PVC \
        from API server: no relationship found between node 'a' and this object";
    const UNBOUND: &str = "Unable to attach or mount volumes: error processing PVC a/b: PVC is not bound";

    /// What a pending pod is stuck on, after these Events with their counts.
    fn reason(status: &Value, events: &[(&str, &str, u64)]) -> Option<String> {
        let mut timeline = Timeline::default();
        let pod = json!({"metadata": {"name": "pod", "uid": "pod"}, "status": status});
        let pod = timeline.record(&POD, pod, Via::Change, Duration::ZERO);
        for (index, (reason, message, count)) in events.iter().enumerate() {
            let event = json!({
                "metadata": {"name": index.to_string(), "uid": index.to_string()},
                "involvedObject": {"uid": "pod"}, "reason": reason, "message": message, "count": count,
            });
            timeline.record(&EVENT, event, Via::Change, Duration::ZERO);
        }
        obstacle(&timeline, timeline.get(pod), Needs::Start).map(|obstacle| obstacle.reason)
    }

    #[rstest::rstest]
    #[case::a_missing_secret(&[("FailedMount", NO_SECRET, 1)], Some("FailedMount"))]
    #[case::and_a_busy_cluster(&[("FailedMount", NO_SECRET, 1), ("FailedMount", NO_SYNC, 1)], Some("FailedMount"))]
    #[case::a_lagging_authorizer(&[("FailedMount", NO_RELATIONSHIP, 2), ("FailedMount", NO_SYNC, 1)], None)]
    #[case::one_try_of_the_whole_pod(&[("FailedMount", UNBOUND, 1)], None)]
    #[case::two_tries(&[("FailedMount", UNBOUND, 2)], Some("FailedMount"))]
    #[case::one_sandbox(&[("FailedCreatePodSandBox", "a", 1)], None)]
    #[case::two_sandboxes(&[("FailedCreatePodSandBox", "a", 1), ("FailedCreatePodSandBox", "b", 1)], Some("FailedCreatePodSandBox"))]
    #[case::overcome_before_the_status_shows_it(&[("FailedMount", NO_SECRET, 5), ("Pulling", "", 1)], None)]
    fn what_events_prove(#[case] events: &[(&str, &str, u64)], #[case] expected: Option<&str>) {
        assert_eq!(reason(&Value::Null, events).as_deref(), expected);
    }

    #[rstest::rstest]
    #[case(r#"configmap "absent" not found"#, true)]
    #[case(NO_SYNC, false)]
    fn a_busy_cluster_does_not_hold_a_container(#[case] message: &str, #[case] is_held: bool) {
        let waiting = json!({"reason": "CreateContainerConfigError", "message": message});
        let status = json!({"containerStatuses": [{"name": "main", "state": {"waiting": waiting}}]});
        assert_eq!(reason(&status, &[]).is_some(), is_held);
    }

    #[rstest::rstest]
    #[case(r#"MountVolume.SetUp failed for volume "v" : secret "absent" not found"#, Some("Secret"))]
    #[case(r#"MountVolume.SetUp failed for volume "v" : secrets "absent" not found"#, Some("Secret"))]
    #[case(r#"configmaps "absent" not found"#, Some("ConfigMap"))]
    #[case(r#"persistentvolumeclaim "absent" not found"#, None)]
    fn what_is_missing(#[case] message: &str, #[case] kind: Option<&str>) {
        let (mut timeline, pod) = (Timeline::default(), json!({"metadata": {"name": "pod", "uid": "1"}}));
        let pod = timeline.record(&POD, pod, Via::Snapshot, Duration::ZERO);
        let obstacle = Obstacle::new(timeline.get(pod), "FailedMount", message, Duration::ZERO, SUPPLY);
        let missing = obstacle.missing().map(|(kind, name)| format!("{} {name}", kind.name));
        assert_eq!(missing, kind.map(|kind| format!("{kind} absent")));
    }
}
