use serde_json::Value;

use super::{Fields, Log, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Init,
    Sidecar,
    Main,
}

/// One run of one container.
pub(crate) struct Attempt {
    pub container: String,
    pub role: Role,
    /// The container's restart count during this run.
    pub number: u64,
    /// The runtime's name for it, without the `containerd://`.
    pub runtime_id: String,
    pub began: Moment,
    pub exit: Option<Exit>,
    pub log: Log,
}

#[derive(Clone, Debug)]
pub(crate) struct Exit {
    pub code: i64,
    pub reason: String,
    pub message: String,
    pub at: Moment,
}

/// A container that the kubelet cannot start.
pub(crate) struct Hold {
    pub container: String,
    pub reason: String,
    pub message: String,
    pub since: Moment,
}

/// What a pod's states add up to. Empty for other kinds.
#[derive(Default)]
pub(crate) struct PodFacts {
    pub attempts: Vec<Attempt>,
    pub holds: Vec<Hold>,
    pub ready: bool,
    /// Each time that it became ready.
    pub readied: Vec<Moment>,
    /// The scheduler's message, and since when it has had one.
    pub unschedulable: Option<(String, Moment)>,
    /// The grace period in seconds that its deletion began with. The kubelet ignores later ones.
    pub grace: Option<u64>,
}

impl PodFacts {
    pub(super) fn update(&mut self, pod: &Value, moment: Moment) {
        let was_ready = std::mem::replace(&mut self.ready, pod.true_condition("Ready").is_some());
        if self.ready && !was_ready {
            self.readied.push(moment);
        }
        self.grace = self.grace.or(pod["metadata"]["deletionGracePeriodSeconds"].as_u64());
        let since = self.unschedulable.take().map_or(moment, |(_, since)| since);
        self.unschedulable = pod
            .condition("PodScheduled")
            .filter(|condition| condition["status"] == "False" && condition["reason"] == "Unschedulable")
            .map(|condition| (condition["message"].text().to_owned(), since));

        let earlier_holds = std::mem::take(&mut self.holds);
        for status in pod["status"]["initContainerStatuses"].items() {
            let mut specs = pod["spec"]["initContainers"].items().iter();
            let sidecar =
                specs.any(|spec| spec["name"] == status["name"] && spec["restartPolicy"] == "Always");
            self.container(status, if sidecar { Role::Sidecar } else { Role::Init }, &earlier_holds, moment);
        }
        for status in pod["status"]["containerStatuses"].items() {
            self.container(status, Role::Main, &earlier_holds, moment);
        }
    }

    fn container(&mut self, status: &Value, role: Role, earlier_holds: &[Hold], moment: Moment) {
        let name = status["name"].text();
        let restarts = status["restartCount"].count();
        let (state, last) = (&status["state"], &status["lastState"]["terminated"]);
        let waiting = state["waiting"].is_object();
        // While a container waits to restart, its count still numbers the run that ended.
        if let Some(number) = if waiting { Some(restarts) } else { restarts.checked_sub(1) } {
            self.run(name, role, number, &last["containerID"], last, moment);
        }
        if !waiting {
            let ended = &state["terminated"];
            let id =
                if ended["containerID"].is_string() { &ended["containerID"] } else { &status["containerID"] };
            self.run(name, role, restarts, id, ended, moment);
        }
        let reason = state["waiting"]["reason"].text();
        if !matches!(reason, "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff") {
            let earlier = earlier_holds.iter().find(|hold| hold.container == name);
            self.holds.push(Hold {
                container: name.to_owned(),
                reason: reason.to_owned(),
                message: state["waiting"]["message"].text().to_owned(),
                since: earlier.map_or(moment, |hold| hold.since),
            });
        }
    }

    fn run(&mut self, container: &str, role: Role, number: u64, id: &Value, ended: &Value, moment: Moment) {
        // Without an id, it is the kubelet's stand-in for a container that never existed.
        let Some((_, runtime_id)) = id.text().split_once("://") else { return };
        let known = self.attempts.iter().position(|attempt| attempt.runtime_id == runtime_id);
        let index = known.unwrap_or_else(|| {
            self.attempts.push(Attempt {
                container: container.to_owned(),
                role,
                number,
                runtime_id: runtime_id.to_owned(),
                began: moment,
                exit: None,
                log: Log::default(),
            });
            self.attempts.len() - 1
        });
        if ended.is_object() {
            self.attempts[index].exit.get_or_insert_with(|| Exit {
                code: ended["exitCode"].as_i64().unwrap_or_default(),
                reason: ended["reason"].text().to_owned(),
                message: ended["message"].text().to_owned(),
                at: moment,
            });
        }
    }

    pub fn has_run(&self) -> bool {
        let ran = |attempt: &Attempt| attempt.exit.as_ref().is_none_or(|exit| exit.reason != "StartError");
        self.attempts.iter().any(|attempt| attempt.role == Role::Main && ran(attempt))
    }

    pub fn is_running(&self) -> bool {
        self.current().any(|attempt| attempt.role == Role::Main && attempt.exit.is_none())
    }

    /// The latest attempt of each container.
    pub fn current(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| !self.is_superseded(attempt))
    }

    pub fn is_superseded(&self, attempt: &Attempt) -> bool {
        self.attempts
            .iter()
            .any(|later| later.container == attempt.container && later.number > attempt.number)
    }
}

impl Attempt {
    pub fn failed(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.code != 0)
    }
}
