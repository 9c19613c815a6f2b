//! Where a cluster's files are in the state folder.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::settings;
use crate::cluster::kind::cluster::KindCluster;
use crate::cluster::kind::engine::Engine;
use crate::host::files::cannot_use;
use crate::host::state_file::{read, write};
use crate::{Context, Result};

/// The files of one cluster.
#[derive(Clone)]
pub(crate) struct Folder {
    home: PathBuf,
    pub name: String,
}

/// `state.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub engine: Engine,
    pub description: String,
    /// False until a pod has resolved a Service name.
    pub ready: bool,
    /// What `KindCluster::node_states` gave when the cluster became ready.
    pub nodes: String,
    /// It takes simulated nodes, and labels its real ones.
    #[serde(default)]
    pub is_simulating: bool,
}

impl Folder {
    pub fn new(name: &str) -> Result<Self> {
        Ok(Self { home: settings::get()?.home.clone(), name: name.to_owned() })
    }

    /// Those of the clusters that kindtest made.
    pub fn all() -> Result<Vec<Self>> {
        let entries =
            std::fs::read_dir(settings::get()?.home.join("clusters")).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names.iter().filter(|name| name.starts_with("kindtest-")).map(|name| Self::new(name)).collect()
    }

    pub fn path(&self) -> PathBuf {
        self.home.join("clusters").join(&self.name)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.file("kubeconfig")
    }

    /// A lock file. It is outside the cluster's folder, because that is deleted while locks are held.
    pub fn lock(&self, purpose: &str) -> PathBuf {
        self.home.join("locks").join(format!("{}.{purpose}", self.name))
    }

    /// Holds a locked file for each namespace whose test is alive.
    pub fn namespace_locks(&self) -> PathBuf {
        self.home.join("live").join(&self.name)
    }

    /// Holds a locked file for each live test's namespace, with the turns that it has and wants.
    pub fn lock_records(&self) -> PathBuf {
        self.home.join("seats").join(&self.name)
    }

    /// Held while those records are read and written. It is for all clusters, since a test can be on several.
    pub fn lock_table(&self) -> PathBuf {
        self.home.join("locks/seats")
    }

    /// Holds a ticket for each test that waits for its turn on the cluster.
    pub fn queue(&self) -> PathBuf {
        self.home.join("queues").join(&self.name)
    }

    pub fn node_logs(&self) -> PathBuf {
        self.home.join("logs").join(&self.name)
    }

    pub fn state(&self) -> Result<Option<State>> {
        read(&self.file("state.json"))
    }

    pub fn set_state(&self, state: &State) -> Result {
        write(&self.file("state.json"), state)
    }

    pub fn kind_cluster(&self, engine: Engine) -> KindCluster {
        KindCluster { engine, name: self.name.clone(), kubeconfig: self.kubeconfig() }
    }

    /// Removes the cluster's nodes and then its files.
    pub async fn delete_cluster(&self, context: &Context, engine: Engine) -> Result {
        self.kind_cluster(engine).delete(context).await?;
        self.clear()
    }

    pub fn clear(&self) -> Result {
        match std::fs::remove_dir_all(self.path()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot_use(&self.path(), &error)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        r#"{"version": 1, "engine": "podman", "description": "1 node", "ready": true, "nodes": "true 2026"}"#;

    fn reading(text: &str) -> Result<Option<State>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path())
    }

    #[test]
    fn version_1_opens() {
        let state = State {
            engine: Engine::Podman,
            description: "1 node".into(),
            ready: true,
            nodes: "true 2026".into(),
            is_simulating: false,
        };
        assert_eq!(reading(VERSION_1).unwrap(), Some(state));
    }

    #[test]
    fn a_file_cut_anywhere_is_no_state() {
        assert!((0..VERSION_1.len()).all(|length| reading(&VERSION_1[..length]).unwrap().is_none()));
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(reading(r#"{"version": 2}"#).unwrap_err().to_string().contains("newer kindtest"));
    }
}
