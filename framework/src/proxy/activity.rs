//! What a test's operators are doing, which tells whether they have settled.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Mutex;

use serde_json::Value;
use tokio::time::Instant;

use super::request::Request;
use crate::base::sync::locked;
use crate::base::text;
use crate::difference::shape;
use crate::timeline::Fields;

const MOST_WRITES_SHOWN: usize = 5;
const POLLING: usize = 3;

/// What a test's operators are doing. Telling whether a write has changed anything takes a request of kindtest's own, so
/// that is done only while somebody is interested.
#[derive(Default)]
pub(crate) struct Activity {
    pub interested: Count,
    pub writes_under_way: Count,
    /// A watch counts until its reply begins.
    pub reads_under_way: Count,
    /// Watches whose events a fault is holding back.
    pub held_watches: Count,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_step: Option<Instant>,
    /// The kinds of request since the last change. One that is new among them is a step towards the next change, so an
    /// operator on a busy machine is not taken for one that has settled.
    requests: HashSet<String>,
    /// How often it has made each of those for one object.
    repeats: HashMap<String, usize>,
    /// How often each write has changed something, and which fields.
    changes: BTreeMap<String, (usize, BTreeSet<String>)>,
}

#[derive(Default)]
pub(crate) struct Count(tokio::sync::watch::Sender<usize>);

/// Counts for as long as it lives.
pub(crate) struct Counted<'a>(&'a Count);

impl Count {
    pub fn add(&self) -> Counted<'_> {
        self.0.send_modify(|count| *count += 1);
        Counted(self)
    }

    pub fn is_zero(&self) -> bool {
        *self.0.borrow() == 0
    }

    pub async fn zero(&self) {
        drop(self.0.subscribe().wait_for(|count| *count == 0).await);
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

/// The fields that a write has changed. `None` if it has changed nothing. `before` is null unless the object was there.
pub(crate) fn change(request: &Request, before: &Value, reply: &Value) -> Option<Vec<String>> {
    let is_a_change = match request.verb {
        "delete" => before["metadata"]["deletionTimestamp"].is_null(),
        "deletecollection" => !reply["items"].items().is_empty(),
        _ if before.is_null() => true,
        _ => return Some(changed_fields(request, before, reply)).filter(|it| !it.is_empty()),
    };
    is_a_change.then(Vec::new)
}

fn changed_fields(request: &Request, before: &Value, after: &Value) -> Vec<String> {
    let subresource = request.subresource.as_deref().unwrap_or_default();
    let entries = |object: &Value, subresource: &str| -> Vec<Value> {
        let all = object["metadata"]["managedFields"].items().iter();
        all.filter(|it| it["subresource"].text() == subresource).cloned().collect()
    };
    // Somebody else may have written the other half since `before` was read.
    let status_is_apart = !entries(after, "status").is_empty();
    let is_its_own = |path: &String| {
        let is_status = path == "status" || path.starts_with("status.");
        if subresource == "status" { is_status } else { !(is_status && status_is_apart) }
    };
    let [old, new] = [before, after].map(|object| {
        let mut object = object.clone();
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata
                .retain(|key, _| !matches!(key.as_str(), "resourceVersion" | "generation" | "managedFields"));
        }
        shape::key_lists(&mut object);
        object
    });
    let mut fields: Vec<_> = shape::paths_between(&old, &new).into_iter().filter(is_its_own).collect();
    // An apply that only renews its entry there still wakes every watcher.
    if fields.is_empty() && entries(before, subresource) != entries(after, subresource) {
        fields.push("metadata.managedFields".to_owned());
    }
    fields
}

impl Activity {
    pub fn note_request(&self, request: &Request) {
        if request.is_routine() {
            return;
        }
        let mut state = locked(&self.state);
        if state.requests.insert(request.to_string()) {
            state.last_step = Some(Instant::now());
        }
        let path = request.path_of(request.name.as_deref().unwrap_or_default());
        *state.repeats.entry(format!("{} {path}", request.verb)).or_default() += 1;
    }

    pub fn note_change(&self, request: &Request, fields: Vec<String>) {
        if request.is_routine() {
            return;
        }
        self.begin_anew();
        // The names of objects that come and go may be generated.
        let name = request.name.as_ref().filter(|_| !fields.is_empty()).map(|it| format!(" {it}"));
        let changes = &mut locked(&self.state).changes;
        let (count, known) = changes.entry(format!("{request}{}", name.unwrap_or_default())).or_default();
        *count += 1;
        known.extend(fields);
    }

