//! What a test created outside its namespace.

use std::time::Duration;

use serde_json::json;

use super::pods::empty;
use crate::api::Api;
use crate::recorder::{Logs, Recorder};
use crate::sync::locked;
use crate::timeline::Object;
use crate::wait::Terms;
use crate::waiting::{Created, Scope, Subject, TestState};
use crate::writing::{delete, sharing};
use crate::{Cluster, ErrorKind, Result, kinds};

const BUSY_CONTROLLER: Duration = Duration::from_mins(2);

/// Newest first.
pub(super) fn created(test: &TestState) -> Vec<Created> {
    locked(&test.created).iter().rev().filter(|it| !test.contains(&it.collection)).cloned().collect()
}

/// Removes as much of it as it can.
pub(crate) async fn remove(
    cluster: &Cluster,
    api: &Api,
    namespace_uid: &str,
    mut objects: Vec<Created>,
) -> Result {
    // A Namespace may outlast the deadline.
    objects.sort_by_key(|object| object.collection.kind.name == "Namespace");
    let mut outcome = Ok(());
    for object in objects {
        outcome = outcome.and(Box::pin(remove_one(cluster, api, namespace_uid, &object)).await);
    }
    outcome
}

/// Returns whether its deletion has begun. It stays while another test that has applied it lives.
pub(super) async fn delete_unless_shared(api: &Api, namespace_uid: &str, object: &Created) -> Result<bool> {
    let Created { collection, name, uid } = object;
    while let Some(state) = sharing::leave(api, namespace_uid, collection, name, uid).await? {
        match api.delete_unchanged(collection, &state).await {
            // Another test may just have applied it.
            Err(error) if error.code() == Some(409) => {}
            deleted => return deleted.map(|()| true),
        }
    }
    Ok(false)
}

async fn remove_one(cluster: &Cluster, api: &Api, namespace_uid: &str, object: &Created) -> Result {
    let Created { collection, name, uid } = object;
    // Any other kind's pods are found only by the garbage collector.
    if let Some(namespace) = collection.namespace.as_ref().filter(|_| kinds::is_workload(&collection.kind)) {
        if sharing::leave(api, namespace_uid, collection, name, uid).await?.is_none() {
            return Ok(());
        }
        let subject =
            Subject::named(Scope::on(api.clone(), namespace).without_logs(), collection.kind.clone(), name);
        return match delete::delete(&subject, &Terms::background(api.context.clone())).await {
            Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
            outcome => outcome,
        };
    } else if !delete_unless_shared(api, namespace_uid, object).await? {
        return Ok(());
    } else if collection.kind.name == "Namespace" {
        empty(cluster, api, &Recorder::new(api, name, true, Logs::None), true).await?;
        return await_namespace(api, object).await;
    }
    // The next test may want the same name.
    api.await_gone(collection, name, uid).await
}

/// On a busy cluster Kubernetes is slow to remove even an empty namespace. That is no fault of the test's, so the
/// deadline counts only if a finalizer holds it.
async fn await_namespace(api: &Api, Created { collection, name, uid }: &Created) -> Result {
    // If the controller has met a pod there, it looks again only after half of that pod's grace period, or a change.
    let change = json!({"metadata": {"annotations": {"kindtest/emptied": "true"}}});
    drop(api.patch(collection, name, "", &change).await);
    let Err(error) = api.await_gone(collection, name, uid).await else { return Ok(()) };
    let api = api.under(&api.context.overtime(BUSY_CONTROLLER));
    match api.get(collection, name).await {
        Ok(None) => Ok(()),
        Ok(Some(it))
            if it.true_condition("NamespaceFinalizersRemaining").is_none()
                && it.finalizers().count() == 0 =>
        {
            api.await_gone(collection, name, uid).await
        }
        _ => Err(error),
    }
}
