//! Removes what dead test processes left behind.

use std::collections::BTreeMap;

use serde_json::Value;

use super::dead_tests;
use super::external::{ExternalObjects, Search};
use super::remover::{Finalizers, Remover};
use super::shared;
use super::stall::OUTER_LIMIT;
use super::volumes;
use crate::api::{Api, Collection};
use crate::base::names::{KEPT, MANAGED, OWNER};
use crate::base::together::{self, ALL};
use crate::cluster::NamespaceLock;
use crate::host::{announce, lock, user_id};
use crate::isolation::finalizers::is_held;
use crate::isolation::{Journal, Located, TestId, sharing};
use crate::recorder::{Logs, Recorder};
use crate::timeline::Object;
use crate::{Cluster, Result, Wait, simulation};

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
    /// Also strips the finalizers that hold what they have left, but never Kubernetes' own, and waits until those
    /// namespaces are gone.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Also removes the namespaces that were kept, and the [shared](crate::TestNamespace::shared) ones that no test is using.
    pub fn kept(self) -> Self {
        Self { kept: true, ..self }
    }
}

impl Cluster {
    /// Empties and deletes the namespaces of this user's dead tests, with what those have left outside them, and
    /// returns their names. Those of live tests, of other machines and of anything but kindtest are never touched.
    ///
    /// What cannot be removed is an error, but only after everything else has been.
    #[track_caller]
    pub fn sweep(&self, sweep: Sweep) -> Wait<Vec<String>> {
        let wait = self.wait(async move |cluster, terms| {
            let api = cluster.api(&terms.context)?;
            terms.context.bound("the sweep", Box::pin(everything(&cluster, &api, sweep))).await?
        });
        wait.allowing(OUTER_LIMIT)
    }
}

async fn everything(cluster: &Cluster, api: &Api, sweep: Sweep) -> Result<Vec<String>> {
    dead_tests::end_effects(cluster, api).await?;
    let folder = cluster.folder();
    let mut locks: BTreeMap<_, _> =
        NamespaceLock::abandoned(folder).into_iter().map(|it| (it.namespace(), Some(it))).collect();
    let labels = [MANAGED, (OWNER, &user_id()?)].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let namespaces =
        api.list_metadata(&Collection::of("Namespace", "").all().labelled(labels.into())).await?;
    for name in namespaces.iter().map(|it| it.name().to_owned()).chain(Journal::namespaces(folder)) {
        // A lock is taken before its namespace, and released after that is kept or emptied.
        if !NamespaceLock::is_held(folder, &name) {
            locks.entry(name).or_insert(None);
        }
    }
    let finalizers = if sweep.force { Finalizers::Strip } else { Finalizers::Await };
    let removals = locks.into_iter().map(|(name, lock)| remove(cluster, api, name, lock, sweep, finalizers));
    let mut outcomes = together::all(ALL, removals).await;
    if sweep.kept {
        let shared = shared::list(api, None).await?;
        outcomes.extend(
            together::all(ALL, shared.into_iter().map(|it| shared::remove_unless_used(cluster, api, it)))
                .await,
        );
    }
    if sweep.force && cluster.is_own() {
        let remover = Remover::new(cluster, api, finalizers);
        remover.remove_with_pods(remover.go_on(orphans(api).await)).await;
        outcomes.push(remover.outcome("what earlier tests have left could not be removed").map(|_| None));
    }

    let removed: Vec<_> = outcomes.iter().flatten().flatten().cloned().collect();
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    let Some(first) = errors.next() else { return Ok(removed) };
    let others: Vec<_> = errors.flat_map(|error| error.findings().cloned().collect::<Vec<_>>()).collect();
    Err(first.details(others).details(removed.iter().map(|name| format!("removed namespace {name}"))))
}

/// The sweep that every new namespace makes. It costs one look at a folder when all is well.
pub(crate) async fn abandoned(cluster: Cluster, api: Api) {
    // A dead test's operators clear no finalizers. But in a named cluster, one may guard something real.
    let finalizers = if cluster.is_own() { Finalizers::Strip } else { Finalizers::Await };
    let sweep = async |lock: NamespaceLock| match remove(
        &cluster,
        &api,
        lock.namespace(),
        Some(lock),
        Sweep::default(),
        finalizers,
    )
    .await
    {
        Ok(Some(name)) => announce(&format!("removed namespace {name}, which a dead test had left")),
        Ok(None) => {}
        Err(error) => error.to_string().lines().for_each(announce),
    };
    let locks = NamespaceLock::abandoned(cluster.folder());
    if !locks.is_empty() {
        drop(dead_tests::end_effects(&cluster, &api).await);
        together::all(ALL, locks.into_iter().map(sweep)).await;
    }
}

