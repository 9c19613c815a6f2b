use std::time::Duration;

use serde_json::Value;

use super::pod::PodFacts;
use super::{EVENT, Fields, Kind, Moment, POD, RecordId, Stage, Via, stage};

/// Everything known of one object, which is one UID.
pub(crate) struct Record {
    pub id: RecordId,
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub latest: Value,
    /// Every state as JSON text, which takes a tenth of the memory of a `Value`.
    pub history: Vec<(Moment, Box<str>)>,
    pub marks: Vec<(Stage, Moment)>,
    pub terminating: Option<Moment>,
    pub deleted: Option<Moment>,
    /// The UID of its controller.
    pub owner: Option<String>,
    /// The controller it lost last, and when.
    pub disowned: Option<(String, Moment)>,
    /// It existed before recording began, or appeared during a gap.
    pub missed_start: bool,
    /// It was deleted during a gap.
    pub missed_end: bool,
    pub pod: PodFacts,
}

/// Zero where the server does not number its versions.
fn resource_version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or_default()
}

impl Record {
    pub(super) fn new(id: RecordId, kind: Kind, object: &Value, via: Via) -> Self {
        Self {
            id,
            kind,
            name: object["metadata"]["name"].text().to_owned(),
            uid: object["metadata"]["uid"].text().to_owned(),
            version: 0,
            latest: Value::Null,
            history: Vec::new(),
            marks: Vec::new(),
            terminating: None,
            deleted: None,
            owner: None,
            disowned: None,
            missed_start: via == Via::Snapshot,
            missed_end: false,
            pod: PodFacts::default(),
        }
    }

    pub(super) fn advance(&mut self, object: Value, via: Via, moment: Moment) {
        let version = resource_version(&object);
        let stale = if version == 0 { object == self.latest } else { version <= self.version };
        if self.exists() && !stale {
            self.version = version;
            self.history.push((moment, object.to_string().into()));
            self.latest = object;
            self.digest(moment);
        }
        if via == Via::Deletion {
            self.end(moment, true);
        }
    }

    fn digest(&mut self, moment: Moment) {
        let metadata = &self.latest["metadata"];
        let owners = metadata["ownerReferences"].items();
        let controller = owners.iter().find(|owner| owner["controller"] == true).or(owners.first());
        let owner = controller.map(|owner| owner["uid"].text().to_owned());
        if let Some(former) = std::mem::replace(&mut self.owner, owner)
            && self.owner.as_ref() != Some(&former)
        {
            self.disowned = Some((former, moment));
        }
        if !metadata["deletionTimestamp"].is_null() {
            self.terminating.get_or_insert(moment);
        }
        if self.kind == POD {
            self.pod.update(&self.latest, moment);
        }
        for stage in stage::reached(self) {
            self.marks.push((stage, moment));
        }
    }

    pub(super) fn end(&mut self, moment: Moment, witnessed: bool) {
        if self.exists() {
            self.terminating.get_or_insert(moment);
            self.deleted = Some(moment);
            self.missed_end = !witnessed;
            self.marks.push((Stage::Deleted, moment));
        }
    }

    /// The UID under which the timeline files this record.
    pub(super) fn anchor(&self) -> Option<&str> {
        if self.kind == EVENT { self.latest["involvedObject"]["uid"].as_str() } else { self.owner.as_deref() }
    }

    pub fn exists(&self) -> bool {
        self.deleted.is_none()
    }

    /// Its name and UID, while it exists.
    pub fn identity(&self) -> Option<(String, String)> {
        self.exists().then(|| (self.name.clone(), self.uid.clone()))
    }

    pub fn first(&self, stage: Stage) -> Option<Moment> {
        self.marks.iter().find(|(marked, _)| *marked == stage).map(|(_, moment)| *moment)
    }

    pub fn reached(&self, stage: Stage) -> bool {
        self.first(stage).is_some()
    }

    pub fn finished(&self) -> Option<Moment> {
        self.first(Stage::Completed).or_else(|| self.first(Stage::Failed))
    }

    pub fn first_seen(&self) -> Duration {
        self.history[0].0.at
    }

    pub fn label(&self) -> String {
        self.kind.label(&self.name)
    }

    pub fn has_labels<'a>(&self, mut wanted: impl Iterator<Item = (&'a String, &'a String)>) -> bool {
        wanted.all(|(key, value)| self.latest["metadata"]["labels"][key] == *value)
    }

    /// Its states from the `from`-th on.
    pub fn states(&self, from: usize) -> impl Iterator<Item = Value> {
        self.history[from..].iter().map(|(_, text)| serde_json::from_str(text).unwrap_or_default())
    }
}
