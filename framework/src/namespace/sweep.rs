//! Removes what dead test processes left behind.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::Value;

use super::labels::{KEPT, MANAGED, OWNER};
use super::teardown::{self, BOUND, Leftover, foreign_finalizers, strip_finalizers};
use crate::api::{Api, Collection};
use crate::cluster::NamespaceLock;
use crate::cluster::{announce, owner_id};
use crate::recorder::{Logs, Recorder};
use crate::timeline::Object;
use crate::{Cluster, Result, Wait, simulation, tools};

/// How far [`Cluster::sweep`] goes. By default, to the namespaces of dead tests.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(cluster: Cluster) -> kindtest::Result {
/// let removed = cluster.sweep(kindtest::Sweep::default().kept()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Sweep {
    force: bool,
    kept: bool,
}

impl Sweep {
    /// Also strips the finalizers that hold objects in those namespaces.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Also removes the namespaces that were kept.
    pub fn kept(self) -> Self {
        Self { kept: true, ..self }
    }
}

impl Cluster {
    /// Empties and deletes the namespaces of this user's dead tests, and returns their names. Those
    /// of live tests, of other machines and of anything but kindtest are never touched.
    #[track_caller]
    pub fn sweep(&self, sweep: Sweep) -> Wait<Vec<String>> {
        self.wait(async move |cluster, terms| {
            let api = cluster.api(&terms.context)?;
            let mut locks: BTreeMap<_, _> = NamespaceLock::abandoned(cluster.folder())
                .into_iter()
                .map(|it| (it.namespace(), Some(it)))
                .collect();
            let labels =
                [MANAGED, (OWNER, &owner_id()?)].map(|(key, value)| (key.to_owned(), value.to_owned()));
            for namespace in
                api.list_metadata(&Collection::of("Namespace", "").all().labelled(labels.into())).await?
            {
                let name = namespace.name();
                // A lock is taken before its namespace, and released after that is kept or emptied.
                if !NamespaceLock::is_held(cluster.folder(), name) {
                    locks.entry(name.to_owned()).or_insert(None);
                }
            }
            let removals = locks.into_iter().map(|(name, lock)| remove(&cluster, &api, name, lock, sweep));
            join_all(removals.collect::<Vec<_>>()).await.into_iter().filter_map(Result::transpose).collect()
        })
    }
}

/// The sweep that every new namespace makes. It costs one look at a folder when all is well.
pub(super) async fn abandoned(cluster: Cluster, api: Api) {
    let sweep = async |lock: NamespaceLock| match remove(
        &cluster,
        &api,
        lock.namespace(),
        Some(lock),
        Sweep::default(),
    )
    .await
    {
        Ok(Some(name)) => announce(&format!("removed namespace {name}, which a dead test had left")),
        Ok(None) => {}
        Err(error) => error.to_string().lines().for_each(announce),
    };
    join_all(NamespaceLock::abandoned(cluster.folder()).into_iter().map(sweep).collect::<Vec<_>>()).await;
}

async fn remove(
    cluster: &Cluster,
    api: &Api,
    name: String,
    lock: Option<NamespaceLock>,
    sweep: Sweep,
) -> Result<Option<String>> {
    let (api, began) = (api.under(&api.context.with_timeout(BOUND)), tokio::time::Instant::now());
    let namespace = api.get(&Collection::of("Namespace", ""), &name).await?.unwrap_or_default();
    let labels = &namespace["metadata"]["labels"];
    let is_terminating = namespace["status"]["phase"] == "Terminating";
    let is_spared =
        labels[OWNER] != owner_id()? || (labels[KEPT] == "true" && !sweep.kept && !is_terminating);
    let (folder, is_over) = (cluster.tools_folder(&name), !is_spared || namespace.is_null());
    if is_over {
        teardown::remove_webhooks(cluster, &api, &name).await?;
    }
    let released = if is_over && folder.exists() {
        tools::left_outside(cluster, &api, &name).await
    } else {
        Ok(Vec::new())
    };
    let mut outcome = Ok(None);
    if !is_spared && labels[simulation::LABEL] == "true" {
        simulation::remove_abandoned(&api, &name).await?;
    }
    if !is_spared && (!is_terminating || is_held_up(&api, &name, sweep).await?) {
        let recorder = Recorder::new(&api, &name, true, Logs::None);
        let stripping =
            async { if sweep.force { strip_finalizers(&api, &name).await } else { Ok(Vec::new()) } };
        outcome = match tokio::try_join!(teardown::empty(cluster, &api, &recorder, true), stripping) {
            Ok(_) => Ok(Some(name.clone())),
            Err(cause) => {
                Err(teardown::failure(&name, began.elapsed(), &Leftover::pods(&recorder.timeline()), &cause))
            }
        };
    }
    if is_over {
        let removed = async { teardown::remove_outside(cluster, &api, namespace.uid(), released?).await };
        outcome = removed.await.inspect(|()| drop(std::fs::remove_dir_all(folder))).and(outcome);
        cluster.unmark_kept(&name);
    }
    // One try is enough: a finalizer would hold up every later test in turn.
    lock.into_iter().for_each(NamespaceLock::release);
    outcome
}

/// Whether a namespace that is being deleted needs any help.
async fn is_held_up(api: &Api, namespace: &str, sweep: Sweep) -> Result<bool> {
    let is_held = |(_, object): &(Collection, Value)| !foreign_finalizers(object).is_empty();
    Ok(!api.list_metadata(&Collection::of("Pod", namespace).all()).await?.is_empty()
        || (sweep.force && api.everything(namespace).await?.iter().any(is_held)))
}
