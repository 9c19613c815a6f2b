//! All that one test has outside its namespace, be the test alive, kept or dead.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::journal::{Entry, Journal};
use super::leftovers::is_held;
use super::name::{DEFINITION, Located, Name};
use super::reach::{self, BINDINGS, POLICIES, WEBHOOKS};
use super::removal::Remover;
use super::seats::{self, Floor};
use super::sharing::{self, INSTALLED};
use super::undo::Undo;
use super::{conversions, doomed, policy};
use crate::api::{AT_ONCE, Api, Collection, found, if_allowed};
use crate::base::names::{HELM_NAMESPACE, KEPT, MANAGED, SIMULATED, WEBHOOKS_OF};
use crate::base::together::{self, ALL};
use crate::host::{Access, announce, lock};
use crate::manifest::Document;
use crate::recorder::{Logs, Recorder};
use crate::timeline::{Fields, Object};
use crate::{Cluster, Result, kinds};

pub(crate) struct Estate {
    cluster: Cluster,
    namespace: String,
    journal: Journal,
}

/// Where to look, beside the journal. Each costs a list of every kind.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// For the objects of releases, which a program may have installed.
    pub releases: bool,
    /// For what the namespace owns. An earlier release of kindtest wrote no journal.
    pub dependents: bool,
}

impl Estate {
    pub(super) fn new(cluster: &Cluster, namespace: &str, journal: Journal) -> Self {
        Self { cluster: cluster.clone(), namespace: namespace.to_owned(), journal }
    }

    /// That of a test which is over. `object` is its namespace, or null if that is gone.
    pub fn left_by(cluster: &Cluster, namespace: &str, object: &Value) -> Result<Self> {
        let journal = Journal::read(cluster.folder(), namespace)?;
        Ok(Self::new(cluster, namespace, journal.unwrap_or_else(|| Journal::of(object))))
    }

    pub fn namespace_uid(&self) -> &str {
        &self.journal.namespace_uid
    }

    pub fn is_empty(&self) -> bool {
        self.journal.objects.is_empty() && self.journal.undo.is_empty()
    }

    /// Whether it may run pods outside its namespace.
    pub fn has_workloads(&self) -> bool {
        self.journal.objects.values().any(|entry| kinds::is_workload(&entry.name.kind))
    }

    pub async fn add_hooks(&mut self, api: &Api, hooks: &[Document]) {
        self.journal.add_hooks(names_outside(api, &self.namespace, hooks).await.into_iter());
    }

    /// Call it once everything is gone.
    pub fn forget(&self) {
        Journal::remove(self.cluster.folder(), &self.namespace);
    }

    fn has_made(&self, it: &Located) -> bool {
        let (journal, key) = (&self.journal, it.key());
        let is_written =
            journal.objects.get(&key).is_some_and(|entry| entry.uid.as_deref() == Some(it.uid()));
        let is_applied = sharing::test_owners(&it.object).any(|owner| owner["uid"] == *journal.namespace_uid);
        let is_released = it.annotation(HELM_NAMESPACE) == Some(&self.namespace) && it.controller().is_none();
        let is_own_namespace =
            it.namespace() == self.namespace || (it.is_a("Namespace") && it.name() == self.namespace);
        (is_written || is_applied || is_released || (journal.has_hook(it) && !self.is_held_by_another(&key)))
            && !is_own_namespace
            && !journal.has_overwritten(&key)
            && it.annotation(INSTALLED).is_none()
    }

    /// A later test may have cleared a dead one's hook, and made its own under that name.
    fn is_held_by_another(&self, key: &str) -> bool {
        let folder = self.cluster.folder();
        let seats = Floor::take(folder).and_then(|floor| floor.seats(folder)).unwrap_or_default();
        seats.iter().any(|it| {
            it.cluster == folder.name && it.namespace != self.namespace && it.holds.names.contains_key(key)
        })
    }

    /// What exists of it.
    pub async fn find(&self, remover: &Remover, search: Search) -> Vec<Located> {
        let api = &remover.api;
        let released = async {
            let labels = [(MANAGED.0.to_owned(), "Helm".to_owned())].into();
            if search.releases { api.everywhere(labels).await } else { Ok(Vec::new()) }
        };
        let owned = async { if search.dependents { api.cluster_scoped().await } else { Ok(Vec::new()) } };
        let (mut objects, released, owned) = tokio::join!(self.read(remover, |_| true), released, owned);
        objects.extend([released, owned].into_iter().flat_map(|it| remover.go_on(it)).map(Located::from));
        let mut seen = HashSet::new();
        // The nodes of a simulated namespace go with its simulation.
        objects.retain(|it| {
            self.has_made(it)
                && seen.insert(it.uid().to_owned())
                && it.object["metadata"]["labels"][SIMULATED] != *self.namespace
        });
        objects
    }

