//! Sees to it that what a test's objects rely on is its own or no test's, as it would be on a new cluster.

use std::collections::BTreeMap;

use serde_json::Value;

use super::claims::Claims;
use super::journal::Journal;
use super::name::{Located, Name};
use super::needs::{self, Reference};
use super::owner::{Owner, Role};
use super::plan::{Planned, Write};
use super::{seats, sharing};
use crate::Result;
use crate::api::{Api, Collection, Removal, if_allowed};
use crate::base::names::OWNER;
use crate::base::sync::locked;
use crate::host::user_id;
use crate::timeline::Object;

/// What the objects of one manifest rely on.
#[derive(Default)]
pub(super) struct Reliance {
    /// By their keys.
    pub references: BTreeMap<String, Reference>,
    service_addresses: Vec<String>,
    host_ports: Vec<u64>,
}

impl Owner {
    pub(super) fn add_reliance(&self, reliance: &mut Reliance, collection: &Collection, body: &Value) {
        for reference in needs::references(collection, body, &self.namespace) {
            reliance.references.entry(reference.name.key()).or_insert(reference);
        }
        // What is installed keeps its addresses for good, so no turn would help.
        if self.role == Role::Install {
            return;
        }
        reliance.service_addresses.extend(needs::service_addresses(collection, body));
        // Played pods have nodes of their own.
        let namespace = collection.namespace.as_deref().unwrap_or_default();
        if !self.adaptation.get().is_some_and(|it| it.is_played(namespace)) {
            reliance.host_ports.extend(needs::host_ports(body));
        }
    }
    /// Adds the turns that the reliance needs to those of the objects themselves.
    pub(super) async fn claim_for(&self, api: &Api, reliance: &Reliance, claims: &mut Claims) -> Result {
        let addresses = reliance.service_addresses.iter().cloned();
        let host_ports = reliance.host_ports.iter().map(|port| format!("host port {port}"));
        claims.names.extend(addresses.chain(host_ports).map(|key| (key, self.sole_content())));
        for (key, Reference { name, .. }) in &reliance.references {
            let is_own = claims.names.contains_key(key) || locked(&self.seat).holds.names.contains_key(key);
            if !is_own && !self.is_no_tests(api, name).await? {
                claims.refers_to.insert(key.clone());
            }
        }
        Ok(())
    }

    /// Whether it exists, and no test has made it. One that the test may not read is taken for such.
    async fn is_no_tests(&self, api: &Api, name: &Name) -> Result<bool> {
        let read = async {
            let Some(collection) = name.collection(api).await? else { return Ok(None) };
            Ok(api.get_metadata(&collection, &name.name).await?.map(|object| Located { collection, object }))
        };
        match read.await {
            Err::<_, crate::Error>(error) if error.is_interruption() => Err(error),
            Err(_) => Ok(true),
            Ok(found) => Ok(found.is_some_and(|it| sharing::makers(&self.cluster, &it).is_empty())),
        }
    }

    /// Removes what tests that are over have left under those names and on those ports. Call it with the turns in hand.
    pub(super) async fn clear_for(&self, api: &Api, reliance: &Reliance, claims: &Claims) -> Result {
        for (_, Reference { name, .. }) in
            reliance.references.iter().filter(|(key, _)| claims.refers_to.contains(*key))
        {
            if self.is_left_by_another(name) {
                Box::pin(self.make_way(
                    api,
                    &Planned { name: name.clone(), body: &Value::Null, write: Write::Create },
                ))
                .await?;
            }
        }
        if !reliance.service_addresses.is_empty() {
            self.free_addresses(api, &reliance.service_addresses).await?;
        }
        Ok(())
    }

    fn is_left_by_another(&self, name: &Name) -> bool {
        let folder = self.cluster.folder();
        let lists_it = |test: &String| {
            Journal::read(folder, test).ok().flatten().is_some_and(|it| it.objects.contains_key(&name.key()))
        };
        Journal::namespaces(folder).any(|test| !seats::is_taken(folder, &test) && lists_it(&test))
    }

    /// A Service outlasts its test until Kubernetes has emptied the namespace, or for as long as that is kept.
    async fn free_addresses(&self, api: &Api, wanted: &[String]) -> Result {
        let services = Collection::new(Collection::of("Service", "").kind, "services", None);
        for service in if_allowed(api.list(&services.clone().all()).await)? {
            let has_one = needs::service_addresses(&services, &service).iter().any(|it| wanted.contains(it));
            if has_one && !seats::is_taken(self.cluster.folder(), service.namespace()) {
                let home =
                    api.get(&Collection::of("Namespace", ""), service.namespace()).await?.unwrap_or_default();
                if home["metadata"]["labels"][OWNER] == user_id()? {
                    let services = services.of_listed(&service);
                    api.delete(&services, service.name(), Some(service.uid()), Removal::Background).await?;
                }
            }
        }
        Ok(())
    }

    /// Readies the cluster for what a patch brings into an object.
    pub(super) async fn prepare_for_patch(
        &self,
        api: &Api,
        collection: &Collection,
        patch: &Value,
    ) -> Result {
        let (mut reliance, mut claims) = (Reliance::default(), Claims::default());
        self.add_reliance(&mut reliance, collection, patch);
        // The object exists, so it has those already.
        reliance.references.retain(|_, it| !it.is_needed_at_once);
        self.claim_for(api, &reliance, &mut claims).await?;
        if claims.is_empty() || self.role == Role::Install {
            return Ok(());
        }
        self.take_turn(api, claims.clone()).await?;
        self.clear_for(api, &reliance, &claims).await
    }
}
