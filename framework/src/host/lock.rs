//! File locks, which the system releases when their process dies.

use std::fs::{File, TryLockError};
use std::future::ready;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::announce_if_slow;
use super::files::{self, cannot_use};
use crate::{Context, Result};

/// How often a lock that is taken is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(20);

/// A longer wait for a lock is announced.
pub(crate) const USUAL_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Shared,
    Exclusive,
}

pub(crate) fn open(path: &Path) -> Result<File> {
    files::make_private(path.parent().unwrap_or(path))?;
    let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    file.map_err(|error| cannot_use(path, &error))
}

pub(crate) fn try_lock(file: &File, path: &Path, access: Access) -> Result<bool> {
    match if access == Access::Shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(cannot_use(path, &error)),
    }
}

pub(crate) fn try_acquire(path: &Path, access: Access) -> Result<Option<File>> {
    let file = open(path)?;
    Ok(try_lock(&file, path, access)?.then_some(file))
}

/// Polls, since a blocking lock could not be cancelled.
pub(crate) async fn acquire(context: &Context, what: &str, path: &Path, access: Access) -> Result<File> {
    let file = open(path)?;
    let attempt = || ready(try_lock(&file, path, access).map(|locked| locked.then_some(())));
    announce_if_slow(what, USUAL_WAIT, context.poll(what, RETRY, attempt)).await?;
    Ok(file)
}

/// Creates a file that is locked before it has its name, so that it is never taken for a dead process's.
pub(crate) fn create_locked(path: &Path) -> Result<File> {
    let file = files::temporary_beside(path, b"")?;
    file.as_file().lock().map_err(|error| cannot_use(path, &error))?;
    file.persist(path).map_err(|failed| cannot_use(path, &failed.error))
}

/// Whether the file exists and is locked exclusively.
pub(crate) fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// The entries of a folder, without the temporary files.
pub(crate) fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}
