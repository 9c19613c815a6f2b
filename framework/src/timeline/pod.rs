//! What a pod's states add up to.

use serde_json::Value;

use super::attempt::SignOfLife;
use super::attempt::{Attempt, Exit, Role, WaitingReason};
use super::{Fields, Log, Moment, Object, Record};

impl Record {
    pub(super) fn update_pod(&mut self, pod: &Value, moment: Moment) {
        let replaced =
            self.latest.containers().filter(|it| it["image"] != pod.container(it["name"].text())["image"]);
        self.former_images.extend(replaced.map(|it| it["image"].text().to_owned()));
        let is_ready = pod.true_condition("Ready").is_some();
        if is_ready != self.is_ready() {
            self.readiness.push((moment, is_ready));
        }
        self.grace_period = self.grace_period.or(pod["metadata"]["deletionGracePeriodSeconds"].as_u64());
        let is_unschedulable = pod
            .condition("PodScheduled")
            .is_some_and(|it| it["status"] == "False" && it["reason"] == "Unschedulable");
        self.unschedulable_since = is_unschedulable.then(|| self.unschedulable_since.unwrap_or(moment));

        let earlier = std::mem::take(&mut self.waiting);
        for status in pod.container_statuses() {
            let name = status["name"].text();
            self.update_attempts(pod, status, moment);
            let (waiting, image) = (&status["state"]["waiting"], pod.container(name)["image"].text());
            let reason = waiting["reason"].text();
            if !matches!(reason, "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff") {
                let earlier = earlier.iter().find(|it| it.container == name && it.image == image);
                self.waiting.push(WaitingReason {
                    container: name.to_owned(),
                    reason: reason.to_owned(),
                    message: waiting["message"].text().to_owned(),
                    image: image.to_owned(),
                    since: earlier.map_or(moment, |earlier| earlier.since),
                });
            }
        }
    }

    fn update_attempts(&mut self, pod: &Value, status: &Value, moment: Moment) {
        let (name, restarts) = (status["name"].text(), status["restartCount"].count());
        let (state, last) = (&status["state"], &status["lastState"]);
        let is_waiting = state["waiting"].is_object();
        // While a container waits to restart, its count still numbers the run that ended.
        if let Some(number) = if is_waiting { Some(restarts) } else { restarts.checked_sub(1) } {
            self.update_attempt(pod, name, number, last["terminated"]["containerID"].text(), last, moment);
        }
        if !is_waiting {
            let id = state["terminated"]["containerID"].as_str().unwrap_or(status["containerID"].text());
            self.update_attempt(pod, name, restarts, id, state, moment);
        }
    }

    fn update_attempt(
        &mut self,
        pod: &Value,
        container: &str,
        number: u64,
        id: &str,
        state: &Value,
        moment: Moment,
    ) {
        // Without an id, it is the kubelet's stand-in for a container that never existed.
        let Some((_, runtime_id)) = id.split_once("://") else { return };
        let ended = &state["terminated"];
        let known = self.attempts.iter().position(|attempt| attempt.runtime_id == runtime_id);
        let index = known.unwrap_or_else(|| {
            let image = self.image_of_new_attempt(pod, container).to_owned();
            self.attempts.push(Attempt {
                container: container.to_owned(),
                role: role(pod, container),
                image,
                number,
                runtime_id: runtime_id.to_owned(),
                began: moment,
                started_at: state["running"]["startedAt"]
                    .as_str()
                    .unwrap_or(ended["startedAt"].text())
                    .to_owned(),
                exit: None,
                is_killed: false,
                log: Log::default(),
                sign_of_life: SignOfLife::NotAsked,
            });
            self.attempts.len() - 1
        });
        if ended.is_object() {
            self.attempts[index].exit.get_or_insert_with(|| Exit {
                code: ended["exitCode"].as_i64().unwrap_or_default(),
                reason: ended["reason"].text().to_owned(),
                message: ended["message"].text().to_owned(),
                seen: moment,
                finished_at: ended["finishedAt"].text().to_owned(),
            });
        }
    }

    /// As the spec has named it. The spec may have changed before a container's first status, and only that tells which
    /// image runs. But it may name the image by any of its tags, so it can only choose among the spec's.
    fn image_of_new_attempt<'a>(&'a self, pod: &'a Value, container: &str) -> &'a str {
        let wanted = pod.container(container)["image"].text();
        let status = pod.container_statuses().find(|status| status["name"] == container);
        let running = status.map_or("", |status| status["image"].text());
        let runs = |image: &str| {
            [running, running.trim_end_matches(":latest")]
                .iter()
                .any(|name| *name == image || name.ends_with(&format!("/{image}")))
        };
        let is_first = !self.attempts.iter().any(|attempt| attempt.container == container);
        let former = self.former_images.iter().find(|former| is_first && runs(former) && !runs(wanted));
        former.map_or(wanted, String::as_str)
    }

    pub fn is_simulated(&self) -> bool {
        self.latest["spec"]["nodeSelector"][crate::base::names::SIMULATED].is_string()
    }

    /// Whether a pod has the condition `Ready`.
    pub fn is_ready(&self) -> bool {
        self.readiness.last().is_some_and(|(_, is_ready)| *is_ready)
    }

    /// Whether any of a pod's main containers has run.
    pub fn has_run(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.role == Role::Main && !attempt.never_ran())
    }

    pub fn is_running(&self) -> bool {
        self.running_attempts().any(|attempt| attempt.role == Role::Main)
    }

    /// The latest attempt of each container.
    pub fn latest_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| !self.is_superseded(attempt))
    }

    pub fn running_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.latest_attempts().filter(|attempt| attempt.exit.is_none())
    }

    /// Whether a container that its status calls running has been found dead.
    pub fn has_unreported_exit(&self) -> bool {
        self.running_attempts().any(|attempt| attempt.sign_of_life == SignOfLife::Dead)
    }

    pub fn is_superseded(&self, attempt: &Attempt) -> bool {
        self.attempts
            .iter()
            .any(|later| later.container == attempt.container && later.number > attempt.number)
    }

    pub fn node(&self) -> &str {
        self.latest["spec"]["nodeName"].text()
    }
}

fn role(pod: &Value, container: &str) -> Role {
    match pod["spec"]["initContainers"].items().iter().find(|init| init["name"] == container) {
        Some(init) if init["restartPolicy"] == "Always" => Role::Sidecar,
        Some(_) => Role::Init,
        None => Role::Main,
    }
}
