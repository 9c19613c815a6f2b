//! The namespaces of servers that tests share. Each test that uses one holds its lock, and only a free one is removed.

use std::path::PathBuf;

use serde_json::Value;

use super::remover::Remover;
use crate::api::{Api, Collection};
use crate::host::lock::{self, Access};
use crate::host::user_id;
use crate::isolation::Located;
use crate::timeline::Object;
use crate::{Cluster, Result};

/// The label with the name that tests know it by.
pub(crate) const SHARED: &str = "kindtest/shared";

/// The label with this user's id.
pub(crate) const SHARED_BY: &str = "kindtest/shared-by";

pub(crate) fn lock_of(cluster: &Cluster, namespace: &str) -> PathBuf {
    cluster.folder().lock(namespace)
}

/// This user's, or the versions of the one with that name.
pub(crate) async fn list(api: &Api, name: Option<&str>) -> Result<Vec<Value>> {
    let labels = [(SHARED_BY.to_owned(), user_id()?)].into();
    let mut namespaces = api.list_metadata(&Collection::of("Namespace", "").all().labelled(labels)).await?;
    namespaces.retain(|namespace| name.is_none_or(|name| namespace["metadata"]["labels"][SHARED] == name));
    Ok(namespaces)
}

/// Returns its name if it was removed.
pub(crate) async fn remove_unless_used(
    cluster: &Cluster,
    api: &Api,
    namespace: Value,
) -> Result<Option<String>> {
    let name = namespace.name().to_owned();
    let Some(_lock) = lock::try_acquire(&lock_of(cluster, &name), Access::Exclusive)? else {
        return Ok(None);
    };
    let remover = Remover::of_leftovers(cluster, api);
    Box::pin(
        remover.remove_with_pods(vec![Located {
            collection: Collection::of("Namespace", ""),
            object: namespace,
        }]),
    )
    .await;
    remover.outcome(&format!("namespace {name} could not be removed")).map(|_| Some(name))
}
