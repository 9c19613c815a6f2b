//! Whether a test's operators have come to rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::host::Host;
use super::request::Request;
use crate::base::sync::locked;
use crate::base::text;
use crate::difference::shape;
use crate::timeline::Fields;
use crate::verdict::patience;
use crate::wait::Terms;
use crate::{Error, ErrorKind, Result};

/// For how long an operator that has settled has changed nothing, unless the test says otherwise.
pub(crate) const QUIET: Duration = Duration::from_secs(2);
pub(super) const LOOKING: Duration = Duration::from_millis(10);
const MOST_WRITES_SHOWN: usize = 5;

/// What a test's operators are doing. Telling whether a write has changed anything takes a request of kindtest's own, so
/// that is done only while somebody is interested.
#[derive(Default)]
pub(super) struct Activity {
    pub interested: Count,
    pub writes_under_way: Count,
    /// Watches whose events a fault is holding back.
    pub held_watches: Count,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_step: Option<Instant>,
    /// The kinds of request since the last change. One that is new among them is a step towards the next change, so an
    /// operator on a busy machine is not taken for one at rest.
    requests: HashSet<String>,
    /// How often each write has changed something, and which fields.
    changes: BTreeMap<String, (usize, BTreeSet<String>)>,
}

#[derive(Default)]
pub(super) struct Count(AtomicUsize);

/// Counts for as long as it lives.
pub(super) struct Counted<'a>(&'a Count);

impl Count {
    pub fn add(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }

    pub fn is_zero(&self) -> bool {
        self.0.load(Ordering::Relaxed) == 0
    }

    pub async fn zero(&self) {
        while !self.is_zero() {
            tokio::time::sleep(LOOKING).await;
        }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The fields that a write has changed. `None` if it has changed nothing. `before` is null unless the object was there.
pub(super) fn change(request: &Request, before: &Value, reply: &Value) -> Option<Vec<String>> {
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
    let is_in_reach = |path: &String| {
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
    let mut fields: Vec<_> = shape::paths_between(&old, &new).into_iter().filter(is_in_reach).collect();
    // An apply that only renews its entry there still wakes every watcher.
    if fields.is_empty() && entries(before, subresource) != entries(after, subresource) {
        fields.push("metadata.managedFields".to_owned());
    }
    fields
}

impl Activity {
    pub fn note_request(&self, request: &Request) {
        let mut state = locked(&self.state);
        if !request.is_routine() && state.requests.insert(request.to_string()) {
            state.last_step = Some(Instant::now());
        }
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

    /// An operator that keeps trying is not at rest. But many create what exists, or delete what is gone, at each look.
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
    }

    fn is_quiet_for(&self, quiet: Duration) -> bool {
        self.writes_under_way.is_zero()
            && self.held_watches.is_zero()
            && locked(&self.state).last_step.is_none_or(|it| it.elapsed() >= quiet)
    }

    /// The most frequent first.
    fn changes(&self) -> Vec<String> {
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

impl Host {
    /// Returns once each operator that runs has made a request, and none has changed anything for that long.
    pub async fn settled(&self, terms: &Terms, quiet: Duration) -> Result {
        let (activity, began) = (&self.activity, Instant::now());
        let _interested = activity.interested.add();
        locked(&activity.state).changes.clear();
        activity.begin_anew();
        self.all_up(terms).await?;
        let is_quiet = async || Ok((activity.is_quiet_for(quiet) && self.silent().is_none()).then_some(()));
        let Err(error) = terms.context.poll("the operator to settle", LOOKING, is_quiet).await else {
            return Ok(());
        };
        // The error is given the reason, such as the operator's end, on its way to the test.
        if error.kind() == ErrorKind::Cancelled {
            return Err(error);
        }
        let changes = activity.changes();
        let advice = if changes.is_empty() || began.elapsed() < 2 * quiet {
            format!("allow it more time; it must change nothing for {}", text::seconds(quiet))
        } else {
            "have it write only what differs; a time or a counter that it renews at each look never rests"
                .to_owned()
        };
        Err(error.details(changes).details(self.evidence()).advise(advice))
    }

    pub fn evidence(&self) -> Vec<String> {
        self.scope.included_logs(|_| false)
    }

    /// Returns once each operator is up, and has had that long to act. It need not come to rest: shown a stale state, the
    /// best of operators tries the same write again and again.
    pub async fn see_it_run(&self, terms: &Terms, quiet: Duration) -> Result {
        self.all_up(terms).await?;
        let (began, activity) = (Instant::now(), &self.activity);
        let has_had_time = async || {
            Ok((began.elapsed() >= quiet && (activity.is_quiet_for(quiet) || began.elapsed() >= 2 * quiet))
                .then_some(()))
        };
        terms.context.poll("the operator to run after its restart", LOOKING, has_had_time).await
    }

    /// Returns once each operator that runs has made a request since its last start.
    async fn all_up(&self, terms: &Terms) -> Result {
        let began = Instant::now();
        let are_up = async || match self.silent() {
            None => Ok(Some(())),
            Some(name) if patience::has_run_out(terms.patience, began.elapsed()) => {
                let (operator, time) = (text::name("operator", &name), text::seconds(began.elapsed()));
                Err(Error::new(ErrorKind::Stuck, format!("{operator} has made no request in {time}")))
            }
            Some(_) => Ok(None),
        };
        match terms.context.poll("the operator to make a request", LOOKING, are_up).await {
            Err(error) if error.kind() != ErrorKind::Cancelled => {
                let advice = "it has probably built a client of its own; \
                              have it use the client or the KUBECONFIG that it is given";
                Err(error.details(self.evidence()).advise(advice))
            }
            outcome => outcome,
        }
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
