//! Empties a namespace, in the order that is quickest and leaves no container running.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde_json::Value;

use super::thread::Site;
use crate::api::{Api, Collection, Removal};
use crate::cluster::NamespaceLock;
use crate::explain::{self, text::seconds};
use crate::managers::{Created, Scope, Subject, test_owners};
use crate::recorder::{Logs, Recorder};
use crate::sync::locked;
use crate::timeline::{Fields, JOB, POD, Record, STATEFULSET, Timeline};
use crate::verdict::job;
use crate::wait::Terms;
use crate::{Cluster, Context, Error, ErrorKind, Result, signals};

pub(super) const BOUND: Duration = Duration::from_secs(30);
/// The server deletes pods one by one.
const EACH_POD: Duration = Duration::from_millis(100);
const FEW_PODS: usize = 8;
/// The part of the bound for controllers to clear their finalizers, and the same after a signal.
const FINALIZING: Duration = Duration::from_secs(24);
const FINALIZING_IN_A_HURRY: Duration = Duration::from_secs(2);

/// The finalizers that Kubernetes does not clear by itself.
pub(super) fn foreign_finalizers(object: &Value) -> Vec<&str> {
    let is_built_in = |finalizer: &str| match finalizer.split_once('/') {
        Some((domain, _)) => domain == "kubernetes.io" || domain.ends_with(".kubernetes.io"),
        None => matches!(finalizer, "orphan" | "foregroundDeletion"),
    };
    object["metadata"]["finalizers"].items().iter().map(Fields::text).filter(|it| !is_built_in(it)).collect()
}

pub(super) async fn tear_down(site: &Site, claim: NamespaceLock) -> Result {
    let (recorder, began) = (&site.ledger.recorder, tokio::time::Instant::now());
    let pods = recorder.timeline().of_kind(&POD).filter(|pod| pod.exists()).count();
    let bound = BOUND + EACH_POD * u32::try_from(pods).unwrap_or(u32::MAX);
    let api = site.scope.api.under(&Context::new().with_timeout(bound));
    let mut held = Vec::new();
    let finalizing = api.under(&api.context.with_timeout(FINALIZING));
    tokio::select! {
        _ = finalize(site, &finalizing, &mut held) => {}
        () = async { signals::received().await; tokio::time::sleep(FINALIZING_IN_A_HURRY).await } => {}
    }
    // A controller that has finalizers on pods is needed until those are gone.
    if !recorder
        .timeline()
        .of_kind(&POD)
        .any(|pod| pod.exists() && !foreign_finalizers(&pod.latest).is_empty())
    {
        site.tasks.stop().await;
    }
    let creates_pods = !locked(&site.ledger.witnesses).is_empty();
    let emptied = async {
        let (inside, outside) =
            tokio::join!(empty(&site.cluster, &api, recorder, creates_pods), remove_outsiders(site, &api));
        inside.and(outside)?;
        try_join_all(held.iter().map(|object| await_gone(&api, object))).await
    };
    let Err(cause) = emptied.await else {
        claim.release();
        tracing::info!(elapsed = ?began.elapsed(), "torn down");
        return Ok(());
    };
    let api = api.under(&Context::new().with_timeout(Duration::from_secs(3)));
    let mut left = leftovers(&recorder.timeline());
    let created = locked(&site.ledger.created).clone();
    let outsiders = created.iter().filter(|it| site.scope.shared_recorder(&it.collection).is_none());
    for object in held.iter().filter(|it| it.collection.kind != POD).chain(outsiders) {
        let Ok(Some(state)) = api.get(&object.collection, &object.name).await else { continue };
        left.push(describe(&object.collection.kind.label(&object.name), &state));
    }
    left.dedup();
    // Only --force can help against a finalizer, so later tests should not queue up to try.
    if left.iter().any(|line| line.contains("finalizer")) {
        claim.release();
    }
    Err(failure(&recorder.namespace, began.elapsed(), left, &cause))
}

fn describe(label: &str, object: &Value) -> String {
    match foreign_finalizers(object).join(", ") {
        finalizers if finalizers.is_empty() => format!("{label} still exists"),
        finalizers => format!("{label} is held by finalizer {finalizers}"),
    }
}

pub(super) fn leftovers(timeline: &Timeline) -> Vec<String> {
    timeline.of_kind(&POD).filter(|pod| pod.exists()).map(|pod| describe(&pod.label(), &pod.latest)).collect()
}

