//! A simulated pod's Events.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::kubelet::{Event, timestamp};
use super::state::Simulation;
use crate::api::Collection;
use crate::base::names;
use crate::timeline::{Fields, Object};

pub(super) struct Events {
    simulation: Arc<Simulation>,
    pod: String,
    uid: String,
    node: String,
    /// The name and the count of each that was sent.
    sent: HashMap<Event, (String, u64)>,
    tells_of_starts: bool,
}

impl Events {
    pub fn new(simulation: Arc<Simulation>, pod: &Value, tells_of_starts: bool) -> Self {
        let (uid, node) = (pod.uid().to_owned(), pod["spec"]["nodeName"].text().to_owned());
        Self { simulation, pod: pod.name().to_owned(), uid, node, sent: HashMap::new(), tells_of_starts }
    }

    /// One after another, since their order tells how a pull stands. As with a kubelet, one that the
    /// server refuses is lost.
    pub async fn send(&mut self, events: Vec<Event>) {
        let Self { simulation, pod, uid, node, sent, tells_of_starts } = self;
        let namespace = &simulation.recorder.namespace;
        let is_told = |it: &Event| *tells_of_starts || !matches!(it.reason, "Pulled" | "Created" | "Started");
        for event in events.into_iter().filter(is_told) {
            let _turn = simulation.requests.acquire().await;
            if simulation.is_closing() {
                return;
            }
            let (collection, now) = (Collection::of("Event", namespace), timestamp(simulation.now()));
            let fresh = || (format!("{}.{}", names::slug(pod, 200), names::random(16)), 0);
            let (name, count) = sent.entry(event.clone()).or_insert_with(fresh);
            *count += 1;
            if *count > 1 {
                let repeat = json!({"count": count, "lastTimestamp": now});
                drop(simulation.api.patch(&collection, name, "", &repeat).await);
                continue;
            }
            let object = json!({
                "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
                "involvedObject": {
                    "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": uid,
                    "fieldPath": event.field_path,
                },
                "type": if event.is_warning { "Warning" } else { "Normal" },
                "reason": event.reason, "message": event.message,
                "source": {"component": "kubelet", "host": node},
                "count": 1, "firstTimestamp": now, "lastTimestamp": now,
            });
            drop(simulation.api.create(&collection, &object).await);
        }
    }
}
