//! Ends the effect of dead tests on the living. Their other objects stay until the sweep comes, or until a test needs
//! one of those names (`writing/making_way.rs`).

use super::external::ExternalObjects;
use super::remover::Remover;
use crate::api::{AT_ONCE, Api, Collection};
use crate::base::names::{KEPT, SIMULATED};
use crate::base::together;
use crate::host::{Access, announce, lock};
use crate::isolation::lock_table;
use crate::recorder::{Logs, Recorder};
use crate::{Cluster, Result};

/// It runs in one process at a time. What fails is announced and left to `sweep`, or every later
/// test would wait for the same failure.
pub(crate) async fn end_effects(cluster: &Cluster, api: &Api) -> Result {
    let folder = cluster.folder();
    if lock_table::dead(folder).is_empty() {
        return Ok(());
    }
    let what = "another test to clear what a dead one has left";
    let _lock = lock::acquire(&api.context, what, &folder.lock("disarm"), Access::Exclusive).await?;
    let end = async |name: String| {
        if let Err(error) = Box::pin(end_effects_of(cluster, api, &name)).await {
            error.to_string().lines().for_each(announce);
        }
        if !api.context.is_cancelled() {
            lock_table::remove_dead(folder, &name);
        }
    };
    together::all(AT_ONCE, lock_table::dead(folder).into_iter().map(end)).await;
    Ok(())
}

async fn end_effects_of(cluster: &Cluster, api: &Api, name: &str) -> Result {
    let remover = Remover::of_leftovers(cluster, api);
    let namespace = remover.api.get(&Collection::of("Namespace", ""), name).await?.unwrap_or_default();
    let mut external = ExternalObjects::left_by(cluster, name, &namespace)?;
    let remover = remover.leaving(name, external.namespace_uid());
    let labels = &namespace["metadata"]["labels"];
    if external.end_effects(&remover).await && labels[KEPT] != "true" && labels[SIMULATED] != "true" {
        // Its operator still runs, and may register them again.
        remover.delete_namespace_and_pods(&Recorder::new(&remover.api, name, true, Logs::None), true).await;
        external.remove_interceptors(&remover).await;
    }
    if remover.has_removed_any() {
        announce(&format!("removed what the dead test in namespace {name} had left in force"));
    }
    remover
        .outcome(&format!("what the dead test in namespace {name} had left in force could not be removed"))
        .map(drop)
}