pub(super) fn failure(namespace: &str, elapsed: Duration, left: Vec<String>, cause: &Error) -> Error {
    let is_held = left.iter().any(|line| line.contains("finalizer"));
    let advice = if is_held {
        "keep the finalizer's controller running, or strip it with `kindtest sweep --force`"
    } else {
        "run `kindtest sweep` once the cluster answers"
    };
    Error::new(
        ErrorKind::Teardown,
        format!("namespace {namespace} could not be emptied in {}", seconds(elapsed)),
    )
    .details(explain::abridged(left.into_iter(), 10))
    .details(cause.findings().filter(|_| !is_held))
    .advise(advice)
}

/// Deletes what carries finalizers while the controllers that clear them still run.
async fn finalize(site: &Site, api: &Api, held: &mut Vec<Created>) -> Result {
    let mut candidates = Vec::new();
    if site.tasks.any_spawned() || !locked(&site.ledger.witnesses).is_empty() {
        // A controller may have put its finalizer on anything, whoever created that.
        candidates = api.everything(&site.scope.namespace).await?;
        candidates.retain(|(collection, _)| collection.kind != POD);
    }
    let created = locked(&site.ledger.created).clone();
    let fetch = async |object: &Created| {
        // The recorder already has these kinds, and most tests create nothing else.
        let kind = &object.collection.kind;
        let state = if site.scope.shared_recorder(&object.collection).is_some()
            && (kind.owns_pods() || *kind == POD)
        {
            let timeline = site.ledger.recorder.timeline();
            timeline
                .find(kind, &object.name, &object.uid)
                .filter(|it| it.exists())
                .map(|it| it.latest.clone())
        } else {
            api.get(&object.collection, &object.name).await.ok().flatten()
        };
        state
            .filter(|state| state["metadata"]["uid"] == object.uid)
            .map(|state| (object.collection.clone(), state))
    };
    let fetches: Vec<_> = created.iter().map(fetch).collect();
    candidates.extend(join_all(fetches).await.into_iter().flatten());

    let mut seen = HashSet::new();
    for (collection, state) in
        candidates.into_iter().filter(|(_, state)| !foreign_finalizers(state).is_empty())
    {
        let (name, uid) =
            (state["metadata"]["name"].text().to_owned(), state["metadata"]["uid"].text().to_owned());
        if seen.insert(uid.clone()) {
            let how = if collection.kind == POD { Removal::Quick } else { Removal::Background };
            api.delete(&collection, &name, Some(&uid), how).await?;
            held.push(Created { collection, name, uid });
        }
    }
    try_join_all(held.iter().map(|object| await_gone(api, object))).await.map(drop)
}

async fn await_gone(api: &Api, object: &Created) -> Result {
    let is_gone = |state: Option<&Value>| state.is_none_or(|state| state["metadata"]["uid"] != object.uid);
    api.poll(&object.collection, &object.name, "to be gone", is_gone).await
}

/// Removes what the test created outside its namespace, newest first, and as much as it can.
async fn remove_outsiders(site: &Site, api: &Api) -> Result {
    let created = locked(&site.ledger.created).clone();
    let mut outcome = Ok(());
    for object in created.iter().rev().filter(|it| site.scope.shared_recorder(&it.collection).is_none()) {
        outcome = outcome.and(Box::pin(remove_outsider(site, api, object)).await);
    }
    outcome
}

async fn remove_outsider(site: &Site, api: &Api, object: &Created) -> Result {
    let Created { collection, name, uid } = object;
    let Some(state) = api.get(collection, name).await?.filter(|state| state["metadata"]["uid"] == *uid)
    else {
        return Ok(());
    };
    // It stays while another test that has applied it lives.
    for owner in test_owners(&state).filter(|owner| owner["uid"] != site.ledger.namespace_uid) {
        let namespace = api.get(&Collection::of("Namespace", ""), owner["name"].text()).await?;
        if namespace.is_some_and(|namespace| namespace["status"]["phase"] == "Active") {
            return Ok(());
        }
    }
    if let Some(namespace) = &collection.namespace {
        let subject =
            Subject::named(Scope::on(api.clone(), namespace).without_logs(), collection.kind.clone(), name);
        // Any other kind's pods are found only by the garbage collector.
        let gracefully = !collection.kind.owns_pods() && collection.kind != POD;
        return match subject.delete(&Terms::background(api.context.clone()), gracefully).await {
            Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
            outcome => outcome,
        };
    } else if collection.kind.name == "Namespace" {
        empty(&site.cluster, api, &Recorder::new(api, name, true, Logs::None), true).await?;
    } else {
        api.delete(collection, name, Some(uid), Removal::Background).await?;
    }
    // The next test may want the same name.
    await_gone(api, object).await
}

