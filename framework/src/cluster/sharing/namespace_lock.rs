//! Tells the namespaces of live tests from those that dead tests left.

use std::fs::File;
use std::path::PathBuf;

use super::folder::Folder;
use crate::Result;
use crate::cluster::files::{self, cannot_use};

/// A file named after a namespace, and locked for as long as that namespace's test lives.
pub(crate) struct NamespaceLock {
    path: PathBuf,
    _file: File,
}

impl NamespaceLock {
    pub fn new(folder: &Folder, namespace: &str) -> Result<Self> {
        // Locked before it has its name, so that it is never taken for a dead one.
        let path = folder.namespace_locks().join(namespace);
        let file = files::temporary_beside(&path, b"")?;
        file.as_file().lock().map_err(|error| cannot_use(&path, &error))?;
        let file = file.persist(&path).map_err(|failed| cannot_use(&path, &failed.error))?;
        Ok(Self { path, _file: file })
    }

    /// Takes over the locks of dead tests.
    pub fn abandoned(folder: &Folder) -> Vec<Self> {
        let entries = std::fs::read_dir(folder.namespace_locks()).into_iter().flatten().flatten();
        let take = |path: PathBuf| {
            let file = File::open(&path).ok()?;
            // Its owner may have released it since it was opened.
            (file.try_lock().is_ok() && path.exists()).then_some(Self { path, _file: file })
        };
        let named = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        named.filter_map(|entry| take(entry.path())).collect()
    }

    /// Whether any process holds the namespace's lock. This looks in every cluster's folder, because one
    /// cluster can be known under several names.
    pub fn is_held(folder: &Folder, namespace: &str) -> bool {
        let clusters =
            std::fs::read_dir(folder.namespace_locks().with_file_name("")).into_iter().flatten().flatten();
        clusters
            .filter_map(|it| File::open(it.path().join(namespace)).ok())
            .any(|file| file.try_lock_shared().is_err())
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
