//! Frees the name that an object is to have, or finds out that it can be used as it is.

use kube::api::Patch;
use serde_json::Value;

use crate::Result;
use crate::api::{Api, if_allowed};
use crate::cleanup::{OUTER_LIMIT, Remover};
use crate::cluster::{NamespaceLock, digest, installed_digest};
use crate::host::announce;
use crate::isolation::sharing::Ownership;
use crate::isolation::{Journal, Located, Planned, Queueing, Role, TestSession, Write, lock_table, undo};
use crate::timeline::Object;

/// What has the name that an object is to have.
pub(crate) enum Found {
    /// Nothing, or an object of tests that is for this one too.
    Room,
    /// An object that no test has made, and that stays as it is.
    Foreign(Value),
    /// Such an object, which the write is going to change.
    InTheWay(Value),
}

/// Returns once the name is free, or has an object that the write can use.
pub(crate) async fn make_way(session: &TestSession, api: &Api, planned: &Planned<'_>) -> Result<Found> {
    let Some(collection) = planned.name.collection(api).await? else { return Ok(Found::Room) };
    let (key, mut queueing) = (planned.name.key(), Queueing::new(&session.turns, &api.context));
    let can_share = matches!(planned.write, Write::Apply | Write::ApplyUnlessForeign);
    loop {
        // The write itself is going to say what is wrong with a name, or that rights are missing.
        let object = match api.get_metadata(&collection, &planned.name.name).await {
            Ok(Some(object)) => object,
            Err(error) if error.is_interruption() => return Err(error),
            _ => return Ok(Found::Room),
        };
        let it = Located { collection: collection.clone(), object };
        // The turns have settled that this test and a live one want the same content.
        let is_agreed_with = |test: &str| {
            can_share && !it.is_terminating() && lock_table::is_live(session.cluster.folder(), test)
        };
        let awaited = match Ownership::of(&session.cluster, api, &it, &session.namespace).await? {
            Ownership::Leftover(test) => {
                queueing
                    .off_the_clock(&format!("{key} to go"), clear(session, &queueing.api(api), it, &test))
                    .await??;
                continue;
            }
            Ownership::Live(test) | Ownership::Remote(test) if is_agreed_with(&test) => {
                return Ok(Found::Room);
            }
            // In the next three cases, this test waits for that one.
            Ownership::Live(test) if !session.own_namespaces()?.contains(&test) => test,
            // A test that has a journal here but no lock record is being swept, so its object is about to go.
            Ownership::Remote(test) if Journal::exists(session.cluster.folder(), &test) => test,
            // A test on another machine takes no turns here, so its object is shared only if it can stay as it is.
            Ownership::Remote(test)
                if it.is_terminating() || !can_share || is_changed_by(api, &it, planned.body).await? =>
            {
                test
            }
            _ if it.is_terminating() => {
                api.await_gone(&collection, it.name(), it.uid()).await?;
                continue;
            }
            Ownership::Foreign => return meet_foreign(session, api, planned, it).await,
            Ownership::Live(_) | Ownership::Remote(_) => return Ok(Found::Room),
        };
        let why = format!("the test in namespace {awaited} has {key}");
        queueing.announce(&why);
        // Nothing tells whether a test on another machine is alive, so the wait for one has the call's deadline.
        if NamespaceLock::is_held(session.cluster.folder(), &awaited)
            && queueing.began.elapsed() < OUTER_LIMIT
        {
            queueing.off_the_clock(&format!("its turn: {why}"), queueing.pause()).await?;
        } else {
            let paused = api.context.bound(&format!("its turn: {why}"), queueing.pause()).await;
            paused.map_err(|it| {
                it.advise("give the object a name of its own, or run `kindtest sweep` where that test ran")
            })?;
        }
    }
}

pub(super) async fn clear(session: &TestSession, api: &Api, it: Located, test: &str) -> Result {
    let (remover, key) = (Remover::of_leftovers(&session.cluster, api), it.key());
    announce(&format!("removing {key}, which the test in namespace {test} has left"));
    Box::pin(remover.remove_with_pods(vec![it])).await;
    remover
        .outcome(&format!("{key}, which the test in namespace {test} has left, could not be removed"))
        .map(drop)
}

async fn meet_foreign(session: &TestSession, api: &Api, planned: &Planned<'_>, it: Located) -> Result<Found> {
    if session.role == Role::Install || session.is_in_own_namespace(&planned.name)? {
        return Ok(Found::Room);
    }
    let Some(object) = api.get(&it.collection, it.name()).await? else { return Ok(Found::Room) };
    let it = Located { object, ..it };
    let is_changed = match planned.write {
        Write::Create => return Ok(Found::Room),
        Write::ApplyUnlessForeign => false,
        Write::Helm { replaces, .. } => replaces,
        Write::Apply => overwrites(session, api, &it, planned.body).await?,
    };
    Ok(if is_changed { Found::InTheWay(it.object) } else { Found::Foreign(it.object) })
}

/// Whether applying `body` would change an object that no test has made.
pub(super) async fn overwrites(session: &TestSession, api: &Api, it: &Located, body: &Value) -> Result<bool> {
    // A dry run does not show the fields that kindtest has set and would now drop.
    let installed = installed_digest(
        session.cluster.folder(),
        &it.collection.kind.label(it.name()),
        it.collection.namespace.as_deref(),
    );
    if installed.is_some_and(|installed| installed != digest(body)) {
        return Ok(true);
    }
    match api.try_patch(&it.collection, it.name(), "", &Patch::Apply(body)).await {
        Ok(after) => Ok(undo::content(&after, "") != undo::content(&it.object, "")),
        Err(error) if error.is_interruption() => Err(error),
        // The write is going to be refused in the same way.
        Err(_) => Ok(true),
    }
}

/// Whether applying `body` would change more of another test's object than its owners and subjects.
async fn is_changed_by(api: &Api, it: &Located, body: &Value) -> Result<bool> {
    let shared = |object: &Value| {
        let mut content = undo::content(object, "");
        (content["subjects"], content["metadata"]["ownerReferences"]) = (Value::Null, Value::Null);
        content
    };
    let now = if_allowed(api.get(&it.collection, it.name()).await)?;
    let after = api.try_patch(&it.collection, it.name(), "", &Patch::Apply(body)).await.ok();
    Ok(now.zip(after).is_some_and(|(now, after)| shared(&now) != shared(&after)))
}
