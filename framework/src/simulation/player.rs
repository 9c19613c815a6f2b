//! Plays one pod: feeds the model what the recorder has seen, and writes what it answers.

use std::sync::Arc;
use std::time::Duration;

use kube::api::Patch;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::assumptions::Actor;
use super::events::Events;
use super::kubelet::{self, Addresses, BACKDATING, Effects, Objects, Surroundings, timestamp};
use super::state::{Command, Message, Simulation};
use crate::api::{Collection, Removal};
use crate::base::sync::locked;
use crate::kinds::job;
use crate::timeline::{Fields, Object, POD, Record, RecordId, Timeline};
use crate::{Error, Result};

/// A kubelet drops Events when it has too many. Here, later pods go without those of an ordinary start.
const PODS_WITH_EVERY_EVENT: u32 = 50;
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub(super) struct Player {
    simulation: Arc<Simulation>,
    id: RecordId,
    name: String,
    uid: String,
    node: String,
    pods: Collection,
    model: kubelet::Pod,
    effects: Effects,
    events: Events,
    /// The status that was last written, and the resource version that this gave.
    written: (String, u64),
    is_removed: bool,
    /// Held while it runs, once its rights have been noted for the assumptions.
    running: Option<Arc<()>>,
}

impl Player {
    /// For the namespace's `number`-th pod, whose work `earlier` pods have tried.
    pub fn new(
        simulation: &Arc<Simulation>,
        pod: &Record,
        number: u32,
        address_number: u32,
        earlier: u32,
    ) -> Self {
        // This range is set aside for benchmarks, and leads nowhere.
        let address =
            |range: u32, number: u32| std::net::Ipv4Addr::from_bits(range + 1 + number % 0xFFFE).to_string();
        let node = pod.node().rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        let addresses =
            Addresses { pod: address(0xC612_0000, address_number), node: address(0xC613_0000, node) };
        Self {
            simulation: simulation.clone(),
            id: pod.id,
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            node: pod.node().to_owned(),
            pods: Collection::of("Pod", &simulation.recorder.namespace),
            model: kubelet::Pod::new(&pod.latest, addresses, earlier, simulation.now()),
            effects: Effects::default(),
            events: Events::new(simulation.clone(), &pod.latest, number < PODS_WITH_EVERY_EVENT),
            written: (String::new(), 0),
            is_removed: false,
            running: None,
        }
    }

    /// Returns when the pod is gone.
    pub async fn play(mut self, mut inbox: UnboundedReceiver<Message>) {
        let (simulation, mut messages) = (self.simulation.clone(), Vec::new());
        while simulation.recorder.timeline().get(self.id).exists() {
            let mut replies = Vec::new();
            for message in messages.drain(..) {
                let Message::Command(command, reply) = message else { continue };
                if Box::pin(self.obey(command)).await {
                    replies.push(reply);
                }
            }
            let mut due = None;
            if simulation.is_closing() || !simulation.is_lost(&self.node) {
                due = match Box::pin(self.step()).await {
                    Ok(()) => self.model.due().filter(|_| !self.is_on_its_way_out()),
                    Err(error) => {
                        Box::pin(self.refused(&error)).await;
                        replies.clear();
                        Some(simulation.now() + AFTER_REFUSAL)
                    }
                };
            }
            for reply in replies {
                let _ = reply.send(self.written.1);
            }
            let pause = due.map_or(Duration::MAX, |due| due.saturating_sub(simulation.now()));
            drop(tokio::time::timeout(pause, inbox.recv_many(&mut messages, usize::MAX)).await);
        }
    }

    async fn obey(&mut self, command: Command) -> bool {
        match command {
            Command::Follow(script) => self.model.follow(&script, self.simulation.now()),
            Command::SetHealthy(is_healthy) => self.model.set_healthy(is_healthy, &mut self.effects),
            Command::LoseNode => {
                if let Err(error) = self.lose_node().await {
                    self.refused(&error).await;
                }
                true
            }
        }
    }

    async fn step(&mut self) -> Result {
        let simulation = self.simulation.clone();
        let turn = simulation.requests.acquire().await;
        // The turn can be long in coming.
        if self.is_on_its_way_out() {
            return Ok(());
        }
        let objects = self.objects().await?;
        let (status, is_in_grace) = {
            let (timeline, now) = (simulation.recorder.timeline(), simulation.now());
            let pod = timeline.get(self.id);
            let mut around = Surroundings {
                now,
                scripts: &mut locked(&simulation.scripts),
                objects: &objects,
                is_real_time: simulation.is_real_time,
                exhausts_job: &|restarts| exhausts_job(&timeline, pod, restarts),
                is_closing: simulation.is_closing(),
            };
            self.model.sync(&pod.latest, &mut around, &mut self.effects);
            let status = self.model.status(&pod.latest, now);
            if pod.version > self.written.1 && kubelet::is_overwritten(&pod.latest, &status) {
                self.written.0.clear();
            }
            (status, pod.latest["metadata"]["deletionGracePeriodSeconds"].count() > 0)
        };
        let Effects { events, printed } = std::mem::take(&mut self.effects);
        simulation.recorder.print(self.id, printed);
        simulation.recorder.note_events(self.id, events.iter().map(|event| event.reason));
        // Its end must not be told before its rights are known, since Helm then deletes a hook's Role.
        if self.model.is_final() {
            self.running = None;
        } else if self.running.is_none()
            && self.model.has_started()
            && let Some(actor) = self.actor()
        {
            let namespaces = locked(&simulation.namespaces).clone();
            self.running = Some(simulation.assumptions.enter(&simulation.api, &actor, &namespaces).await?);
        }
        let text = status.to_string();
        if text != self.written.0 {
            self.written = (text, self.patch("/status", json!({"status": status})).await?);
        }
        if is_in_grace && self.model.is_final() && !self.is_removed {
            simulation.api.delete(&self.pods, &self.name, Some(&self.uid), Removal::Immediate).await?;
            self.is_removed = true;
        }
        drop(turn);
        self.events.send(events).await;
        Ok(())
    }

