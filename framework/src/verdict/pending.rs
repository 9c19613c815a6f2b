//! Why a pod that is not stuck has not got further, for a wait that ran out of time.

use super::goal::Aim;
use super::pod::{restarts_always, runs_old_image};
use crate::base::error::Advice;
use crate::base::error::Remedy;
use crate::base::text;
use crate::timeline::{Event, Fields, Object, Record, Role, Stage, Timeline};

pub(super) const CHECK_STORAGE: &str = "check the claim's StorageClass, and that its provisioner is running";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Cause {
    /// Such as `it is suspended`.
    pub text: String,
    pub advice: Advice,
    pub nature: Nature,
}

/// What it takes for the wait to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    /// Time alone.
    UnderWay,
    /// The workload is suspended or has no replicas, which may well be what the test wants.
    AtRest,
    /// Something else should act, such as an operator, and has not.
    Unattended,
    Lasting,
}

impl Cause {
    pub fn new(text: impl Into<String>, advice: impl Into<Advice>) -> Self {
        Self { text: text.into(), advice: advice.into(), nature: Nature::Lasting }
    }

    pub fn at_rest(text: &str, advice: &str) -> Self {
        Self { nature: Nature::AtRest, ..Self::new(text, advice) }
    }

    pub fn unattended(text: &str, advice: &str) -> Self {
        Self { nature: Nature::Unattended, ..Self::new(text, advice) }
    }

    /// Something that goes on by itself.
    pub fn under_way(text: impl Into<String>) -> Self {
        Self { nature: Nature::UnderWay, ..Self::new(text, Remedy::MoreTime) }
    }

    pub fn is_under_way(&self) -> bool {
        self.nature == Nature::UnderWay
    }
}

/// `None` for a server that is ready, where nothing more is to come.
pub(crate) fn of_pod(timeline: &Timeline, pod: &Record, aim: Aim) -> Option<Cause> {
    if !pod.reached(Stage::Scheduled) {
        return Some(unscheduled(timeline, pod));
    } else if pod.latest["status"]["conditions"].items().is_empty() {
        // Its spec names the node, or the scheduler would have added a condition.
        let text =
            format!("no kubelet has reported on {}, which is bound to node {}", pod.label(), pod.node());
        return Some(Cause::new(text, "check that this node exists and is ready"));
    }
    failing_probe(timeline, pod).or_else(|| outliving(pod)).or_else(|| closed_gate(pod)).or_else(|| {
        if let Some(init) = pod.running_attempts().find(|attempt| attempt.role == Role::Init) {
            Some(Cause::under_way(format!(
                "init {} of {} is still running",
                text::name("container", &init.container),
                pod.label()
            )))
        } else if !pod.reached(Stage::Started) {
            Some(Cause::under_way("a pod has not started"))
        } else if !restarts_always(pod) || aim == Aim::LogLine {
            Some(Cause::under_way("it is still running"))
        } else if matches!(aim, Aim::Success | Aim::Failure) {
            Some(Cause::new(
                format!("{} restarts always, so it never ends", pod.label()),
                "await `ready()`, or give it another restartPolicy",
            ))
        } else {
            (!pod.is_ready() || runs_old_image(pod)).then(|| Cause::under_way("a pod is not ready yet"))
        }
    })
}

fn unscheduled(timeline: &Timeline, pod: &Record) -> Cause {
    let (spec, label) = (&pod.latest["spec"], pod.label());
    let gates: Vec<_> = spec["schedulingGates"].items().iter().map(|gate| gate["name"].text()).collect();
    if !gates.is_empty() {
        let text = format!("{label} is held by scheduling gate {}", gates.join(", "));
        return Cause::new(text, "run whatever should remove that gate, or leave the gate out");
    }
    let scheduler = spec["schedulerName"].text();
    if pod.condition("PodScheduled").is_none() && !matches!(scheduler, "" | "default-scheduler") {
        let text = format!("no scheduler named {scheduler} has looked at {label}");
        return Cause::new(text, "install that scheduler, or leave out schedulerName");
    }
    let unbound = |(claim, event): (String, Option<Event<'_>>)| {
        let event = event.filter(|event| event.reason() != "ProvisioningSucceeded")?;
        let text = format!(
            "{label} waits for {} to be bound ({}: {})",
            text::name("claim", &claim),
            event.reason(),
            event.message()
        );
        Some(match event.reason() {
            "Provisioning" => Cause::under_way(text),
            _ => Cause::new(text, CHECK_STORAGE),
        })
    };
    claims(timeline, pod).find_map(unbound).unwrap_or_else(|| match pod.condition("PodScheduled") {
        Some(condition) => {
            Cause::under_way(format!("a pod is waiting for a node ({})", condition["message"].text()))
        }
        None => Cause::under_way("a pod is waiting for a node"),
    })
}

