//! What a test's objects depend on must be its own or no test's, as it would be on a new cluster.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use serde_json::Value;

use super::claims::Claims;
use super::installs;
use super::object::Name;
use super::references::{self, Reference};
use super::session::{Role, TestSession};
use super::sharing;
use crate::api::{Api, Collection};
use crate::{Cluster, Result};

/// What the objects of one manifest depend on.
#[derive(Default)]
pub(crate) struct Dependencies {
    /// By their keys.
    pub references: BTreeMap<String, Reference>,
    pub service_addresses: Vec<String>,
    host_ports: Vec<u64>,
    /// Those of its custom resources, on which an installed operator might work.
    pub custom_groups: BTreeSet<String>,
}

impl Dependencies {
    pub fn add(&mut self, session: &TestSession, collection: &Collection, body: &Value) {
        for reference in references::of(collection, body, &session.namespace) {
            self.references.entry(reference.name.key()).or_insert(reference);
        }
        // What is installed keeps its addresses for good, so no turn would help.
        if session.role == Role::Install {
            return;
        }
        self.custom_groups.extend(collection.kind.is_extension().then(|| collection.kind.group().to_owned()));
        self.service_addresses.extend(references::service_addresses(collection, body));
        // Simulated pods have nodes of their own.
        let namespace = collection.namespace.as_deref().unwrap_or_default();
        if !session.adaptation.get().is_some_and(|adaptation| adaptation.is_simulated(namespace)) {
            self.host_ports.extend(references::host_ports(body));
        }
    }

    /// Adds the turns that these need to those of the objects themselves.
    pub async fn claim(&self, session: &TestSession, api: &Api, claims: &mut Claims) -> Result {
        let host_ports = self.host_ports.iter().map(|port| format!("host port {port}"));
        for address in self.service_addresses.iter().cloned().chain(host_ports) {
            claims.names.insert(address, session.sole_content());
        }
        for (key, Reference { name, .. }) in &self.references {
            let is_own = claims.names.contains_key(key) || session.turns.holds(key);
            if is_own {
                continue;
            }
            if exists_apart_from_tests(&session.cluster, api, name).await? {
                installs::check_named(session, name)?;
            } else {
                claims.refers_to.insert(key.clone());
            }
        }
        for group in &self.custom_groups {
            if installs::unnamed_operators(session, group)?.is_some() {
                claims.refers_to.insert(installs::operator_key(group));
            }
        }
        Ok(())
    }
}

/// An object that the test may not read is taken to.
pub(crate) async fn exists_apart_from_tests(cluster: &Cluster, api: &Api, name: &Name) -> Result<bool> {
    match name.read(api).await {
        Ok(found) => Ok(found.is_some_and(|object| sharing::makers(cluster, &object).is_empty())),
        Err(error) if error.is_interruption() => Err(error),
        Err(_) => Ok(true),
    }
}