    /// Whether it is gone, or teardown is deleting it and nobody waits for its last status.
    fn is_on_its_way_out(&self) -> bool {
        let timeline = self.simulation.recorder.timeline();
        let pod = timeline.get(self.id);
        let job = job::controlling(pod).and_then(|it| timeline.with_uid(it["name"].text(), it["uid"].text()));
        let job_lets_go = job.is_some_and(|job| job.latest["spec"]["podReplacementPolicy"] != "Failed");
        let is_unheld = pod.finalizers().all(|it| it == "batch.kubernetes.io/job-tracking" && job_lets_go);
        !pod.exists() || (self.simulation.is_emptying.is_raised() && is_unheld)
    }

    /// `None` unless the test has asked for assumptions.
    fn actor(&self) -> Option<Actor> {
        let timeline = self.simulation.recorder.timeline();
        self.simulation
            .adaptation
            .choices
            .assumes_created
            .then(|| Actor::of(&timeline, timeline.get(self.id)))
    }

    async fn objects(&self) -> Result<Objects> {
        let (Simulation { api, recorder, .. }, mut objects) = (&*self.simulation, Objects::new());
        let wanted = {
            let timeline = recorder.timeline();
            let pod = &timeline.get(self.id).latest;
            self.model.may_start(pod).then(|| kubelet::referenced(pod))
        };
        for (kind, name) in wanted.into_iter().flatten() {
            if let Some(object) = api.get(&Collection::of(kind, &recorder.namespace), &name).await? {
                objects.insert((kind, name), object);
            } else if let Some(actor) = self.actor()
                && self.simulation.assumptions.assume(api, &actor, kind, &name).await?
            {
                objects.insert((kind, name), Value::Null);
            }
        }
        Ok(objects)
    }

    async fn patch(&self, subresource: &str, mut patch: Value) -> Result<u64> {
        patch["metadata"] = json!({"uid": self.uid});
        let patch = Patch::Strategic(&patch);
        Ok(self
            .simulation
            .api
            .send_patch(&self.pods, &self.name, subresource, &patch)
            .await?
            .resource_version())
    }

    /// Does what the node controller would after 50 s, and cuts short the time until the eviction.
    async fn lose_node(&mut self) -> Result {
        let simulation = self.simulation.clone();
        let pod = simulation.recorder.timeline().get(self.id).latest.clone();
        if self.model.is_final() {
            return Ok(());
        }
        let (_turn, mut since) = (simulation.requests.acquire().await, simulation.now());
        if !simulation.is_real_time {
            let mut tolerations = pod["spec"]["tolerations"].items().to_vec();
            let is_timed = |it: &&mut Value| {
                matches!(it["key"].text(), "" | "node.kubernetes.io/unreachable")
                    && it["tolerationSeconds"].is_i64()
            };
            tolerations.iter_mut().filter(is_timed).for_each(|it| it["tolerationSeconds"] = 0.into());
            self.patch("", json!({"spec": {"tolerations": tolerations}})).await?;
            if job::controlling(&pod).is_some() {
                since = since.saturating_sub(BACKDATING);
            }
        }
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": timestamp(since)});
        self.written =
            (String::new(), self.patch("/status", json!({"status": {"conditions": [unready]}})).await?);
        Ok(())
    }

    /// A write to a pod that has just gone is no fault.
    async fn refused(&self, error: &Error) {
        let found = self.simulation.api.get(&self.pods, &self.name).await;
        if found.is_ok_and(|pod| pod.is_some_and(|pod| pod.uid() == self.uid)) {
            self.simulation.fault(format!("pod {} could not be simulated: {}", self.name, error.headline()));
        }
    }
}

/// Whether the restarts of a Job's pods have reached its `backoffLimit`.
fn exhausts_job(timeline: &Timeline, pod: &Record, restarts: u32) -> bool {
    let job = job::controlling(pod);
    let Some(job) = job.and_then(|it| timeline.with_uid(it["name"].text(), it["uid"].text())) else {
        return false;
    };
    let pods = timeline.dependents(&job.uid).filter(|it| it.kind == POD && it.is_active());
    let recorded: u64 = pods.flat_map(Object::container_statuses).map(|it| it["restartCount"].count()).sum();
    recorded.max(restarts.into()) >= job.latest["spec"]["backoffLimit"].count()
}
