//! A pod's state in the kubelet's words.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::container::Container;
use super::pod::{OVERDUE, Pod};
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
        let (main, init): (Vec<_>, Vec<_>) = self.containers.iter().partition(|it| it.role == Role::Main);
        let list = |all: &[&Container]| all.iter().map(|it| self.container(pod, it)).collect::<Value>();
        let mut status = json!({"phase": phase, "startTime": timestamp(self.began)});
        status["containerStatuses"] = list(&main);
        if !init.is_empty() {
            status["initContainerStatuses"] = list(&init);
        }
        if self.is_mounted {
            (status["podIP"], status["podIPs"]) = (json!(self.address), json!([{"ip": self.address}]));
        }
        if self.is_overdue && self.is_final {
            (status["reason"], status["message"]) = ("DeadlineExceeded".into(), OVERDUE.into());
        }
        status["conditions"] =
            self.lacks(pod).into_iter().map(|(kind, lack)| self.condition(kind, lack, now)).collect();
        status
    }

    fn reported(&self, time: Duration) -> String {
        timestamp(if self.is_final && self.is_backdated { time.saturating_sub(BACKDATING) } else { time })
    }

    fn lacks(&self, pod: &Value) -> [(&'static str, Lack); 4] {
        let listed = |reason, what: &str, containers: Vec<&Container>| {
            let names: Vec<_> = containers.iter().map(|it| it.name.as_str()).collect();
            (!names.is_empty())
                .then(|| (reason, format!("containers with {what} status: [{}]", names.join(" "))))
        };
        let incomplete = self.containers[self.initialized..].iter().filter(|it| it.role != Role::Main);
        let unready = self.containers.iter().filter(|it| it.role != Role::Init && !it.is_ready());
        let unready = if self.is_final {
            Some((if self.has_succeeded() { "PodCompleted" } else { "PodFailed" }, String::new()))
        } else {
            listed("ContainersNotReady", "unready", unready.collect())
        };
        let mut gates = pod["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
        let closed = gates.find(|gate| pod.true_condition(gate).is_none()).map(|gate| {
            ("ReadinessGatesNotReady", format!("the status of pod readiness gate {gate:?} is not \"True\""))
        });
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

    fn state(&self, run: Option<&Run>) -> Value {
        let Some(run) = run else { return json!({}) };
        let Some(exit) = run.exit else { return json!({"running": {"startedAt": timestamp(run.began)}}) };
        json!({"terminated": {
            "exitCode": exit.code, "reason": exit.reason, "containerID": id(run),
            "startedAt": self.reported(run.began), "finishedAt": self.reported(exit.at),
        }})
    }

    fn container(&self, pod: &Value, container: &Container) -> Value {
        let (run, previous) = (container.run.as_ref(), container.previous.as_ref());
        let (state, last) = match (&container.waiting, run) {
            (_, None) if self.is_final && pod.is_terminating() && self.is_next(container) => {
                let message = "The container could not be located when the pod was terminated";
                let lost = json!({"exitCode": 137, "reason": "ContainerStatusUnknown", "message": message});
                let mut state = json!({"terminated": lost});
                state["terminated"]["finishedAt"] = self.reported(self.began).into();
                (state, None)
            }
            (Some((reason, message)), _) if !self.is_final || run.is_none() => {
                (json!({"waiting": {"reason": reason, "message": message}}), run)
            }
            // The kubelet collects the earlier containers of a pod that has ended.
            (_, Some(_)) => (self.state(run), previous.filter(|_| !self.is_final)),
            (_, None) => {
                let has_init = self.containers[0].role != Role::Main;
                (
                    json!({"waiting": {"reason": if has_init { "PodInitializing" } else { "ContainerCreating" }}}),
                    None,
                )
            }
        };
        let image = run.map_or(pod.container(&container.name)["image"].text(), |run| &run.image);
        let mut status = json!({
            "name": container.name, "image": image, "imageID": "", "restartCount": container.restarts,
            "ready": container.is_ready(), "started": container.is_started(), "containerID": run.map(id),
        });
        (status["state"], status["lastState"]) = (state, self.state(last));
        status
    }

    /// Whether no init container stands before it.
    fn is_next(&self, container: &Container) -> bool {
        let next = &self.containers[self.initialized];
        next.role == Role::Main || next.name == container.name
    }
}

fn id(run: &Run) -> String {
    format!("simulated://{}", run.id)
}