/// Deletes the recorder's namespace, so that nothing new can start in it, and at once its pods.
/// Returns when those are gone, without waiting for the namespace object.
pub(super) async fn empty(cluster: &Cluster, api: &Api, recorder: &Recorder, creates_pods: bool) -> Result {
    let (namespace, context) = (&recorder.namespace, &api.context);
    let pods = Collection::of("Pod", namespace).all();
    // The pods' own grace periods must be on record first. A refusal shows below, after the deletes.
    drop(recorder.attend(context, pods.clone()).await);
    api.delete(&Collection::of("Namespace", ""), namespace, None, Removal::Background).await?;
    let is_active = |it: &Record| {
        it.exists() && (it.kind == STATEFULSET || (it.kind == JOB && !job::is_final(&it.latest)))
    };
    let mut may_grow = creates_pods || recorder.timeline().records().iter().any(is_active);
    let mut killed = HashSet::new();
    loop {
        delete_pods(api, recorder).await?;
        recorder.catch_up(context, &pods).await?;
        let longest_grace = kill_stragglers(cluster, context, recorder, &mut killed).await;
        if std::mem::take(&mut may_grow) {
            // A pod that was admitted just before the namespace's deletion can be stored after it.
            recorder.flush(context, &[&POD]).await?;
        }
        let is_settled = |timeline: &Timeline| {
            let mut alive = timeline.of_kind(&POD).filter(|pod| pod.exists()).peekable();
            if alive.peek().is_none() {
                Some(true)
            } else {
                alive.any(|pod| pod.terminating.is_none()).then_some(false)
            }
        };
        let mut settled = recorder.until_some(context, "its pods to be gone", is_settled).await;
        if settled.is_err() && !longest_grace.is_zero() {
            settled = recorder
                .until_some(&context.overtime(longest_grace), "its pods to be gone", is_settled)
                .await;
        }
        if settled? {
            return Ok(());
        }
    }
}

/// Deletes a few recorded pods by name. Deleting the collection begins with a list, for which the API
/// server's cache can take 0.1 s to catch up; after a pod's own deletion it is up to date.
async fn delete_pods(api: &Api, recorder: &Recorder) -> Result {
    let pods: Vec<_> = recorder.timeline().of_kind(&POD).filter_map(Record::identity).collect();
    if (1..=FEW_PODS).contains(&pods.len()) && api.delete_pods(&recorder.namespace, pods).await.is_ok() {
        return Ok(());
    }
    api.delete_all_pods(&recorder.namespace).await
}

/// A pod whose deletion began with a longer grace period ignores a shorter one, and one deleted with
/// none runs on unseen. In kindtest's own clusters their containers are killed; for any other
/// cluster, this returns how long they may still take.
async fn kill_stragglers(
    cluster: &Cluster,
    context: &Context,
    recorder: &Recorder,
    killed: &mut HashSet<String>,
) -> Duration {
    let (mut containers, mut longest) = (Vec::new(), 0);
    for pod in recorder.timeline().of_kind(&POD).filter(|pod| pod.pod.grace.is_some_and(|grace| grace != 1)) {
        let running = pod.pod.current().filter(|attempt| attempt.exit.is_none());
        for attempt in running.filter(|_| pod.exists() || pod.pod.grace == Some(0)) {
            longest = longest.max(pod.pod.grace.unwrap_or_default());
            if killed.insert(attempt.runtime_id.clone()) {
                containers
                    .push((pod.latest["spec"]["nodeName"].text().to_owned(), attempt.runtime_id.clone()));
            }
        }
    }
    if !cluster.is_own() {
        return Duration::from_secs(longest.min(600));
    }
    // It fails for one that has just stopped by itself.
    join_all(containers.iter().map(|(node, id)| cluster.kill_container(context, node, id))).await;
    Duration::ZERO
}