/// The names of a pod's claims, each with the Event that says most of how it stands.
pub(super) fn claims<'a>(
    timeline: &'a Timeline,
    pod: &'a Record,
) -> impl Iterator<Item = (String, Option<Event<'a>>)> {
    let name = |volume: &serde_json::Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
        None if volume["ephemeral"].is_object() => Some(format!("{}-{}", pod.name, volume["name"].text())),
        name => name.map(str::to_owned),
    };
    pod.latest["spec"]["volumes"].items().iter().filter_map(name).map(|claim| {
        let is_about_it = |event: &Event<'_>| {
            event.involved()["kind"] == "PersistentVolumeClaim" && event.involved()["name"] == claim
        };
        // Kubernetes repeats its own Events while the provisioner works, so the provisioner's come first.
        let weight = |event: &Event<'_>| (event.reason().starts_with("Provisioning"), event.recency());
        let event = timeline.events().filter(is_about_it).max_by_key(weight);
        (claim, event)
    })
}

fn failing_probe(timeline: &Timeline, pod: &Record) -> Option<Cause> {
    let mut unready = pod
        .container_statuses()
        .filter(|status| status["ready"] != true && status["state"]["running"].is_object());
    unready.find_map(|status| {
        let name = status["name"].text();
        let (probe, sign) =
            if status["started"] == true { ("readiness", "Readiness") } else { ("startup", "Startup") };
        let complains = |event: Event<'_>| {
            event.reason() == "Unhealthy"
                && event.is_about_container(name)
                && event.message().starts_with(sign)
        };
        let container = text::name("container", name);
        timeline.events_about(pod).any(complains).then(|| {
            Cause::new(
                format!("the {probe} probe of {} fails", pod.label()),
                format!("check the {probe} probe of {container}, and whatever it waits for"),
            )
        })
    })
}

fn outliving(pod: &Record) -> Option<Cause> {
    let main = || pod.latest_attempts().filter(|attempt| attempt.role == Role::Main);
    let running = main().find(|attempt| attempt.exit.is_none()).filter(|_| !restarts_always(pod))?;
    let ended = main().find(|attempt| attempt.exit.is_some() && !super::pod::will_restart(pod, attempt))?;
    let [running, ended] = [running, ended].map(|attempt| text::name("container", &attempt.container));
    Some(Cause::new(
        format!("{running} of {} runs on after {ended} has ended", pod.label()),
        "have it exit too, or make it a sidecar: an init container with restartPolicy Always",
    ))
}

fn closed_gate(pod: &Record) -> Option<Cause> {
    let mut gates =
        pod.latest["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
    let gate = gates
        .find(|gate| pod.true_condition(gate).is_none() && pod.true_condition("ContainersReady").is_some())?;
    Some(Cause::new(
        format!("{} is held by readiness gate {gate}", pod.label()),
        "run whatever should set that condition",
    ))
}

/// For an object that is being deleted, and has had those pods.
pub(crate) fn terminating(pods: &[&Record]) -> Cause {
    let grace = |pod: &Record| pod.latest["metadata"]["deletionGracePeriodSeconds"].count();
    match pods.iter().find(|pod| pod.exists() && pod.is_running() && grace(pod) > 0) {
        Some(pod) => Cause::new(
            format!(
                "it is still terminating: {} has a grace period of {} s, and has not stopped",
                pod.label(),
                grace(pod)
            ),
            "have it exit on SIGTERM, or delete it with a shorter grace period",
        ),
        None => Cause::new("it is still terminating", "see what holds it, such as a finalizer"),
    }
}
