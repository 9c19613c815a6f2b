//! One container of a pod: starting it, and starting it again.

use std::time::Duration;

use serde_json::Value;

use super::run::{Exit, Run};
use super::{Effects, Surroundings, image, references};
use crate::timeline::{Fields, Object, Role};

/// How often what holds a container is looked at again.
pub(super) const RECHECK: Duration = Duration::from_millis(500);
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_mins(5);
/// Without real time, a back-off is this many times shorter. With none, a crash loop would flood the server.
const SPEED_UP: u32 = 100;

pub(super) struct Container {
    pub name: String,
    /// That of its spec, as the kubelet has last seen it.
    pub image: String,
    pub role: Role,
    readiness_probe: Probe,
    startup_probe: Probe,
    /// It was stopped because its image was changed, so it starts again whatever its policy.
    pub is_outdated: bool,
    pub restarts: u32,
    pub run: Option<Run>,
    pub previous: Option<Run>,
    /// The reason and the message, if something keeps it from starting.
    pub waiting: Option<(&'static str, String)>,
    retry: Option<Duration>,
    field_path: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    None,
    /// It passes while the script says that the container is healthy.
    Scripted,
    /// It names a port that the container does not have, and never passes.
    Broken,
}

impl Probe {
    fn of(container: &Value, field: &str) -> Self {
        let probe = &container[field];
        let port = probe["httpGet"]["port"].as_str().or(probe["tcpSocket"]["port"].as_str());
        match port {
            _ if probe.is_null() => Self::None,
            Some(name) if !container["ports"].items().iter().any(|it| it["name"] == name) => Self::Broken,
            _ => Self::Scripted,
        }
    }

    fn passes(self, is_healthy: bool) -> bool {
        self == Self::None || (self == Self::Scripted && is_healthy)
    }
}

impl Container {
    pub fn new(spec: &Value, role: Role) -> Self {
        let name = spec["name"].text();
        let list = if role == Role::Main { "containers" } else { "initContainers" };
        Self {
            name: name.to_owned(),
            image: spec["image"].text().to_owned(),
            role,
            readiness_probe: Probe::of(spec, "readinessProbe"),
            startup_probe: Probe::of(spec, "startupProbe"),
            is_outdated: false,
            restarts: 0,
            run: None,
            previous: None,
            waiting: None,
            retry: None,
            field_path: format!("spec.{list}{{{name}}}"),
        }
    }

    pub fn running(&mut self) -> Option<&mut Run> {
        self.run.as_mut().filter(|run| run.exit.is_none())
    }

    pub fn is_running(&self) -> bool {
        self.run.is_some() && self.exit().is_none()
    }

    pub fn exit(&self) -> Option<Exit> {
        self.run.as_ref()?.exit
    }

    pub fn has_succeeded(&self) -> bool {
        self.exit().is_some_and(|exit| exit.code == 0)
    }

    pub fn is_started(&self) -> bool {
        self.is_running() && self.startup_probe.passes(self.run.as_ref().is_some_and(|run| run.was_healthy))
    }

    pub fn is_ready(&self) -> bool {
        let passes = self.readiness_probe.passes(self.run.as_ref().is_some_and(|run| run.is_healthy));
        if self.role == Role::Init { self.has_succeeded() } else { self.is_started() && passes }
    }

    /// Whether it has exited and will not be started again.
    pub fn is_finished(&self, pod: &Value) -> bool {
        let (Some(Exit { code, .. }), spec) = (self.exit(), pod.container(&self.name)) else { return false };
        let applies = |rule: &Value| {
            rule["exitCodes"]["values"].items().contains(&code.into())
                == (rule["exitCodes"]["operator"] == "In")
        };
        !self.is_outdated
            && !spec["restartPolicyRules"].items().iter().any(applies)
            && match spec["restartPolicy"].as_str().unwrap_or(pod["spec"]["restartPolicy"].text()) {
                "Always" => self.role == Role::Init && code == 0,
                "OnFailure" => code == 0,
                _ => true,
            }
    }

    pub fn due(&self) -> Option<Duration> {
        self.retry.or(self.run.as_ref().and_then(Run::due))
    }

    pub fn advance(&mut self, now: Duration, effects: &mut Effects) {
        self.run.iter_mut().for_each(|run| run.advance(now, effects));
    }

    /// The Event of a probe that fails now.
    pub fn complain(&self, effects: &mut Effects) {
        let (name, probe) = if self.is_started() {
            ("Readiness", self.readiness_probe)
        } else {
            ("Startup", self.startup_probe)
        };
        let why = if probe == Probe::Broken {
            "errored: the container has no port of that name"
        } else {
            "failed: the test says so"
        };
        effects.warn(&self.field_path, "Unhealthy", format!("{name} probe {why}"));
    }

    /// Stops it if it runs another image than the pod's spec has now.
    pub fn stop_if_outdated(
        &mut self,
        pod: &Value,
        now: Duration,
        deadline: Duration,
        effects: &mut Effects,
    ) {
        let (image, is_init) = (pod.container(&self.name)["image"].text(), self.role == Role::Init);
        if self.running().is_some_and(|run| !is_init && run.image != image && run.ask_to_stop(now, deadline))
        {
            self.is_outdated = true;
            effects.tell(
                &self.field_path,
                "Killing",
                format!("Container {} definition changed, will be restarted", self.name),
            );
        }
    }