    /// An operator that keeps trying has not settled. But many create what exists, or delete what is gone, at each look.
    pub fn note_refusal(&self, request: &Request, status: u16) {
        if !request.is_routine() && !matches!(status, 404 | 409) {
            self.begin_anew();
            locked(&self.state).changes.entry(format!("{request}, refused with {status}")).or_default().0 +=
                1;
        }
    }

    /// Call it when something has happened to which an operator may react.
    pub fn begin_anew(&self) {
        let mut state = locked(&self.state);
        state.last_step = Some(Instant::now());
        state.requests.clear();
        state.repeats.clear();
    }

    pub fn forget_changes(&self) {
        locked(&self.state).changes.clear();
    }

    pub fn last_step(&self) -> Option<Instant> {
        locked(&self.state).last_step
    }

    /// Whether a request awaits its reply, or a fault is holding events back.
    pub fn is_waiting(&self) -> bool {
        ![&self.writes_under_way, &self.reads_under_way, &self.held_watches].into_iter().all(Count::is_zero)
    }

    /// Whether it has looked at the same thing again and again since its last change, and so has had its chance.
    pub fn is_polling(&self) -> bool {
        locked(&self.state).repeats.values().any(|times| *times >= POLLING)
    }

    /// The most frequent first.
    pub fn changes(&self) -> Vec<String> {
        let state = locked(&self.state);
        let mut changes: Vec<_> = state.changes.iter().collect();
        changes.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        let line = |(write, (count, fields)): (&String, &(usize, BTreeSet<String>))| {
            let times = if *count == 1 { "once".to_owned() } else { format!("{count} times") };
            let fields = text::abridged(fields.iter().cloned(), 8).join(", ");
            text::line(&format!(
                "{write}, {times}{}{fields}",
                if fields.is_empty() { "" } else { ", changing " }
            ))
        };
        text::abridged(changes.into_iter().map(line), MOST_WRITES_SHOWN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS_APART: &str = "metadata: {managedFields: [{subresource: status}]}";

    #[rstest::rstest]
    #[case::a_field("PATCH a", "data: {a: 1, b: 1}", "data: {a: 2, b: 1}", Some("data.a"))]
    #[case::a_new_map("PUT a", "a: 1", "{a: 1, data: {b: 1}}", Some("data.b"))]
    #[case::only_its_version(
        "PATCH a",
        "metadata: {resourceVersion: '1'}",
        "metadata: {resourceVersion: '2'}",
        None
    )]
    #[case::a_condition(
        "PUT a/status",
        "status: {c: [{type: A, at: 1}]}",
        "status: {c: [{type: A, at: 2}]}",
        Some("status.c.A.at")
    )]
    #[case::anothers_spec("PATCH a/status", "spec: 1", "spec: 2", None)]
    #[case::anothers_status("PATCH a", "status: 1", &format!("status: 2\n{STATUS_APART}"), None)]
    #[case::its_own_status("PATCH a", "status: 1", "status: 2", Some("status"))]
    #[case::its_entry(
        "PATCH a",
        "metadata: {managedFields: [{time: 1}]}",
        "metadata: {managedFields: [{time: 2}]}",
        Some("metadata.managedFields")
    )]
    #[case::a_delete("DELETE a", "a: 1", "a: 1", Some(""))]
    #[case::a_second_delete("DELETE a", "metadata: {deletionTimestamp: x}", "a: 1", None)]
    #[case::nothing_to_delete("DELETE ", "a: 1", "items: []", None)]
    fn what_a_write_has_changed(
        #[case] write: &str,
        #[case] before: &str,
        #[case] after: &str,
        #[case] fields: Option<&str>,
    ) {
        let (method, path) = write.split_once(' ').unwrap();
        let request =
            Request::of(&method.parse().unwrap(), &format!("/api/v1/things/{path}").parse().unwrap())
                .unwrap();
        let [before, after] = [before, after].map(|it| crate::manifest::plain_yaml("", it).unwrap());
        assert_eq!(change(&request, &before, &after).map(|it| it.join(" ")).as_deref(), fields);
    }
}
