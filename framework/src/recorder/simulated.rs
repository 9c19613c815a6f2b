//! Pods that have no kubelet: their player hears of each change, and supplies their logs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use tokio::sync::mpsc;

use super::Shared;
use crate::base::sync::locked;
use crate::timeline::{LogEnd, POD, RecordId, Timeline};

pub(super) struct Simulated {
    changes: mpsc::UnboundedSender<RecordId>,
    /// By runtime id, until that attempt is in the timeline.
    printed: Mutex<HashMap<String, String>>,
    /// The reasons of each pod's Events, also of those that are not sent.
    events: Mutex<BTreeSet<(RecordId, &'static str)>>,
}

impl Simulated {
    /// Call it in the same edit that changes the record, so that no attempt is seen without its log.
    pub fn changed(&self, timeline: &mut Timeline, id: RecordId) {
        if timeline.get(id).kind == POD && timeline.get(id).is_simulated() {
            self.fill_logs(timeline, id);
            let _ = self.changes.send(id);
        }
    }

    fn fill_logs(&self, timeline: &mut Timeline, id: RecordId) {
        let (pod, mut bytes) = (timeline.get_mut(id), 0);
        let exists = pod.exists();
        for attempt in &mut pod.attempts {
            let text = locked(&self.printed).remove(&attempt.runtime_id).unwrap_or_default();
            attempt.log.push(text.as_bytes());
            bytes += text.len();
            if attempt.exit.is_some() || !exists {
                attempt.log.end = LogEnd::Complete;
            }
        }
        timeline.grow(bytes);
    }
}

impl Shared {
    /// From now on, no log is asked of a kubelet. Returns the pods that change.
    pub fn play_pods(&self) -> mpsc::UnboundedReceiver<RecordId> {
        let (changes, receiver) = mpsc::unbounded_channel();
        self.simulated.get_or_init(|| Simulated {
            changes,
            printed: Mutex::default(),
            events: Mutex::default(),
        });
        receiver
    }

    pub fn is_simulated(&self) -> bool {
        self.simulated.get().is_some()
    }

    pub fn note_events(&self, pod: RecordId, reasons: impl Iterator<Item = &'static str>) {
        if let Some(simulated) = self.simulated.get() {
            locked(&simulated.events).extend(reasons.map(|reason| (pod, reason)));
        }
    }

    /// The reasons of the Events that a kubelet would have sent about these pods.
    pub fn simulated_events(&self, pods: &BTreeSet<RecordId>) -> Vec<String> {
        let Some(simulated) = self.simulated.get() else { return Vec::new() };
        let events = locked(&simulated.events);
        events.iter().filter(|(pod, _)| pods.contains(pod)).map(|(_, reason)| (*reason).to_owned()).collect()
    }

    /// Adds texts to the logs of a simulated pod's attempts, each named by its runtime id.
    pub fn print(&self, pod: RecordId, texts: Vec<(String, String)>) {
        let Some(simulated) = self.simulated.get().filter(|_| !texts.is_empty()) else { return };
        for (runtime_id, text) in texts {
            locked(&simulated.printed).entry(runtime_id).or_default().push_str(&text);
        }
        self.edit(|timeline| simulated.fill_logs(timeline, pod));
    }
}
