//! An object's states, as stretches of health and as changes.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::health::{self, Health};
use crate::base::text;
use crate::difference::changes::{self, Difference};
use crate::timeline::{Fields, Object, Record, Timeline, Via};

/// Of one object. The latest are kept.
const MOST_CHANGES: usize = 300;

#[derive(Default, Serialize)]
pub(super) struct History {
    health: Vec<Stretch>,
    changes: Vec<Change>,
    changes_omitted: usize,
    conditions: Vec<Condition>,
}

#[derive(Serialize)]
struct Stretch {
    state: Health,
    reason: String,
    from: f64,
    to: f64,
}

#[derive(Serialize)]
struct Change {
    at: f64,
    writers: Vec<String>,
    /// Those that it added, or gave another status or reason.
    conditions: Vec<Condition>,
    /// `None` where the state before is not known.
    #[serde(skip)]
    differences: Option<Vec<Difference>>,
}

#[derive(Serialize)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl History {
    /// `end` is when the object was deleted, or else the report's end.
    pub fn of(record: &Record, time: impl Fn(Duration) -> f64, end: f64) -> Self {
        let mut history =
            Self { conditions: new_conditions(&Value::Null, &record.latest), ..Self::default() };
        // A kind's rules read a record, so each state takes its turn as the latest of this one.
        let mut scratch = Timeline::new(|_| Vec::new(), usize::MAX);
        let id = scratch.record(&record.kind, serde_json::json!({}), Via::Snapshot, Duration::ZERO);
        let then = scratch.get_mut(id);
        then.latest = Value::Null;
        for (index, state) in record.states(0).enumerate() {
            let Ok((moment, state)) = state else { continue };
            let (before, at) = (std::mem::replace(&mut then.latest, state), time(moment.at));
            // A pod that is deleted while it runs ends as failed, which would blame it for being stopped.
            if history.health.is_empty() || record.terminating.is_none_or(|deletion| moment < deletion) {
                history.enter(health::of(then), at, end);
            }
            if record.state_count() - index <= MOST_CHANGES {
                history.changes.push(Change {
                    at,
                    writers: record.writers(index).iter().map(|name| text::quoted(name)).collect(),
                    conditions: new_conditions(&before, &then.latest),
                    differences: (!before.is_null()).then(|| changes::between(&before, &then.latest)),
                });
            }
        }
        if let Some(deletion) = record.terminating {
            let finalizers = record.finalizers().collect::<Vec<_>>().join(", ");
            history.enter((Health::Terminating, finalizers), time(deletion.at), end);
        }
        history.changes_omitted = record.state_count() - history.changes.len();
        history
    }

    fn enter(&mut self, (state, reason): (Health, String), from: f64, to: f64) {
        let reason = text::line(&reason);
        match self.health.last_mut() {
            Some(last) if last.state == state && last.reason == reason => return,
            Some(last) => last.to = from,
            None => {}
        }
        self.health.push(Stretch { state, reason, from, to });
    }

    /// Those of each change, as far as so many bytes hold them. The latest come first in that.
    pub fn differences(&self, mut room: usize) -> Vec<Option<&Vec<Difference>>> {
        let mut fits = |differences: &&Vec<Difference>| {
            let left = room.checked_sub(differences.iter().map(Difference::size).sum());
            left.inspect(|left| room = *left).is_some()
        };
        let mut kept: Vec<_> =
            self.changes.iter().rev().map(|change| change.differences.as_ref().filter(&mut fits)).collect();
        kept.reverse();
        kept
    }
}

fn new_conditions(before: &Value, after: &Value) -> Vec<Condition> {
    let is_new = |new: &&Value| {
        let old = before.condition(new["type"].text());
        old.is_none_or(|old| old["status"] != new["status"] || old["reason"] != new["reason"])
    };
    let entry = |condition: &Value| {
        let [r#type, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| text::line(condition[field].text()));
        Condition { r#type, status, reason, message }
    };
    after["status"]["conditions"].items().iter().filter(is_new).map(entry).collect()
}