    pub fn stop(&mut self, now: Duration, deadline: Duration, effects: &mut Effects) {
        self.retry = None;
        if self.running().is_some_and(|run| run.ask_to_stop(now, deadline)) {
            effects.tell(&self.field_path, "Killing", format!("Stopping container {}", self.name));
        }
        self.advance(now, effects);
    }

    /// Starts it, unless it runs, has finished, or must wait. `earlier` pods have tried the same work.
    pub fn start(&mut self, pod: &Value, earlier: u32, around: &mut Surroundings<'_>, effects: &mut Effects) {
        self.retry = None;
        if self.is_running()
            || self.is_finished(pod)
            || (!self.is_outdated && self.backs_off(pod, around, effects))
        {
            return;
        }
        let (spec, number) = (pod.container(&self.name), self.restarts + u32::from(self.run.is_some()));
        let image = spec["image"].text();
        let script = around.scripts.choose(pod, &self.name, self.role, earlier + number + 1);
        let obstacle = if !image::is_valid(image) {
            let why = format!("couldn't parse image name {image:?}: {}", image::why_invalid(image));
            Some(("InvalidImageName", format!("Failed to apply default image tag {image:?}: {why}")))
        } else if script.fails_to_pull && spec["imagePullPolicy"] == "Never" {
            let why = format!("Container image {image:?} is not present with pull policy of Never");
            Some(("ErrImageNeverPull", why))
        } else if script.fails_to_pull {
            let has_tried = matches!(self.waiting, Some(("ErrImagePull" | "ImagePullBackOff", _)));
            Some(if has_tried {
                ("ImagePullBackOff", format!("Back-off pulling image {image:?}"))
            } else {
                ("ErrImagePull", format!("failed to pull image {image:?}: its script says so"))
            })
        } else {
            references::misconfigured(pod, spec, around.objects)
                .map(|why| ("CreateContainerConfigError", why))
        };
        if let Some((reason, message)) = obstacle {
            // The kubelet tries the new image once. After that, the restart policy decides.
            let was_outdated = std::mem::take(&mut self.is_outdated);
            if self.is_finished(pod) {
                self.retry = Some(around.now);
                return;
            }
            self.is_outdated = was_outdated;
            if self.wait(reason, &message, around.now + RECHECK) {
                self.tell_of_obstacle(reason, message, image, effects);
            }
            return;
        }
        let path = &self.field_path;
        effects.tell(path, "Pulled", format!("Container image {image:?} already present on machine"));
        effects.tell(path, "Created", format!("Created container: {}", self.name));
        effects.tell(path, "Started", format!("Started container {}", self.name));
        let run =
            Run::start(format!("{}-{}-{number}", pod.uid(), self.name), image, &script, around.now, effects);
        (self.previous, self.restarts, self.waiting, self.retry) =
            (self.run.replace(run), number, None, None);
        self.is_outdated = false;
    }

    /// The first restart comes at once, and each later one after twice the wait of the last.
    fn backs_off(&mut self, pod: &Value, around: &Surroundings<'_>, effects: &mut Effects) -> bool {
        let (Some(exit), Some(doublings)) = (self.exit(), self.restarts.checked_sub(1)) else { return false };
        let real = (FIRST_BACK_OFF * (1 << doublings.min(8))).min(LONGEST_BACK_OFF);
        // The Job controller takes a second to count restarts. Any more in that time would never have happened.
        let is_real = around.is_real_time || (around.exhausts_job)(self.restarts);
        let until = exit.at + if is_real { real } else { real / SPEED_UP };
        let is_told = self.waiting.is_some();
        if around.now < until || !is_told {
            let (name, real) = (&self.name, humantime::format_duration(real));
            let message = format!("back-off {real} restarting failed container={name} pod={}", pod.name());
            let told = format!("Back-off restarting failed container {name} in pod {}", pod.name());
            if self.wait("CrashLoopBackOff", &message, until) {
                effects.warn(&self.field_path, "BackOff", told);
            }
        }
        around.now < until || !is_told
    }

    /// Returns whether the cause is a new one.
    fn wait(&mut self, reason: &'static str, message: &str, until: Duration) -> bool {
        let waiting = Some((reason, message.to_owned()));
        self.retry = Some(until);
        std::mem::replace(&mut self.waiting, waiting) != self.waiting
    }

    fn tell_of_obstacle(&self, reason: &'static str, message: String, image: &str, effects: &mut Effects) {
        let path = &self.field_path;
        match reason {
            "InvalidImageName" => effects.warn(path, "InspectFailed", message),
            "ErrImageNeverPull" => effects.warn(path, reason, message),
            "ImagePullBackOff" => effects.tell(path, "BackOff", message),
            "ErrImagePull" => {
                effects.tell(path, "Pulling", format!("Pulling image {image:?}"));
                effects.warn(path, "Failed", format!("Failed to pull image {image:?}: {message}"));
            }
            _ => return effects.warn(path, "Failed", format!("Error: {message}")),
        }
        effects.warn(path, "Failed", format!("Error: {reason}"));
    }
}