/// Returns once nothing is left of an earlier test that had a namespace of that name, even one that was kept.
pub(crate) async fn vacate(cluster: &Cluster, api: &Api, name: &str) -> Result {
    let folder = cluster.folder();
    let is_free = || std::future::ready(Ok((!NamespaceLock::is_held(folder, name)).then_some(())));
    let what = format!("another test's sweep of namespace {name}");
    api.context.poll(&what, lock::RETRY, is_free).await?;
    dead_tests::end_effects(cluster, api).await?;
    let lock = NamespaceLock::abandoned(folder).into_iter().find(|lock| lock.namespace() == name);
    let finalizers = if cluster.is_own() { Finalizers::Strip } else { Finalizers::Await };
    remove(cluster, api, name.to_owned(), lock, Sweep::default().force().kept(), finalizers).await?;
    api.context.poll(&what, lock::RETRY, is_free).await
}

/// Removes a dead test's namespace and what it has left outside, unless the namespace is another user's or is to be
/// kept. Returns its name if there was anything to do.
async fn remove(
    cluster: &Cluster,
    api: &Api,
    name: String,
    lock: Option<NamespaceLock>,
    sweep: Sweep,
    finalizers: Finalizers,
) -> Result<Option<String>> {
    let remover = Remover::new(cluster, api, finalizers);
    let namespace = remover.api.get(&Collection::of("Namespace", ""), &name).await?.unwrap_or_default();
    let (exists, labels) = (!namespace.is_null(), &namespace["metadata"]["labels"]);
    let is_kept = labels[KEPT] == "true" && !sweep.kept && !namespace.is_terminating();
    if exists && (labels[OWNER] != user_id()? || is_kept) {
        lock.into_iter().for_each(NamespaceLock::release);
        return Ok(None);
    }
    let mut external = ExternalObjects::left_by(cluster, &name, &namespace)?;
    let remover = remover.leaving(&name, external.namespace_uid());
    let (api, tools_folder) = (&remover.api, cluster.tools_folder(&name));
    let needs_help = exists && (!namespace.is_terminating() || is_held_up(api, &name, finalizers).await?);
    // Most namespaces that come here are those of tests that have just ended well, and need no search.
    let is_unfinished = needs_help || lock.is_some() || !external.is_empty() || tools_folder.exists();

    let mut outside = Vec::new();
    if is_unfinished || sweep.force {
        external.add_unfinished_hooks(api).await;
        Box::pin(external.end_effects(&remover)).await;
        let has_no_journal = exists && !TestId::is_on(&namespace);
        let search = Search { releases: tools_folder.exists(), dependents: has_no_journal };
        outside = external.find(&remover, search).await;
    }
    if labels[simulation::LABEL] == "true" {
        remover.go_on(simulation::remove_abandoned(api, &name).await);
    }
    let inside = async {
        if needs_help {
            let (watches_whole_kinds, creates_pods) = (true, true);
            remover
                .delete_namespace_and_pods(
                    &Recorder::new(api, &name, watches_whole_kinds, Logs::None),
                    creates_pods,
                )
                .await;
        }
        if exists && is_unfinished {
            remover.go_on(volumes::release(api, &name, &Journal::of(&namespace)).await);
        }
        if needs_help && finalizers == Finalizers::Strip {
            let contents = remover.go_on(api.everything(&name).await).into_iter().map(Located::from);
            remover.remove(contents.filter(is_held).collect()).await;
        }
    };
    tokio::join!(Box::pin(inside), Box::pin(remover.remove_with_pods(outside)));
    if needs_help {
        // Its operator has run until now, and may have registered its webhook again.
        Box::pin(external.remove_interceptors(&remover)).await;
    }
    let has_helped = needs_help || remover.has_removed_any();
    if sweep.force && exists {
        remover.await_namespace(namespace).await;
    }

    // The lock goes even after a failure. Otherwise every later test would try again, and wait for the same finalizer.
    lock.into_iter().for_each(NamespaceLock::release);
    cluster.unmark_kept(&name);
    remover.outcome(&format!("namespace {name} could not be emptied"))?;
    external.forget();
    drop(std::fs::remove_dir_all(tools_folder));
    Ok(has_helped.then_some(name))
}

/// Whether a namespace that is being deleted needs any help.
async fn is_held_up(api: &Api, namespace: &str, finalizers: Finalizers) -> Result<bool> {
    Ok(!api.list_metadata(&Collection::of("Pod", namespace).all()).await?.is_empty()
        || (finalizers == Finalizers::Strip
            && api.everything(namespace).await?.iter().any(|(_, object)| is_held(object))))
}

/// The cluster-scoped objects of tests whose namespaces are all gone, and which a finalizer has held since.
async fn orphans(api: &Api) -> Result<Vec<Located>> {
    let objects: Vec<_> = api.cluster_scoped().await?.into_iter().map(Located::from).collect();
    let namespaces = api.list_metadata(&Collection::of("Namespace", "").all()).await?;
    let exists = |owner: &Value| namespaces.iter().any(|it| owner["uid"] == it.uid());
    let is_orphan = |it: &Located| {
        it.is_terminating()
            && sharing::test_owners(&it.object).next().is_some()
            && !sharing::test_owners(&it.object).any(exists)
    };
    Ok(objects.into_iter().filter(is_orphan).collect())
}
