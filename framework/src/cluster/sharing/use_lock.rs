//! Keeps a cluster from being deleted while any process has a handle on it.

use std::fs::File;
use std::time::SystemTime;

use super::folder::Folder;
use super::watchdog;
use crate::cluster::kind::engine::Engine;
use crate::host::lock::{self, Access};
use crate::{Context, Result};

/// A shared lock. Whoever deletes the cluster takes it exclusively.
pub(crate) struct UseLock {
    folder: Folder,
    is_watched: bool,
    _lock: File,
}

impl UseLock {
    pub async fn acquire(context: &Context, folder: &Folder) -> Result<Self> {
        let lock =
            lock::acquire(context, "the cluster's deletion to end", &folder.lock("use"), Access::Shared)
                .await?;
        Ok(Self { folder: folder.clone(), is_watched: false, _lock: lock })
    }

    /// Restarts the cluster's idle time, now and when the lock is dropped, and makes sure of a watchdog.
    pub fn watch(&mut self, engine: Engine) -> Result {
        watchdog::ensure(&self.folder, engine)?;
        self.is_watched = true;
        Ok(())
    }
}

impl Drop for UseLock {
    fn drop(&mut self) {
        if self.is_watched {
            let _ = File::open(self.folder.file("used.json"))
                .and_then(|file| file.set_modified(SystemTime::now()));
        }
    }
}