    async fn read(&self, remover: &Remover, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Located> {
        let read = async |entry: &Entry| {
            let read = async {
                let Some(collection) = entry.name.collection(&remover.api).await? else { return Ok(None) };
                let object = remover.api.get_metadata(&collection, &entry.name.name).await?;
                Ok(object.map(|object| Located { collection, object }))
            };
            // A write that was refused has made nothing, and the same refusal may meet this read.
            match read.await {
                Err::<_, crate::Error>(error) if entry.uid.is_none() && !error.is_interruption() => None,
                read => remover.go_on(read),
            }
        };
        let objects =
            together::all(AT_ONCE, self.journal.objects.values().filter(|it| is_wanted(it)).map(read)).await;
        objects.into_iter().flatten().filter(|it| self.has_made(it)).collect()
    }

    /// Its own namespace, and those that it has made and shares with no other test.
    async fn namespaces(&self, remover: &Remover) -> Vec<String> {
        let made = self.read(remover, |entry| entry.name.kind.name == "Namespace").await;
        let sole = made.iter().filter(|it| sharing::test_owners(&it.object).count() <= 1);
        sole.map(|it| it.name().to_owned()).chain([self.namespace.clone()]).collect()
    }

    /// Removes its webhooks, policies and `APIService`s, and those that others have registered with a Service in its
    /// namespaces. Returns whether there was any of the latter.
    pub async fn remove_interceptors(&mut self, remover: &Remover) -> bool {
        self.put_back(remover, |undo| reach::intercepts(&undo.name.kind)).await;
        let (api, namespaces) = (&remover.api, self.namespaces(remover).await);
        let list = async |kind: &str| {
            let collection = Collection::of(kind, "");
            let objects = remover.go_on(if_allowed(api.list(&collection.clone().all()).await));
            objects
                .into_iter()
                .map(|object| Located { collection: collection.clone(), object })
                .collect::<Vec<_>>()
        };
        let [mutating, validating] = WEBHOOKS;
        let lists = together::all(ALL, [mutating, validating, "APIService"].map(list));
        let is_policy = |entry: &Entry| [POLICIES, BINDINGS].concat().contains(&&*entry.name.kind.name);
        let (lists, mut doomed) = tokio::join!(lists, self.read(remover, is_policy));
        let (had_policies, mut had_registered) = (!doomed.is_empty(), false);

        let is_served_here =
            |it: &&Value| namespaces.iter().any(|own| it["clientConfig"]["service"]["namespace"] == *own);
        for it in lists.concat() {
            let (own, others): (Vec<_>, Vec<_>) =
                it.object["webhooks"].items().iter().partition(is_served_here);
            let is_registered = !own.is_empty()
                || namespaces.iter().any(|own| it.object["spec"]["service"]["namespace"] == *own);
            if self.has_made(&it) || it.object["metadata"]["labels"][WEBHOOKS_OF] == *self.namespace {
                doomed.push(it);
            } else if is_registered && others.is_empty() {
                had_registered = true;
                doomed.push(it);
            } else if is_registered {
                had_registered = true;
                remover.go_on(found(
                    api.patch(&it.collection, it.name(), "", &json!({"webhooks": others})).await,
                ));
            }
        }
        // One that a finalizer holds stays in force, so it is emptied, and waited for with the rest.
        for it in doomed.extract_if(.., |it| is_held(it) && !it.is_a("APIService")).collect::<Vec<_>>() {
            let is_binding = BINDINGS.contains(&&*it.collection.kind.name);
            let empty = if is_binding {
                json!({"spec": {"policyName": "kindtest-removed"}})
            } else {
                json!({"webhooks": null})
            };
            // A policy does nothing without a binding, so it can stay as it is.
            if !POLICIES.contains(&&*it.collection.kind.name) {
                remover.go_on(found(api.patch(&it.collection, it.name(), "", &empty).await));
            }
            self.journal.add(&it);
            remover.go_on(self.journal.write(self.cluster.folder(), &self.namespace));
        }
        remover.remove(doomed).await;
        if had_policies {
            // The server enforces a deleted policy for a moment. The test's namespace may be gone, so this asks in `default`.
            remover.go_on(
                policy::await_in_force(api, "default", Some((&self.namespace, self.namespace_uid()))).await,
            );
        }
        had_registered
    }

    /// Call it once the servers of its conversion webhooks are no longer needed.
    pub async fn release_conversions(&self, remover: &Remover) {
        remover.go_on(
            conversions::release(&remover.api, &self.namespaces(remover).await, &self.journal.began).await,
        );
    }

    /// Puts back all that it has overwritten.
    pub async fn put_back_all(&mut self, remover: &Remover) {
        self.put_back(remover, |_| true).await;
    }

    async fn put_back(&mut self, remover: &Remover, is_due: impl Fn(&Undo) -> bool) {
        let folder = self.cluster.folder();
        for index in (0..self.journal.undo.len()).rev() {
            let undo = &self.journal.undo[index];
            if !is_due(undo) {
                continue;
            }
            let performed = async {
                self.remove_newly_stored(remover, &undo.name).await?;
                undo.perform(folder, &remover.api).await
            };
            let what = format!("{} could not be put back", undo.name.key());
            if remover.go_on(
                performed.await.map(|()| true).map_err(|it| it.because(crate::ErrorKind::Teardown, what)),
            ) {
                self.journal.undo.remove(index);
                remover.go_on(self.journal.write(folder, &self.namespace));
                remover.progress.note();
            }
        }
    }

    /// An object that is stored in a version which its CRD no longer has can be neither read nor deleted.
    async fn remove_newly_stored(&self, remover: &Remover, name: &Name) -> Result {
        if name.kind.name != DEFINITION {
            return Ok(());
        }
        let definition = remover.api.get(&Collection::of(DEFINITION, ""), &name.name).await?;
        let definition = definition.filter(|it| it["status"]["storedVersions"].items().len() > 1);
        if let Some(instances) = definition.and_then(|it| doomed::instances_of(&it, None)) {
            let mut objects = doomed::list(&remover.api, &instances).await?;
            objects.retain(|it| it.namespace() == self.namespace || self.has_made(it));
            remover.remove(objects).await;
        }
        Ok(())
    }

    /// Ends all of its effect on other tests, and leaves the rest. Returns whether anything had registered an interceptor.
    pub async fn disarm(&mut self, remover: &Remover) -> bool {
        let had_registered = self.remove_interceptors(remover).await;
        self.put_back_all(remover).await;
        self.release_conversions(remover).await;
        remover
            .remove(
                self.read(remover, |entry| entry.is_disturbing || reach::intercepts(&entry.name.kind)).await,
            )
            .await;
        had_registered
    }
}

/// The names of those of the objects that lie outside the namespace.
pub(super) async fn names_outside(api: &Api, namespace: &str, documents: &[Document]) -> Vec<Name> {
    let mut names = Vec::new();
    for document in documents.iter().filter(|it| !it.body.name().is_empty()) {
        let collection = api.locate(&document.kind(), document.namespace().unwrap_or(namespace)).await.ok();
        let outside = collection.filter(|it| it.namespace.as_deref() != Some(namespace));
        names.extend(outside.map(|it| Name::of(&it, document.body.name())));
    }
    names
}

/// Disarms the tests that have died, one process at a time. What fails is announced and left to `sweep`, or every later
/// test would wait for the same failure.
pub(crate) async fn disarm_dead(cluster: &Cluster, api: &Api) -> Result {
    let folder = cluster.folder();
    if seats::dead(folder).is_empty() {
        return Ok(());
    }
    let what = "another test to clear what a dead one has left";
    let _lock = lock::acquire(&api.context, what, &folder.lock("disarm"), Access::Exclusive).await?;
    let disarm = async |name: String| {
        if let Err(error) = Box::pin(disarm_one(cluster, api, &name)).await {
            error.to_string().lines().for_each(announce);
        }
        if !api.context.is_cancelled() {
            seats::remove_dead(folder, &name);
        }
    };
    together::all(AT_ONCE, seats::dead(folder).into_iter().map(disarm)).await;
    Ok(())
}

async fn disarm_one(cluster: &Cluster, api: &Api, name: &str) -> Result {
    let remover = Remover::of_leftovers(cluster, api);
    let namespace = remover.api.get(&Collection::of("Namespace", ""), name).await?.unwrap_or_default();
    let mut estate = Estate::left_by(cluster, name, &namespace)?;
    let remover = remover.leaving(name, estate.namespace_uid());
    let labels = &namespace["metadata"]["labels"];
    if estate.disarm(&remover).await && labels[KEPT] != "true" && labels[SIMULATED] != "true" {
        // Its operator still runs, and may register them again.
        remover.empty(&Recorder::new(&remover.api, name, true, Logs::None), true).await;
        estate.remove_interceptors(&remover).await;
    }
    if remover.has_removed_any() {
        announce(&format!("removed what the dead test in namespace {name} had left in force"));
    }
    remover
        .outcome(&format!("what the dead test in namespace {name} had left in force could not be removed"))
        .map(drop)
}

/// The cluster-scoped objects of tests whose namespaces are all gone, and which a finalizer has held since.
pub(crate) async fn orphans(api: &Api) -> Result<Vec<Located>> {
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
