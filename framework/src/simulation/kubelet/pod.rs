//! One pod: the order in which its containers start and stop, and how it ends.

use std::time::Duration;

use serde_json::Value;

use super::container::{Container, RECHECK};
use super::{Effects, Surroundings, mistakes, references};
use crate::kinds::job;
use crate::simulation::script::PodScript;
use crate::timeline::{Fields, Object, Role};

/// The kubelet gives every container at least this long to stop.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);
pub(super) const OVERDUE: &str = "Pod was active on the node longer than the specified deadline";

#[expect(clippy::struct_excessive_bools, reason = "they vary independently")]
pub(crate) struct Pod {
    /// Init containers first.
    pub(super) containers: Vec<Container>,
    pub(super) addresses: Addresses,
    pub(super) began: Duration,
    /// The last that the kubelet has acted on.
    pub(super) generation: u64,
    pub(super) is_mounted: bool,
    /// How many init containers have done their part.
    pub(super) initialized: usize,
    pub(super) is_overdue: bool,
    pub(super) is_final: bool,
    /// Whether the times at which it ended are moved into the past.
    pub(super) is_backdated: bool,
    /// Each condition's type and status, and since when it has had that.
    pub(super) conditions: Vec<(&'static str, bool, Duration)>,
    /// How many pods have tried the same work before.
    earlier: u32,
    /// The reason and the message of the Event that says why it cannot be set up.
    unmountable: Option<(&'static str, String)>,
    stopping_since: Option<Duration>,
    due: Option<Duration>,
}

pub(crate) struct Addresses {
    pub pod: String,
    pub node: String,
}

impl Pod {
    pub fn new(pod: &Value, addresses: Addresses, earlier: u32, now: Duration) -> Self {
        let role = |spec: &Value| if spec["restartPolicy"] == "Always" { Role::Sidecar } else { Role::Init };
        let init = pod["spec"]["initContainers"].items().iter().map(|spec| Container::new(spec, role(spec)));
        let main = pod["spec"]["containers"].items().iter().map(|spec| Container::new(spec, Role::Main));
        Self {
            containers: init.chain(main).collect(),
            addresses,
            began: now,
            generation: 0,
            is_mounted: false,
            initialized: 0,
            is_overdue: false,
            is_final: false,
            is_backdated: false,
            conditions: Vec::new(),
            earlier,
            unmountable: None,
            stopping_since: None,
            due: None,
        }
    }

    pub fn is_final(&self) -> bool {
        self.is_final
    }

    pub fn has_started(&self) -> bool {
        self.containers.iter().any(|it| it.run.is_some())
    }

    /// When to call `sync` again, even if nothing else changes.
    pub fn due(&self) -> Option<Duration> {
        self.due.filter(|_| !self.is_final)
    }

    /// Whether a container may yet be started, for which its Secrets and ConfigMaps must be known.
    pub fn may_start(&self, pod: &Value) -> bool {
        self.stopping_since.is_none()
            && self.containers.iter().any(|it| !it.is_running() && !it.is_finished(pod))
    }

    /// Has the running containers that the script is for follow it. Returns whether there are any.
    pub fn follow(&mut self, script: &PodScript, now: Duration) -> bool {
        let chosen = self.containers.iter_mut().filter(|it| script.is_for(&it.name, it.role));
        chosen.filter_map(Container::running).map(|run| run.follow(script, now)).count() > 0
    }

    /// Has the main containers pass or fail their probes. Returns whether any of them runs.
    pub fn set_healthy(&mut self, is_healthy: bool, effects: &mut Effects) -> bool {
        let mut any = false;
        for container in self.containers.iter_mut().filter(|it| it.role == Role::Main && it.is_running()) {
            container.run.iter_mut().for_each(|run| run.set_healthy(is_healthy));
            if !container.is_ready() {
                container.complain(effects);
            }
            any = true;
        }
        any
    }

    /// Takes one step, whose result is worth reporting before the next.
    pub fn sync(&mut self, pod: &Value, around: &mut Surroundings<'_>, effects: &mut Effects) {
        if self.is_final {
            return;
        }
        self.generation = pod.generation();
        let (now, failing_before) = (around.now, self.failing_probes());
        let running_before = self.running();
        for container in &mut self.containers {
            if container.run.is_none() && container.previous.is_none() {
                around.scripts.note(pod, &container.name, container.role);
            }
            pod.container(&container.name)["image"].text().clone_into(&mut container.image);
            container.advance(now, effects);
        }
        let deadline =
            pod["spec"]["activeDeadlineSeconds"].as_u64().map(|it| self.began + Duration::from_secs(it));
        let is_decided = self.is_decided(pod);
        if deadline.is_some_and(|deadline| deadline <= now) && !is_decided && self.stopping_since.is_none() {
            self.is_overdue = true;
            effects.tell("", "DeadlineExceeded", OVERDUE.to_owned());
        }
        let mut due = None;
        if pod.is_terminating() || self.is_overdue || is_decided {
            self.stop(pod, around, effects);
            if self.running() == 0 {
                let is_retried = job::controlling(pod).is_some() && !self.has_succeeded();
                self.is_backdated = is_retried && !around.is_real_time;
                // Backdating spares the Job its retry delay. It waits one step, so that kindtest records the true times.
                self.is_final = !self.is_backdated || running_before == 0;
                due = Some(now);
            }
        } else if self.running() < running_before && !self.containers.iter().any(|it| it.is_outdated) {
            // An exit is reported before anything starts, except that a container with a new image restarts at once.
            due = Some(now);
        } else {
            self.start(pod, around, effects);
            due = deadline.into_iter().chain((!self.is_mounted).then_some(now + RECHECK)).min().or(due);
        }
        self.due = self.containers.iter().filter_map(Container::due).chain(due).min();
        for index in self.failing_probes().into_iter().filter(|index| !failing_before.contains(index)) {
            self.containers[index].complain(effects);
        }
    }

    fn running(&self) -> usize {
        self.containers.iter().filter(|it| it.is_running()).count()
    }

    fn failing_probes(&self) -> Vec<usize> {
        let fails = |it: &Container| it.role != Role::Init && it.is_running() && !it.is_ready();
        (0..self.containers.len()).filter(|index| fails(&self.containers[*index])).collect()
    }

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(move |it| it.role == role)
    }

    pub(super) fn has_succeeded(&self) -> bool {
        !self.is_overdue && self.with_role(Role::Main).all(Container::has_succeeded)
    }

    fn is_decided(&self, pod: &Value) -> bool {
        self.with_role(Role::Init).any(|it| it.is_finished(pod) && !it.has_succeeded())
            || self.with_role(Role::Main).all(|it| it.is_finished(pod))
    }

    fn start(&mut self, pod: &Value, around: &mut Surroundings<'_>, effects: &mut Effects) {
        if !self.is_mounted {
            let why = references::unmountable(pod, around.objects).map(|why| ("FailedMount", why));
            let why = why.or_else(|| mistakes::of_sandbox(pod).map(|why| ("FailedCreatePodSandBox", why)));
            if let Some((reason, message)) = why.as_ref().filter(|_| why != self.unmountable) {
                // A kubelet tries a sandbox again and again, and kindtest goes by the second failure.
                for _ in 0..if *reason == "FailedMount" { 1 } else { 2 } {
                    effects.warn("", reason, message.clone());
                }
            }
            (self.is_mounted, self.unmountable) = (why.is_none(), why);
        }
        for (index, container) in self.containers.iter_mut().enumerate().filter(|_| self.is_mounted) {
            container.stop_if_outdated(pod, around.now, around.now.saturating_add(grace(pod)), effects);
            container.start(pod, self.earlier, around, effects);
            if container.role != Role::Main && index == self.initialized {
                if !(if container.role == Role::Init {
                    container.has_succeeded()
                } else {
                    container.is_started()
                }) {
                    break;
                }
                self.initialized += 1;
            }
        }
    }

    /// Sidecars stop after all else, the last one first.
    fn stop(&mut self, pod: &Value, around: &Surroundings<'_>, effects: &mut Effects) {
        let (now, since) = (around.now, *self.stopping_since.get_or_insert(around.now));
        let deadline = if around.is_closing { now } else { since.saturating_add(grace(pod)) };
        let mut is_waited_for = false;
        for container in self.containers.iter_mut().filter(|it| it.role != Role::Sidecar) {
            container.stop(now, deadline, effects);
            is_waited_for |= container.is_running();
        }
        for sidecar in self.containers.iter_mut().rev().filter(|it| it.role == Role::Sidecar) {
            if !is_waited_for || !sidecar.is_running() {
                sidecar.stop(now, deadline, effects);
            }
            is_waited_for |= sidecar.is_running();
        }
    }
}

fn grace(pod: &Value) -> Duration {
    let seconds = pod["metadata"]["deletionGracePeriodSeconds"].as_u64();
    Duration::from_secs(seconds.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].count()))
        .max(SHORTEST_GRACE)
}
