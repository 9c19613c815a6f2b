//! All that one test has outside its namespace, be the test alive, kept or dead.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::put_back::put_back;
use super::remover::Remover;
use super::{conversions, helm_hooks, pending, volumes};
use crate::api::{AT_ONCE, Api, Collection, found, if_allowed};
use crate::base::names::{HELM_NAMESPACE, INSTALLED, MANAGED, SIMULATED, WEBHOOKS_OF};
use crate::base::together::{self, ALL};
use crate::host::announce;
use crate::isolation::finalizers::is_held;
use crate::isolation::impact::{self, BINDINGS, POLICIES, WEBHOOKS};
use crate::isolation::journal::{Entry, Journal};
use crate::isolation::lock_table::LockTable;
use crate::isolation::sharing;
use crate::isolation::undo::Undo;
use crate::isolation::{DEFINITION, Located, Name, TestSession, policy};
use crate::timeline::{Fields, Object};
use crate::{Cluster, Result, kinds};

pub(crate) struct ExternalObjects {
    cluster: Cluster,
    namespace: String,
    journal: Journal,
    /// Its journal cannot be read, so only what its namespace owns can be found.
    is_damaged: bool,
    /// How much there was to put back when this was made.
    entries_at_first: usize,
}

/// Where to look, beside the journal. Each costs a list of every kind.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// For the objects of releases, which a program may have installed.
    pub releases: bool,
    /// For what the namespace owns. One that was kept before there were journals has none.
    pub dependents: bool,
}

impl ExternalObjects {
    pub fn of(session: &TestSession) -> Self {
        let journal = session.journal().clone();
        // A later change must not take the place of an entry that this has copied.
        session.journal().changed_by_clients.clear();
        Self {
            cluster: session.cluster.clone(),
            namespace: session.namespace.clone(),
            entries_at_first: journal.undo.len(),
            journal,
            is_damaged: false,
        }
    }

    /// That of a test which is over. `object` is its namespace, or null if that is gone.
    pub fn left_by(cluster: &Cluster, namespace: &str, object: &Value) -> Result<Self> {
        let journal = Journal::read(cluster.folder(), namespace)?;
        let is_damaged = journal.is_none() && Journal::exists(cluster.folder(), namespace);
        if is_damaged {
            announce(&format!(
                "the journal of the dead test in namespace {namespace} is damaged, so what it has overwritten cannot be put back"
            ));
            announce("  every install is applied anew; `kindtest down` undoes all else");
            cluster.forget_all_installs();
        }
        let journal = journal.unwrap_or_else(|| Journal::of(object));
        Ok(Self {
            cluster: cluster.clone(),
            namespace: namespace.to_owned(),
            entries_at_first: journal.undo.len(),
            journal,
            is_damaged,
        })
    }

    pub fn namespace_uid(&self) -> &str {
        &self.journal.namespace_uid
    }

    pub fn is_empty(&self) -> bool {
        self.journal.is_empty() && !self.is_damaged
    }

    /// Whether it may run pods outside its namespace.
    pub fn has_workloads(&self) -> bool {
        self.journal.objects.values().any(|entry| kinds::is_workload(&entry.name.kind))
    }

    /// Adds the hooks of any Helm that was stopped before they were in the journal.
    pub async fn add_unfinished_hooks(&mut self, api: &Api) {
        let hooks = helm_hooks::unfinished(&self.cluster, api, &self.namespace).await;
        self.journal.add_hooks(helm_hooks::names_outside(api, &self.namespace, &hooks).await.into_iter());
    }

    /// Call it once everything is gone.
    pub fn forget(&self) {
        Journal::remove(self.cluster.folder(), &self.namespace);
    }

    /// Whether the object is the test's to remove.
    fn has_made(&self, object: &Located) -> bool {
        let lies_inside = object.namespace() == self.namespace;
        let is_own_namespace = object.is_a("Namespace") && object.name() == self.namespace;
        let was_there_before =
            self.journal.has_overwritten(&object.key()) && !self.journal.has_from_client(object);
        let is_installed_now = object.annotation(INSTALLED).is_some();
        if lies_inside || is_own_namespace || was_there_before || is_installed_now {
            return false;
        }
        self.has_written(object) || self.has_installed_with_helm(object)
    }

    fn has_written(&self, object: &Located) -> bool {
        let journalled_uid = self.journal.objects.get(&object.key()).and_then(|entry| entry.uid.as_deref());
        journalled_uid == Some(object.uid())
            || sharing::test_owners(&object.object).any(|owner| owner["uid"] == self.namespace_uid())
    }

    fn has_installed_with_helm(&self, object: &Located) -> bool {
        // A controller may copy the annotation to what it makes.
        let is_in_release =
            object.annotation(HELM_NAMESPACE) == Some(&self.namespace) && object.controller().is_none();
        is_in_release || (self.journal.has_hook(object) && !self.is_held_by_another(&object.key()))
    }

