//! Objects that carry finalizers go first, while the controllers that clear those still run.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::leftovers::{Leftover, foreign_finalizers};
use super::outside;
use crate::api::{AT_ONCE, Api, Collection, Removal, found};
use crate::namespace::environment::Environment;
use crate::sync::locked;
use crate::timeline::{Object, POD};
use crate::waiting::Created;
use crate::{Result, kinds};

/// Begins the deletion of whatever carries a finalizer, and returns those objects.
pub(super) async fn delete_held(environment: &Environment, api: &Api) -> Vec<Created> {
    let mut seen = HashSet::new();
    let mut held = Vec::new();
    for (collection, state) in candidates(environment, api).await {
        let object = Created { collection, name: state.name().to_owned(), uid: state.uid().to_owned() };
        if foreign_finalizers(&state).is_empty() || !seen.insert(object.uid.clone()) {
            continue;
        }
        // A request that fails shows later, as an object that is not gone.
        if environment.test.contains(&object.collection) {
            let how = if object.collection.kind == POD { Removal::Quick } else { Removal::Background };
            drop(api.delete(&object.collection, &object.name, Some(&object.uid), how).await);
        } else if matches!(
            outside::delete_unless_shared(api, &environment.test.namespace_uid, &object).await,
            Ok(false)
        ) {
            continue;
        }
        held.push(object);
    }
    held
}

async fn candidates(
    Environment { scope, test, operators, toolbox, .. }: &Environment,
    api: &Api,
) -> Vec<(Collection, Value)> {
    // A controller may have put its finalizer on anything, whoever created that.
    let mut found =
        if operators.tasks.any_spawned() || toolbox.was_used() || !locked(&test.included_logs).is_empty() {
            api.everything(&scope.namespace).await.unwrap_or_default()
        } else {
            api.everything_of(&operators.written, &scope.namespace).await
        };
    found.retain(|(collection, _)| collection.kind != POD);

    let created = locked(&test.created).clone();
    let mut unread: Vec<&Collection> = Vec::new();
    for Created { collection, name, uid } in &created {
        if test.contains(collection) && kinds::is_workload(&collection.kind) {
            // The recorder already has these kinds, and most tests create nothing else.
            let timeline = test.recorder.timeline();
            let record = timeline.find(&collection.kind, name, uid).filter(|it| it.exists());
            found.extend(record.map(|record| (collection.clone(), record.latest.clone())));
        } else if !unread.contains(&collection) {
            unread.push(collection);
        }
    }
    let read = async |collection: &Collection| {
        let own: Vec<_> = created.iter().filter(|it| it.collection == *collection).collect();
        let listed =
            if own.len() > AT_ONCE { api.list_metadata(&collection.clone().all()).await.ok() } else { None };
        let mut states = listed.clone().unwrap_or_default();
        for object in own.iter().filter(|_| listed.is_none()) {
            states.extend(api.get(collection, &object.name).await.ok().flatten());
        }
        let uids: HashSet<_> = own.iter().map(|it| it.uid.as_str()).collect();
        states
            .into_iter()
            .filter(|state| uids.contains(state.uid()))
            .map(|state| (collection.clone(), state))
            .collect::<Vec<_>>()
    };
    found.extend(
        stream::iter(unread.into_iter().map(read).collect::<Vec<_>>()).buffered(AT_ONCE).concat().await,
    );
    found
}

pub(super) async fn await_gone(api: &Api, objects: &[Created]) -> Result {
    let waits: Vec<_> = objects.iter().map(|it| api.await_gone(&it.collection, &it.name, &it.uid)).collect();
    stream::iter(waits).buffer_unordered(AT_ONCE).try_collect().await
}

/// Strips the finalizers from all objects in a namespace that is being deleted, and returns those that had any.
pub(crate) async fn strip_finalizers(api: &Api, namespace: &str) -> Result<Vec<Leftover>> {
    // Once nothing new can be made in it, one pass finds everything.
    let is_closed = |it: Option<&Value>| it.is_none_or(Object::is_terminating);
    api.poll(&Collection::of("Namespace", ""), namespace, "to be closed", is_closed).await?;
    let mut stripped = Vec::new();
    for (collection, object) in api.everything(namespace).await? {
        if !foreign_finalizers(&object).is_empty() {
            found(
                api.patch(&collection, object.name(), "", &json!({"metadata": {"finalizers": null}})).await,
            )?;
            stripped.push(Leftover::new(&collection.kind, &object));
        }
    }
    Ok(stripped)
}
