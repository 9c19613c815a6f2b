//! Pods whose containers the kubelet cannot start.

use super::Obstacle;
use crate::base::error::Advice;
use crate::base::error::Remedy;
use crate::base::text;
use crate::timeline::{Event, Fields, Object, Record, Timeline, WaitingReason};

pub(super) fn waiting(timeline: &Timeline, pod: &Record) -> Option<Obstacle> {
    let obstacles = pod.waiting.iter().filter_map(|waiting| of_container(timeline, pod, waiting));
    let first_failure = || timeline.events_about(pod).find(|event| event.reason() == "Failed");
    Obstacle::first(obstacles).map(|obstacle| obstacle.dated_by(first_failure()))
}

fn of_container(timeline: &Timeline, pod: &Record, waiting: &WaitingReason) -> Option<Obstacle> {
    let WaitingReason { container, reason, message, image, since } = waiting;
    let is_pull = matches!(reason.as_str(), "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable");
    let can_heal = !matches!(reason.as_str(), "InvalidImageName" | "ErrImageNeverPull");
    // These messages quote the image, so one that does not is from before the image was corrected.
    let is_outdated =
        !can_heal && !message.contains(&format!("\"{image}")) && !message.contains(&format!("{image:?}"));
    if is_cache_lag(message) || is_outdated || (is_pull && is_pulling_again(timeline, pod, container)) {
        return None;
    }
    let advice: Advice = match reason.as_str() {
        "InvalidImageName" => "correct the image's name".into(),
        "ErrImageNeverPull" => Remedy::LoadImage.into(),
        _ if is_pull => advice_on_pull(timeline, pod, waiting),
        _ if message.contains("runAsNonRoot") => {
            "set runAsUser, or give the image a numeric user other than root".into()
        }
        _ if message.contains("not found") || message.contains("couldn't find key") => {
            Remedy::SupplyMissing.into()
        }
        _ => "correct the container's spec as the message says".into(),
    };
    let image_name = text::name("image", image);
    let message = if is_pull && !message.contains(image) {
        format!("{image_name}: {message}")
    } else {
        message.clone()
    };
    // A pull's failure is told twice, and so is the back-off that follows it.
    let failures = timeline.events_about(pod).filter(|event| {
        let is_echo = is_pull && event.message().starts_with("Error: ");
        event.reason() == "Failed" && event.is_about_container(container) && !is_echo
    });
    Some(Obstacle {
        can_heal,
        awaits_retry: awaits_retry(pod, failures.map(Event::count).sum()),
        ..Obstacle::new(pod, reason, &message, since.at, advice).in_container(container)
    })
}

fn advice_on_pull(timeline: &Timeline, pod: &Record, waiting: &WaitingReason) -> Advice {
    // While the kubelet backs off, an older one gives the cause only in an Event.
    let events = || timeline.events_about(pod).filter(|event| event.is_about_container(&waiting.container));
    let says =
        |sign: &str| waiting.message.contains(sign) || events().any(|event| event.message().contains(sign));
    if says("toomanyrequests") || says("429 Too Many Requests") {
        "the registry limits pulls, and a node has neither your login nor your mirror: pull the image \
         yourself and load it, or give the pod imagePullSecrets"
            .into()
    } else if says("x509: ") {
        "the node does not trust the certificate of the registry, or of a proxy on the way: pull the image \
         yourself and load it, or mount the authority's certificate with a kind config"
            .into()
    } else if pod.container(&waiting.container)["imagePullPolicy"] == "Always" {
        "imagePullPolicy is Always, the default for `:latest` or no tag, so even a loaded image is pulled \
         again: give it another tag, or set imagePullPolicy: IfNotPresent"
            .into()
    } else {
        Remedy::CheckImage.into()
    }
}

/// The pod's status keeps the last failure all through the next pull, so only Events show that.
fn is_pulling_again(timeline: &Timeline, pod: &Record, container: &str) -> bool {
    let about_pulls = timeline.events_about(pod).filter(|event| {
        event.is_about_container(container)
            && matches!(event.reason(), "Pulling" | "Pulled" | "Failed" | "BackOff")
    });
    about_pulls
        .max_by_key(|event| event.recency())
        .is_some_and(|last| matches!(last.reason(), "Pulling" | "Pulled"))
}

