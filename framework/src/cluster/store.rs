//! The state folder. Every file in it is private, written atomically and carries a version.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tools::Engine;
use super::unusable;
use crate::{Error, Result, names, settings};

const VERSION: u64 = 1;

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
    /// The engine's word on whether each node runs, and since when.
    pub nodes: String,
}

pub(crate) fn trouble(path: &Path, error: &io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some disk space, or set KINDTEST_HOME elsewhere"
        }
        _ => "set KINDTEST_HOME to a folder that you can write to",
    };
    unusable(format!("cannot use {}: {error}", path.display())).advise(advice)
}

pub(crate) fn make_private(folder: &Path) -> Result {
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let metadata = folder.metadata()?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        } else if metadata.mode() & 0o077 != 0 {
            std::fs::set_permissions(folder, PermissionsExt::from_mode(0o700))?;
        }
        Ok(())
    };
    make().map_err(|error| trouble(folder, &error))
}

/// A file of mode 0600 beside `path`, to be renamed to it.
pub(crate) fn draft(path: &Path, bytes: &[u8]) -> Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    make_private(folder)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file_mut().write_all(bytes)?;
        Ok(file)
    };
    write().map_err(|error| trouble(path, &error))
}

fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let mut value = serde_json::to_value(content)?;
    value["version"] = VERSION.into();
    Ok(serde_json::to_vec_pretty(&value)?)
}

pub(crate) fn write(path: &Path, content: &impl Serialize) -> Result {
    draft(path, &encode(content)?)?.persist(path).map(drop).map_err(|failed| trouble(path, &failed.error))
}

/// `None` if the file is missing or damaged. One from a later release is an error, and stays.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let value: Value = match std::fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_default(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Value::Null,
        Err(error) => return Err(trouble(path, &error)),
    };
    match value["version"].as_u64() {
        Some(VERSION) => Ok(serde_json::from_value(value).ok()),
        Some(later) if later > VERSION => {
            Err(unusable(format!("{} has format version {later}, from a newer kindtest", path.display()))
                .advise("upgrade kindtest, or give this version a KINDTEST_HOME of its own"))
        }
        _ => Ok(None),
    }
}

/// Tells this user on this machine from any other on a shared cluster.
pub(crate) fn owner() -> Result<String> {
    #[derive(Serialize, Deserialize)]
    struct Owner {
        id: String,
    }
    let home = &settings::get()?.home;
    let path = home.join("owner.json");
    if let Some(Owner { id }) = read(&path)? {
        return Ok(id);
    }
    let lock = super::lock::open(&home.join("locks/owner"))?;
    lock.lock().map_err(|error| trouble(&path, &error))?;
    let owner = read(&path)?.unwrap_or_else(|| Owner { id: names::random(16) });
    let draft = tempfile::NamedTempFile::new_in(home).map_err(|error| trouble(home, &error))?;
    std::fs::write(&draft, encode(&owner)?).map_err(|error| trouble(&path, &error))?;
    draft.persist(&path).map_err(|failed| trouble(&path, &failed.error))?;
    Ok(owner.id)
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

    /// Outside the cluster's folder, since a lock must outlive what it guards.
    pub fn lock(&self, purpose: &str) -> PathBuf {
        self.home.join("locks").join(format!("{}.{purpose}", self.name))
    }

    /// Holds a locked file for each namespace whose test is alive.
    pub fn claims(&self) -> PathBuf {
        self.home.join("live").join(&self.name)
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

    pub fn clear(&self) -> Result {
        match std::fs::remove_dir_all(self.path()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(trouble(&self.path(), &error)),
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