    /// A later test may have cleared a dead one's hook, and made its own under that name.
    fn is_held_by_another(&self, key: &str) -> bool {
        let folder = self.cluster.folder();
        let records = LockTable::take(folder).and_then(|table| table.records(folder)).unwrap_or_default();
        records.iter().any(|it| {
            it.cluster == folder.name && it.namespace != self.namespace && it.holds.names.contains_key(key)
        })
    }

    /// What exists of it.
    pub async fn find(&self, remover: &Remover, search: Search) -> Vec<Located> {
        let api = &remover.api;
        let of_releases = async {
            let labels = [(MANAGED.0.to_owned(), "Helm".to_owned())].into();
            if search.releases { api.everywhere(labels).await } else { Ok(Vec::new()) }
        };
        let owned = async {
            if search.dependents || self.is_damaged { api.cluster_scoped().await } else { Ok(Vec::new()) }
        };
        let (mut objects, of_releases, owned) =
            tokio::join!(self.read(remover, |_| true), of_releases, owned);
        objects.extend([of_releases, owned].into_iter().flat_map(|it| remover.go_on(it)).map(Located::from));
        let mut seen = HashSet::new();
        // The nodes of a simulated namespace go with its simulation.
        objects.retain(|it| {
            self.has_made(it)
                && seen.insert(it.uid().to_owned())
                && it.object["metadata"]["labels"][SIMULATED] != *self.namespace
        });
        objects.extend(remover.go_on(volumes::claims_elsewhere(api, &self.journal).await));
        objects
    }

    /// What has come through the proxy since teardown began. Call it once the test's tasks have stopped.
    pub async fn find_clients_last(&mut self, session: &TestSession, remover: &Remover) -> Vec<Located> {
        let entries = session.journal().objects.clone();
        self.journal.undo.extend(session.journal().undo.iter().skip(self.entries_at_first).cloned());
        self.journal.objects.extend(entries.into_iter().filter(|(_, entry)| entry.by_client.is_some()));
        let mut objects = self.read(remover, |entry| entry.by_client.is_some()).await;
        objects.retain(|object| !object.is_terminating());
        objects
    }

    async fn read(&self, remover: &Remover, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Located> {
        let read = async |entry: &Entry| {
            // A write that was refused has made nothing, and the same refusal may meet this read.
            match entry.name.read(&remover.api).await {
                Err(error) if entry.uid.is_none() && !error.is_interruption() => None,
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
        self.put_back(remover, |undo| impact::intercepts(&undo.name.kind)).await;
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
        let (lists, mut unwanted) = tokio::join!(lists, self.read(remover, is_policy));
        let (had_policies, mut had_registered) = (!unwanted.is_empty(), false);

        let is_served_here =
            |it: &&Value| namespaces.iter().any(|own| it["clientConfig"]["service"]["namespace"] == *own);
        for it in lists.concat() {
            let (own, others): (Vec<_>, Vec<_>) =
                it.object["webhooks"].items().iter().partition(is_served_here);
            let is_registered = !own.is_empty()
                || namespaces.iter().any(|own| it.object["spec"]["service"]["namespace"] == *own);
            if self.has_made(&it) || it.object["metadata"]["labels"][WEBHOOKS_OF] == *self.namespace {
                unwanted.push(it);
            } else if is_registered && others.is_empty() {
                had_registered = true;
                unwanted.push(it);
            } else if is_registered {
                had_registered = true;
                remover.go_on(found(
                    api.patch(&it.collection, it.name(), "", &json!({"webhooks": others})).await,
                ));
            }
        }
        // One that a finalizer holds stays in force, so it is emptied, and waited for with the rest.
        for it in unwanted.extract_if(.., |it| is_held(it) && !it.is_a("APIService")).collect::<Vec<_>>() {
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
        remover.remove(unwanted).await;
        if had_policies {
            // The server enforces a deleted policy for a moment. The test's namespace may be gone, so this asks in `default`.
            remover.go_on(
                policy::await_in_force(
                    api,
                    "default",
                    Some((&self.namespace, self.namespace_uid())),
                    &policy::VALIDATING,
                )
                .await,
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
                put_back(undo, folder, &remover.api).await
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
        if let Some(instances) = definition.and_then(|it| pending::instances_of(&it, None)) {
            let mut objects = pending::list(&remover.api, &instances).await?;
            objects.retain(|it| it.namespace() == self.namespace || self.has_made(it));
            remover.remove(objects).await;
        }
        Ok(())
    }

    /// Ends all of its effect on other tests, and leaves the rest. Returns whether anything had registered an interceptor.
    pub async fn end_effects(&mut self, remover: &Remover) -> bool {
        let had_registered = self.remove_interceptors(remover).await;
        self.put_back_all(remover).await;
        self.release_conversions(remover).await;
        if self.is_damaged {
            // Any of them may affect other tests.
            remover
                .remove_with_pods(self.find(remover, Search { releases: true, dependents: true }).await)
                .await;
            self.forget();
        }
        remover
            .remove(
                self.read(remover, |entry| entry.is_disturbing || impact::intercepts(&entry.name.kind)).await,
            )
            .await;
        had_registered
    }
}
