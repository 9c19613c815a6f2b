//! What a test created outside its namespace.

use super::pods::empty;
use crate::api::Api;
use crate::managers::{Created, Scope, Subject, TestState, delete, sharing};
use crate::recorder::{Logs, Recorder};
use crate::sync::locked;
use crate::wait::Terms;
use crate::{Cluster, ErrorKind, Result, kinds};

/// Newest first.
pub(super) fn created(test: &TestState) -> Vec<Created> {
    locked(&test.created).iter().rev().filter(|it| !test.contains(&it.collection)).cloned().collect()
}

/// Removes as much of it as it can.
pub(crate) async fn remove(
    cluster: &Cluster,
    api: &Api,
    namespace_uid: &str,
    objects: Vec<Created>,
) -> Result {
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
    let is_namespace = collection.kind.name == "Namespace";
    if !is_namespace && collection.namespace.is_none() {
        if !delete_unless_shared(api, namespace_uid, object).await? {
            return Ok(());
        }
    } else if sharing::leave(api, namespace_uid, collection, name, uid).await?.is_none() {
        return Ok(());
    } else if let Some(namespace) = &collection.namespace {
        let subject =
            Subject::named(Scope::on(api.clone(), namespace).without_logs(), collection.kind.clone(), name);
        let terms = Terms::background(api.context.clone());
        // Any other kind's pods are found only by the garbage collector.
        let is_workload = kinds::is_workload(&collection.kind);
        return match if is_workload {
            delete::delete(&subject, &terms).await
        } else {
            delete::delete_gracefully(&subject, &terms).await
        } {
            Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
            outcome => outcome,
        };
    } else {
        empty(cluster, api, &Recorder::new(api, name, true, Logs::None), true).await?;
    }
    // The next test may want the same name.
    api.await_gone(collection, name, uid).await
}
