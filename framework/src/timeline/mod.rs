//! Plain data: the latest state of each object, and what happened to it, in order.

mod fields;
mod log;
mod note;
mod pod;
mod record;
mod stage;

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

pub(crate) use fields::Fields;
pub(crate) use log::Log;
pub(crate) use note::Note;
pub(crate) use pod::{Attempt, Role};
pub(crate) use record::Record;
pub use stage::Stage;
pub(crate) use stage::{replicas_ready, wanted_replicas};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub api_version: Cow<'static, str>,
    pub name: Cow<'static, str>,
}

pub(crate) static JOB: Kind = Kind::known("batch/v1", "Job");
pub(crate) static POD: Kind = Kind::known("v1", "Pod");
pub(crate) static STATEFULSET: Kind = Kind::known("apps/v1", "StatefulSet");
pub(crate) static EVENT: Kind = Kind::known("v1", "Event");
pub(crate) static SECRET: Kind = Kind::known("v1", "Secret");

impl Kind {
    pub const fn known(api_version: &'static str, name: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), name: Cow::Borrowed(name) }
    }

    pub fn new(api_version: &str, name: &str) -> Self {
        Self { api_version: api_version.to_owned().into(), name: name.to_owned().into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object["apiVersion"].text(), object["kind"].text())
    }

    pub fn owns_pods(&self) -> bool {
        *self == JOB || *self == STATEFULSET
    }

    pub fn is_custom(&self) -> bool {
        self.api_version
            .split_once('/')
            .is_some_and(|(group, _)| group.contains('.') && !group.ends_with(".k8s.io"))
    }

    pub fn label(&self, name: &str) -> String {
        format!("{} {name}", self.name.to_lowercase())
    }
}

/// When something was recorded. `seq` orders moments truly only within one kind's watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub seq: u64,
    pub at: Duration,
}

/// How a state reached the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    /// A watch event or the reply to a create: nothing was skipped before it.
    Change,
    /// A list: earlier states may have been missed.
    Snapshot,
    Deletion,
}

/// A stretch of time in which changes to one kind went unrecorded.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub kind: Kind,
    pub from: Duration,
    pub to: Duration,
    pub cause: &'static str,
}

/// One of the test's own waits.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub text: String,
    pub location: String,
    pub from: Duration,
    pub end: Option<(Duration, bool)>,
}

pub(crate) type RecordId = usize;

#[derive(Default)]
pub(crate) struct Timeline {
    records: Vec<Record>,
    by_name: HashMap<String, Vec<RecordId>>,
    /// Pods under the UID of each controller they ever had, and Events under their subject's.
    attached: HashMap<String, Vec<RecordId>>,
    seq: u64,
    pub gaps: Vec<Gap>,
    pub spans: Vec<Span>,
}

impl Timeline {
    /// Adds a state of an object, unless a later one is there already.
    pub fn record(&mut self, kind: &Kind, mut object: Value, via: Via, at: Duration) -> RecordId {
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        // The items of a list carry neither.
        object["apiVersion"] = kind.api_version.as_ref().into();
        object["kind"] = kind.name.as_ref().into();

        let metadata = &object["metadata"];
        let known = self.find(kind, metadata["name"].text(), metadata["uid"].text()).map(|record| record.id);
        let id = known.unwrap_or_else(|| {
            let record = Record::new(self.records.len(), kind.clone(), &object, via);
            self.by_name.entry(record.name.clone()).or_default().push(record.id);
            self.records.push(record);
            self.records.len() - 1
        });
        let moment = self.next_moment(at);
        let record = &mut self.records[id];
        let before = record.anchor().map(str::to_owned);
        record.advance(object, via, moment);
        if let Some(anchor) = record.anchor().filter(|anchor| before.as_deref() != Some(anchor)) {
            let siblings = self.attached.entry(anchor.to_owned()).or_default();
            if known.is_none() || !siblings.contains(&id) {
                siblings.push(id);
            }
        }
        id
    }

    /// Notes that an object went while nobody watched, so that its last state is not known.
    pub fn vanish(&mut self, id: RecordId, at: Duration) {
        let moment = self.next_moment(at);
        self.records[id].end(moment, false);
    }

    fn next_moment(&mut self, at: Duration) -> Moment {
        self.seq += 1;
        Moment { seq: self.seq, at }
    }

    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn get(&self, id: RecordId) -> &Record {
        &self.records[id]
    }

    pub fn get_mut(&mut self, id: RecordId) -> &mut Record {
        &mut self.records[id]
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn of_kind<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.kind == *kind)
    }

    fn namesakes(&self, name: &str) -> impl DoubleEndedIterator<Item = &Record> {
        self.by_name.get(name).into_iter().flatten().map(|id| &self.records[*id])
    }

    pub fn find(&self, kind: &Kind, name: &str, uid: &str) -> Option<&Record> {
        self.namesakes(name).find(|record| record.uid == uid && record.kind == *kind)
    }

    /// The newest object of that name, deleted or not.
    pub fn named(&self, kind: &Kind, name: &str) -> Option<&Record> {
        self.namesakes(name).filter(|record| record.kind == *kind).max_by_key(|record| record.version)
    }

    fn attached_to<'a>(&'a self, uid: &str, kind: &'a Kind) -> impl Iterator<Item = &'a Record> + use<'a> {
        let ids = self.attached.get(uid).into_iter().flatten();
        ids.map(|id| &self.records[*id]).filter(move |record| record.kind == *kind)
    }

    /// Every pod that the object ever controlled, oldest first. A pod stands for itself.
    pub fn pods_of<'a>(&'a self, owner: &'a Record) -> impl Iterator<Item = &'a Record> {
        (owner.kind == POD).then_some(owner).into_iter().chain(self.attached_to(&owner.uid, &POD))
    }

    /// The pods that exist and that the object controls now.
    pub fn live_pods_of<'a>(&'a self, owner: &'a Record) -> impl Iterator<Item = &'a Record> {
        self.pods_of(owner)
            .filter(|pod| pod.exists() && (pod.id == owner.id || pod.owner.as_ref() == Some(&owner.uid)))
    }

    pub fn notes_about<'a>(&'a self, subject: &Record) -> impl Iterator<Item = Note<'a>> + use<'a> {
        self.attached_to(&subject.uid, &EVENT).map(Note)
    }

    pub fn gap_since(&self, kind: &Kind, since: Duration) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.kind == *kind && gap.to > since)
    }
}
