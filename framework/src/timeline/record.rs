use std::time::Duration;

use serde_json::Value;

use super::{Attempt, Fields, Kind, Moment, Object, POD, RecordId, Stage, Via, WaitingReason};

/// Everything known of one object, which is one UID.
pub(crate) struct Record {
    pub id: RecordId,
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub latest: Value,
    /// The length of that as JSON. Zero once all but its identity was dropped to save memory.
    pub(super) latest_size: usize,
    pub(super) history: Vec<State>,
    pub stages: Vec<(Stage, Moment)>,
    pub terminating: Option<Moment>,
    pub deleted: Option<Moment>,
    /// Every owner that it has had.
    pub owners: Vec<Ownership>,
    /// It existed before recording began, or appeared during a gap.
    pub missed_start: bool,
    /// It was deleted during a gap.
    pub missed_end: bool,

    // Only pods have the rest.
    pub attempts: Vec<Attempt>,
    pub waiting: Vec<WaitingReason>,
    /// Those that its spec has had, and has replaced.
    pub(super) former_images: Vec<String>,
    /// Each change of the condition `Ready`.
    pub readiness: Vec<(Moment, bool)>,
    pub unschedulable_since: Option<Moment>,
    /// The seconds that its deletion began with. The kubelet ignores a later, shorter period.
    pub grace_period: Option<u64>,
}

pub(super) struct State {
    pub moment: Moment,
    /// JSON text takes a tenth of the memory of a `Value`. `None` once it was dropped to save memory.
    pub text: Option<Box<str>>,
    writers: Vec<String>,
}

pub(crate) struct Ownership {
    pub uid: String,
    pub was_controller: bool,
    /// When the reference was removed.
    pub ended: Option<Moment>,
}

/// A state that was dropped to stay within the memory bound.
#[derive(Debug)]
pub(crate) struct Dropped;

impl Object for Record {
    fn json(&self) -> &Value {
        &self.latest
    }
}

impl Record {
    pub(super) fn new(id: RecordId, kind: Kind, object: &Value, via: Via) -> Self {
        Self {
            id,
            kind,
            name: object.name().to_owned(),
            uid: object.uid().to_owned(),
            version: 0,
            latest: Value::Null,
            latest_size: 0,
            history: Vec::new(),
            stages: Vec::new(),
            terminating: None,
            deleted: None,
            owners: Vec::new(),
            missed_start: via == Via::Snapshot,
            missed_end: false,
            attempts: Vec::new(),
            waiting: Vec::new(),
            former_images: Vec::new(),
            readiness: Vec::new(),
            unschedulable_since: None,
            grace_period: None,
        }
    }

    /// Takes the state unless it has a later one, and returns its size.
    pub(super) fn advance(&mut self, object: Value, managed_fields: &Value, moment: Moment) -> Option<usize> {
        let is_stale =
            if moment.version == 0 { object == self.latest } else { moment.version <= self.version };
        if !self.exists() || is_stale {
            return None;
        }
        self.update_owners(&object, moment);
        if object.is_terminating() {
            self.terminating.get_or_insert(moment);
        }
        if self.kind == POD {
            self.update_pod(&object, moment);
        }
        let text = object.to_string();
        let size = text.len();
        let writers = super::writers::writers(managed_fields, &self.latest, &object);
        self.history.push(State { moment, text: Some(text.into()), writers });
        (self.version, self.latest, self.latest_size) = (moment.version, object, size);
        Some(size)
    }

    fn update_owners(&mut self, object: &Value, moment: Moment) {
        for reference in object.owner_references() {
            let (uid, is_controller) = (reference["uid"].text(), reference["controller"] == true);
            match self.owners.iter_mut().find(|owner| owner.uid == uid) {
                Some(owner) => {
                    (owner.was_controller, owner.ended) = (owner.was_controller || is_controller, None);
                }
                None => self.owners.push(Ownership {
                    uid: uid.to_owned(),
                    was_controller: is_controller,
                    ended: None,
                }),
            }
        }
        for owner in self.owners.iter_mut().filter(|owner| !object.is_owned_by(&owner.uid)) {
            owner.ended.get_or_insert(moment);
        }
    }

    pub(super) fn end(&mut self, moment: Moment, was_seen: bool) {
        if self.exists() {
            self.terminating.get_or_insert(moment);
            self.deleted = Some(moment);
            self.missed_end = !was_seen;
            self.stages.push((Stage::Deleted, moment));
        }
    }

    /// Keeps of its last state only what selects it. Returns about how many bytes that frees.
    pub(super) fn drop_latest(&mut self) -> usize {
        if let Some(fields) = self.latest.as_object_mut() {
            fields.retain(|key, _| matches!(key.as_str(), "apiVersion" | "kind" | "metadata"));
        }
        self.latest["metadata"].as_object_mut().map(|metadata| metadata.remove("annotations"));
        std::mem::take(&mut self.latest_size)
    }

    pub fn is_latest_dropped(&self) -> bool {
        self.latest_size == 0
    }

    pub fn exists(&self) -> bool {
        self.deleted.is_none()
    }

    /// It has not finished, and nobody has deleted it.
    pub fn is_active(&self) -> bool {
        self.terminating.is_none() && self.finished().is_none()
    }

    /// Its name and UID, while it exists.
    pub fn identity(&self) -> Option<(String, String)> {
        self.exists().then(|| (self.name.clone(), self.uid.clone()))
    }

    /// The UID of its controller or else of its first owner, even a former one.
    pub fn main_owner(&self) -> Option<&str> {
        let best = self.owners.iter().min_by_key(|owner| (owner.ended.is_some(), !owner.was_controller));
        best.map(|owner| owner.uid.as_str())
    }

    pub fn first(&self, stage: Stage) -> Option<Moment> {
        self.stages.iter().find(|(reached, _)| *reached == stage).map(|(_, moment)| *moment)
    }

    pub fn reached(&self, stage: Stage) -> bool {
        self.first(stage).is_some()
    }

    pub fn finished(&self) -> Option<Moment> {
        self.first(Stage::Completed).or_else(|| self.first(Stage::Failed))
    }

    /// Whether its deletion, if any, began only after that end.
    pub fn was_undeleted_at(&self, end: Moment) -> bool {
        self.terminating.is_none_or(|deletion| end.version < deletion.version)
    }

    /// The moment of its first recorded state.
    pub fn appeared(&self) -> Moment {
        self.history[0].moment
    }

    pub fn first_seen(&self) -> Duration {
        self.appeared().at
    }

    pub fn last_changed(&self) -> Moment {
        self.history[self.history.len() - 1].moment
    }

    pub fn label(&self) -> String {
        self.kind.label(&self.name)
    }

    pub fn has_labels<'a>(&self, mut wanted: impl Iterator<Item = (&'a String, &'a String)>) -> bool {
        wanted.all(|(key, value)| self.latest["metadata"]["labels"][key] == *value)
    }

    pub fn state_count(&self) -> usize {
        self.history.len()
    }

    /// The field managers that wrote its `index`-th state.
    pub fn writers(&self, index: usize) -> &[String] {
        &self.history[index].writers
    }

    /// Its states from the `from`-th on.
    pub fn states(&self, from: usize) -> impl DoubleEndedIterator<Item = Result<(Moment, Value), Dropped>> {
        self.history.iter().enumerate().skip(from).map(|(index, state)| match &state.text {
            _ if index + 1 == self.history.len() && !self.is_latest_dropped() => {
                Ok((state.moment, self.latest.clone()))
            }
            Some(text) => Ok((state.moment, serde_json::from_str(text).unwrap_or_default())),
            None => Err(Dropped),
        })
    }
}
