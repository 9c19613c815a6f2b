//! The questions that each kind's file answers. Every default is right for a kind that is not in the table.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::timeline::{Event, Fields, Kind, Object, POD, Record, Stage, Timeline};
use crate::verdict::goal::{Aim, Goal, Question, Reads};
use crate::verdict::pending::Cause;
use crate::verdict::stuck::Obstacle;
use crate::verdict::{Ending, Verdict};

pub(crate) type Labels = BTreeMap<String, String>;

/// A row of the table.
pub(crate) struct Entry {
    pub kind: &'static Kind,
    pub plural: &'static str,
    pub rules: &'static dyn Rules,
}

/// What lies between an object and its pods.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pods {
    /// It is a pod.
    Itself,
    Direct,
    Through(&'static Kind),
    /// Anything, to any depth.
    Unknown,
}

/// Whether an object's pods count at all, or only those that it still owns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owned {
    Ever,
    Now,
}

pub(crate) trait Rules: Sync {
    fn pods_are(&self) -> Pods {
        Pods::Unknown
    }

    /// Labels that all of its dependents of that kind carry, to keep a watch narrow.
    fn selector(&self, object: &Value, _dependent: &Kind) -> Labels {
        object["spec"]["selector"]["matchLabels"].pairs()
    }

    /// What it is meant to reach by itself, and the stage that says so.
    fn goal(&self, _object: &Value) -> Option<(Stage, Question)> {
        None
    }

    /// Whether it is ready now, if it is a kind that can be.
    fn readiness(&self, _timeline: &Timeline, _record: &Record, _now: Duration) -> Verdict {
        Verdict::Pending
    }

    /// The Job to run now, for a kind that runs Jobs on a schedule.
    fn trigger(&self, _object: &Value) -> Option<Value> {
        None
    }

    /// How it has ended, or is sure to.
    fn ending(&self, _record: &Record) -> Option<Ending> {
        None
    }

    /// Whether it has ended, and its status will not change again.
    fn is_final(&self, record: &Record) -> bool {
        self.ending(record).is_some()
    }

    /// The condition that says why it has failed.
    fn failure<'a>(&self, _timeline: &Timeline, _record: &'a Record) -> Option<&'a Value> {
        None
    }

    /// Those of these pods of its own that are of the revision by which it is judged.
    fn current_pods<'a>(
        &self,
        _timeline: &'a Timeline,
        _record: &'a Record,
        pods: Vec<&'a Record>,
    ) -> Vec<&'a Record> {
        pods
    }

    /// Whether it is going to remove one of its current pods, so that the trouble of that pod will go with it.
    fn is_replacing(&self, _record: &Record, _pod: &Record) -> bool {
        false
    }

    /// Whether that pod of its own has an earlier template, and would keep it for as long as it is not ready.
    fn is_held_up_by(&self, _record: &Record, _pod: &Record) -> bool {
        false
    }

    /// Whether that pod of its own has, or may have, a template which it is done with. `current_pods` may still give it.
    fn has_left_behind(&self, _record: &Record, _pod: &Record) -> bool {
        false
    }

    /// Whether it runs a pod on each node that fits, and none does.
    fn fits_no_node(&self, _record: &Record) -> bool {
        false
    }

    /// Whether it keeps pods of an earlier template though it may be ready, as under `OnDelete`.
    fn keeps_outdated_pods(&self, _timeline: &Timeline, _record: &Record) -> bool {
        false
    }

    /// Whether a wait with that aim must expect more pods of it.
    fn wants_more_pods(&self, _timeline: &Timeline, _record: &Record, _aim: Aim) -> bool {
        false
    }

    /// Whether the goal is met in the end even if no pod ever starts.
    fn ignores_obstacles(&self, _record: &Record, _goal: &Goal) -> bool {
        false
    }

    /// What stands in its way, beside whatever its pods are stuck on.
    fn obstacle(&self, _timeline: &Timeline, _record: &Record, _goal: &Goal) -> Option<Obstacle> {
        None
    }

    /// Why a wait on it is pending, where its pods do not show that.
    fn why_pending(&self, _timeline: &Timeline, _record: &Record) -> Option<Cause> {
        None
    }

    /// The stages that it can have, beside `Created` and `Deleted`.
    fn possible_stages(&self) -> &'static [Stage] {
        &[]
    }

    /// Whether its latest state shows that stage. That must follow from its own states, and never from
    /// one that a quick object may skip.
    fn shows(&self, _record: &Record, _stage: Stage) -> bool {
        false
    }

    /// The ordinal or index of one of its pods.
    fn index(&self, _record: &Record, _pod: &Record) -> Option<u32> {
        None
    }

    /// Its state in a few words, such as `1/4 succeeded` and `2 active`.
    fn summary(&self, record: &Record) -> Vec<String>;

    /// Whether a Warning about it says anything that its status does not.
    fn is_news(&self, _warning: Event<'_>) -> bool {
        true
    }

    /// Whether the waits that every kind has, such as `gone`, need the right to list its pods.
    fn reads_to_be_gone(&self) -> Reads {
        Reads::PodsIfAllowed
    }
}

impl Pods {
    /// The kinds of the dependents that lead to its pods, from the top down.
    pub fn kinds(self) -> Vec<&'static Kind> {
        match self {
            Self::Itself | Self::Unknown => Vec::new(),
            Self::Direct => vec![&POD],
            Self::Through(between) => vec![between, &POD],
        }
    }

    /// The object's pods and whatever lies between, oldest first. A pod stands for itself.
    pub fn family<'a>(self, timeline: &'a Timeline, root: &'a Record, owned: Owned) -> Vec<&'a Record> {
        let leads_to_pods = |owner: &str, dependent: &Record| match self {
            Self::Itself => false,
            Self::Direct => dependent.kind == POD && owner == root.uid,
            Self::Through(between) if owner == root.uid => dependent.kind == *between,
            Self::Through(_) => dependent.kind == POD && !dependent.is_owned_by(&root.uid),
            Self::Unknown => true,
        };
        // A workload does not manage a pod that another controls, though it may be named as an owner.
        let is_managed = |owner: &str, dependent: &Record| {
            self == Self::Unknown
                || dependent.controller().is_none()
                || dependent.owners.iter().any(|it| it.uid == owner && it.was_controller)
        };
        let mut family = timeline.descendants(&root.uid, |owner, dependent| {
            leads_to_pods(owner, dependent)
                && is_managed(owner, dependent)
                && (owned == Owned::Ever || dependent.is_owned_by(owner))
        });
        family.extend((self == Self::Itself).then_some(root));
        family
    }

    /// Every pod that the object has had.
    pub fn ever<'a>(self, timeline: &'a Timeline, root: &'a Record) -> Vec<&'a Record> {
        self.family(timeline, root, Owned::Ever).into_iter().filter(|it| it.kind == POD).collect()
    }

    /// The pods that exist and that it owns now.
    pub fn live<'a>(self, timeline: &'a Timeline, root: &'a Record) -> Vec<&'a Record> {
        self.family(timeline, root, Owned::Now)
            .into_iter()
            .filter(|it| it.kind == POD && it.exists())
            .collect()
    }

    /// Those of its live pods that have not finished and are not being deleted.
    pub fn active<'a>(self, timeline: &'a Timeline, root: &'a Record) -> Vec<&'a Record> {
        self.live(timeline, root).into_iter().filter(|pod| pod.is_active()).collect()
    }
}