pub(super) fn unmounted(timeline: &Timeline, pod: &Record) -> Option<Obstacle> {
    // A healthy pod can have one passing failure; its sandbox is made once every volume is mounted.
    if !pod.attempts.is_empty() || pod.true_condition("PodReadyToStartContainers").is_some() {
        return None;
    }
    let events = || timeline.events_about(pod);
    // The kubelet tells of a container a second or more before the pod's status does.
    let progress =
        events().filter(|event| matches!(event.reason(), "Pulling" | "Pulled")).map(Event::recency).max();
    let failures = events().filter(|event| {
        matches!(event.reason(), "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox")
            && !is_cache_lag(event.message())
            && Some(event.recency()) > progress
    });
    // After a failure of the whole pod, the kubelet waits 10 to 15 s. So only a second one proves anything.
    let (of_whole_pod, of_one_volume): (Vec<_>, Vec<_>) = failures.partition(|event| {
        event.reason() == "FailedCreatePodSandBox" || event.message().starts_with("Unable to attach or mount")
    });
    let has_recurred = of_whole_pod.iter().map(|event| event.count()).sum::<u64>() > 1;
    let recurring = of_whole_pod.iter().filter(|_| has_recurred).map(|last| (of_whole_pod[0], *last));
    let (first, last) = of_one_volume
        .into_iter()
        .map(|event| (event, event))
        .chain(recurring)
        .max_by_key(|(_, last)| last.recency())?;
    let advice: Advice = match last.reason() {
        "FailedCreatePodSandBox" => "check the node's runtime and network plugin".into(),
        _ => Remedy::SupplyMissing.into(),
    };
    let message = format!("{}{}", last.message(), holder_of_key(pod, last.message()).unwrap_or_default());
    let obstacle = Obstacle::new(pod, last.reason(), &message, first.first_seen(), advice);
    Some(Obstacle {
        awaits_retry: !has_recurred && awaits_retry(pod, last.count()),
        ..obstacle.dated_by(Some(first))
    })
}

/// For a volume's missing key, the kubelet names only the volume. This is the rest, as it words it for a variable.
fn holder_of_key(pod: &Record, message: &str) -> Option<String> {
    let (sort, key) = message.split_once("references non-existent ")?.1.split_once(" key: ")?;
    let (kind, field) = if sort == "secret" { ("Secret", "secret") } else { ("ConfigMap", "configMap") };
    let volumes = pod.latest["spec"]["volumes"].items();
    let volume = volumes.iter().find(|it| message.contains(&format!("volume {}", it["name"])))?;
    let mut sources = volume["projected"]["sources"].items().iter().chain([volume]).map(|it| &it[field]);
    let source = sources.find(|it| it["items"].items().iter().any(|item| item["key"] == key))?;
    let name = source.get("secretName").unwrap_or(&source["name"]).text();
    Some(format!(" in {kind} {}/{name}", pod.namespace()))
}

/// A simulated kubelet tries again at each change, and without an Event nothing would tell of a retry.
fn awaits_retry(pod: &Record, failures: u64) -> bool {
    failures == 1 && !pod.is_simulated()
}

/// Whether a kubelet's complaint comes from a cache that lags, its own or the API server's, and not
/// from the pod.
pub(crate) fn is_cache_lag(message: &str) -> bool {
    ["failed to sync", "not registered", "no relationship found", "scheduled on a different node"]
        .iter()
        .any(|sign| message.contains(sign))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::timeline::{EVENT, POD, Via};

    #[rstest::rstest]
    #[case("429 Too Many Requests - Server message: toomanyrequests: You have reached", "limits pulls")]
    #[case(
        "tls: failed to verify certificate: x509: certificate signed by unknown authority",
        "does not trust"
    )]
    #[case("docker.io/library/app:1: not found", "CheckImage")]
    fn a_failed_pull_gets_the_advice_for_its_cause(#[case] cause: &str, #[case] advice: &str) {
        let mut timeline = Timeline::new(|_| Vec::new(), usize::MAX);
        let container = json!({"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
        let pod =
            json!({"metadata": {"name": "pod", "uid": "pod"}, "status": {"containerStatuses": [container]}});
        let about = json!({"uid": "pod", "fieldPath": "spec.containers{main}"});
        let event = json!({"metadata": {"name": "event"}, "involvedObject": about, "reason": "Failed", "message": cause});
        let id = timeline.record(&POD, pod, Via::Change, Duration::ZERO);
        timeline.record(&EVENT, event, Via::Change, Duration::ZERO);
        let pod = timeline.get(id);
        assert!(format!("{:?}", advice_on_pull(&timeline, pod, &pod.waiting[0])).contains(advice));
    }
}
