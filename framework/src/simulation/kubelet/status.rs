//! A pod's state in the kubelet's words.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::container::Container;
use super::image;
use super::pod::{Addresses, OVERDUE, Pod};
use super::run::Run;
use crate::timeline::{Fields, Object, Role};

/// The Job controller counts its retry delay, of ten minutes at most, from when a pod has ended.
pub(crate) const BACKDATING: Duration = Duration::from_secs(700);

pub(crate) fn timestamp(time: Duration) -> String {
    Timestamp::from_second(time.as_secs().cast_signed()).unwrap_or_default().to_string()
}

/// Why a condition does not hold: its reason and its message.
type Lack = Option<(&'static str, String)>;

impl Pod {
    /// As a strategic merge patch, which leaves the conditions of others alone.
    pub fn status(&mut self, pod: &Value, now: Duration) -> Value {
        let phase = match () {
            () if self.is_final && self.has_succeeded() => "Succeeded",
            () if self.is_final => "Failed",
            () if self.with_role(Role::Main).all(|it| it.run.is_some()) => "Running",
            () => "Pending",
        };
        let (mut main, init): (Vec<_>, Vec<_>) = self.containers.iter().partition(|it| it.role == Role::Main);
        main.sort_by_key(|it| &it.name);
        let list = |all: &[&Container]| all.iter().map(|it| self.container(pod, it)).collect::<Value>();
        let Addresses { pod: own, node } = &self.addresses;
        let mut status = json!({
        "phase": phase, "startTime": timestamp(self.began), "hostIP": node, "hostIPs": [{"ip": node}],
        });
        status["containerStatuses"] = list(&main);
        if !init.is_empty() {
            status["initContainerStatuses"] = list(&init);
        }
        let address =
            if pod["spec"]["hostNetwork"] == true { Some(node) } else { self.is_mounted.then_some(own) };
        if let Some(address) = address {
            (status["podIP"], status["podIPs"]) = (json!(address), json!([{"ip": address}]));
        }
        if self.is_overdue && self.is_final {
            (status["reason"], status["message"]) = ("DeadlineExceeded".into(), OVERDUE.into());
        }
        let mut conditions: Vec<_> =
            self.lacks(pod).into_iter().map(|(kind, lack)| self.condition(kind, lack, now)).collect();
        if phase == "Succeeded"
            && let Some(initialized) = conditions.iter_mut().find(|it| it["type"] == "Initialized")
        {
            initialized["reason"] = "PodCompleted".into();
        }
        let scheduled = pod
            .true_condition("PodScheduled")
            .map_or(timestamp(self.began).into(), |it| it["lastTransitionTime"].clone());
        conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": scheduled}));
        if self.has_recent_fields() {
            for part in conditions.iter_mut().chain([&mut status]) {
                part["observedGeneration"] = self.generation.into();
            }
        }
        status["conditions"] = conditions.into();
        status
    }

    /// Kubernetes 1.33 has given pods a generation, and has put their resources into their status.
    fn has_recent_fields(&self) -> bool {
        self.generation > 0
    }

    fn reported(&self, time: Duration) -> String {
        timestamp(if self.is_final && self.is_backdated { time.saturating_sub(BACKDATING) } else { time })
    }

    /// The type of each condition that the kubelet sets, with why it is false, or `None` if it is true.
    fn lacks(&self, pod: &Value) -> [(&'static str, Lack); 4] {
        let listed = |reason, what: &str, containers: Vec<&Container>| {
            let names: Vec<_> = containers.iter().map(|it| it.name.as_str()).collect();
            (!names.is_empty())
                .then(|| (reason, format!("containers with {what} status: [{}]", names.join(" "))))
        };
        let has_begun = self.with_role(Role::Main).any(|it| it.run.is_some());
        let incomplete = self.containers.iter().filter(|it| match it.role {
            Role::Init => !it.has_succeeded(),
            Role::Sidecar => !it.is_started() && !has_begun,
            Role::Main => false,
        });
        let unready = self.containers.iter().filter(|it| it.role != Role::Init && !it.is_ready());
        let unready = if self.is_final && !self.was_cut_short(pod) {
            Some((if self.has_succeeded() { "PodCompleted" } else { "PodFailed" }, String::new()))
        } else {
            listed("ContainersNotReady", "unready", unready.collect())
        };
        let gates = pod["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
        let why_closed = |gate| match pod.condition(gate).map(|it| it["status"].text()) {
            Some("True") => None,
            Some(status) => {
                Some(format!("the status of pod readiness gate {gate:?} is not \"True\", but {status}"))
            }
            None => Some(format!("corresponding condition of pod readiness gate {gate:?} does not exist.")),
        };
        let closed = gates.filter_map(why_closed).collect::<Vec<_>>().join(", ");
        let closed = (!closed.is_empty()).then_some(("ReadinessGatesNotReady", closed));
        [
            ("PodReadyToStartContainers", (!self.is_mounted || self.is_final).then(|| ("", String::new()))),
            ("Initialized", listed("ContainersNotInitialized", "incomplete", incomplete.collect())),
            ("Ready", unready.clone().or(closed)),
            ("ContainersReady", unready),
        ]
    }

    fn condition(&mut self, kind: &'static str, lack: Lack, now: Duration) -> Value {
        let holds = lack.is_none();
        self.conditions.retain(|(known, held, _)| *known != kind || *held == holds);
        let since = self.conditions.iter().find(|(known, ..)| *known == kind).map(|(.., since)| *since);
        if since.is_none() {
            self.conditions.push((kind, holds, now));
        }
        // The Job controller goes by `Ready` where a main container never ran.
        let since = since.unwrap_or(now);
        let since = if kind == "Ready" { self.reported(since) } else { timestamp(since) };
        let (reason, message) = lack.unwrap_or_default();
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": since, "reason": reason, "message": message})
    }

    fn state(&self, spec: &Value, run: Option<&Run>) -> Value {
        let Some(run) = run else { return json!({}) };
        let Some(exit) = run.exit else { return json!({"running": {"startedAt": timestamp(run.began)}}) };
        let mut ended = json!({
            "exitCode": exit.code, "reason": exit.reason, "containerID": id(run),
            "startedAt": self.reported(run.began), "finishedAt": self.reported(exit.at),
        });
        if exit.code != 0
            && spec["terminationMessagePolicy"] == "FallbackToLogsOnError"
            && !run.printed.is_empty()
        {
            ended["message"] =
                run.printed[run.printed.ceil_char_boundary(run.printed.len().saturating_sub(2048))..].into();
        }
        json!({"terminated": ended})
    }

    fn container(&self, pod: &Value, container: &Container) -> Value {
        let (run, previous) = (container.run.as_ref(), container.previous.as_ref());
        let (state, last) = match (&container.waiting, run) {
            (_, None) if self.is_final && self.was_due(container) => {
                let message = "The container could not be located when the pod was terminated";
                let lost = json!({"exitCode": 137, "reason": "ContainerStatusUnknown", "message": message});
                (json!({"terminated": lost}), None)
            }
            (Some((reason, message)), _) if !self.is_final || run.is_none() => {
                (json!({"waiting": {"reason": reason, "message": message}}), run)
            }
            // The kubelet collects the earlier containers of a pod that has ended.
            (_, Some(_)) => {
                (self.state(pod.container(&container.name), run), previous.filter(|_| !self.is_final))
            }
            (_, None) => {
                let has_init = self.containers[0].role != Role::Main;
                (
                    json!({"waiting": {"reason": if has_init { "PodInitializing" } else { "ContainerCreating" }}}),
                    None,
                )
            }
        };
        let spec = pod.container(&container.name);
        let mut status = json!({
            "name": container.name, "image": container.image, "imageID": "", "restartCount": container.restarts,
            "ready": container.is_ready(), "started": container.is_started(), "containerID": run.map(id),
        });
        if let Some(run) = run {
            (status["image"], status["imageID"]) =
                (image::in_full(&run.image).into(), image::id(&run.image).into());
        }
        if run.is_some() && self.has_recent_fields() {
            status["resources"] = spec["resources"].clone();
            status["allocatedResources"] = spec["resources"]["requests"].clone();
        }
        status["volumeMounts"] = spec["volumeMounts"].items().iter().map(mount).collect();
        (status["state"], status["lastState"]) = (state, self.state(pod.container(&container.name), last));
        status
    }

    /// Whether the kubelet takes a container that never ran for lost when the pod ends, rather than leave it waiting.
    fn was_due(&self, container: &Container) -> bool {
        if container.role == Role::Main {
            self.containers[self.initialized].role == Role::Main
        } else {
            self.containers[0].name == container.name
        }
    }

    /// A pod that is deleted before all its containers have run gets its final phase only after its last conditions.
    fn was_cut_short(&self, pod: &Value) -> bool {
        let has_failed_init = self.with_role(Role::Init).any(|it| it.exit().is_some() && !it.has_succeeded());
        let has_failed = self.is_overdue || (has_failed_init && pod["spec"]["restartPolicy"] == "Never");
        !has_failed && self.containers.iter().any(|it| it.run.is_none())
    }
}

fn id(run: &Run) -> String {
    format!("simulated://{}", run.id)
}

fn mount(spec: &Value) -> Value {
    let recursive =
        (spec["readOnly"] == true).then(|| spec["recursiveReadOnly"].as_str().unwrap_or("Disabled"));
    json!({"name": spec["name"], "mountPath": spec["mountPath"], "readOnly": spec["readOnly"], "recursiveReadOnly": recursive})
}

/// Whether somebody else has changed what the kubelet wrote, as the node controller does when a node falls silent.
pub(crate) fn is_overwritten(pod: &Value, written: &Value) -> bool {
    let outline = |it: &Value| json!([it["name"], it["ready"], it["restartCount"], it["state"].pairs()]);
    let has_containers = |list: &str| {
        pod["status"][list].items().iter().map(outline).eq(written[list].items().iter().map(outline))
    };
    let has_condition =
        |it: &Value| pod.condition(it["type"].text()).is_some_and(|seen| seen["status"] == it["status"]);
    let is_as_written =
        ["phase", "podIP", "hostIP"].iter().all(|field| pod["status"][field] == written[field])
            && ["containerStatuses", "initContainerStatuses"].into_iter().all(has_containers)
            && written["conditions"].items().iter().all(has_condition);
    // No pod comes back from a final phase.
    !is_as_written && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}
