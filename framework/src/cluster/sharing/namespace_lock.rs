//! Tells the namespaces of live tests from those that dead tests left.

use std::fs::File;
use std::path::PathBuf;

use super::folder::Folder;
use crate::Result;
use crate::host::lock;

/// A file named after a namespace, and locked for as long as that namespace's test lives.
pub(crate) struct NamespaceLock {
    path: PathBuf,
    _file: File,
}

impl NamespaceLock {
    pub fn new(folder: &Folder, namespace: &str) -> Result<Self> {
        let path = folder.namespace_locks().join(namespace);
        Ok(Self { _file: lock::create_locked(&path)?, path })
    }

    /// Takes over the locks of dead tests.
    pub fn abandoned(folder: &Folder) -> Vec<Self> {
        let take = |path: PathBuf| {
            let file = File::open(&path).ok()?;
            // Its owner may have released it since it was opened.
            (file.try_lock().is_ok() && path.exists()).then_some(Self { path, _file: file })
        };
        lock::files_in(&folder.namespace_locks()).filter_map(take).collect()
    }

    /// Whether any process holds the namespace's lock. This looks in every cluster's folder, because one
    /// cluster can be known under several names.
    pub fn is_held(folder: &Folder, namespace: &str) -> bool {
        let mut clusters = lock::files_in(&folder.namespace_locks().with_file_name(""));
        clusters.any(|cluster| lock::is_held(&cluster.join(namespace)))
    }

    /// The namespaces of dead tests, without taking over their locks.
    pub fn unheld(folder: &Folder) -> impl Iterator<Item = String> {
        let unheld =
            lock::files_in(&folder.namespace_locks()).filter(|path| !lock::is_held(path) && path.exists());
        unheld.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
    }

    /// Whether any live test has a namespace in the cluster.
    pub fn any_is_held(folder: &Folder) -> bool {
        lock::files_in(&folder.namespace_locks()).any(|path| lock::is_held(&path))
    }

    pub fn namespace(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Removes the file, for a namespace that needs no sweeping. Only dropping the lock leaves the file
    /// for the next sweep to find.
    pub fn release(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
