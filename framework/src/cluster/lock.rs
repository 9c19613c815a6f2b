//! File locks, which the system releases when their process dies.

use std::fs::{File, TryLockError};
use std::future::ready;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::store::{self, Folder, trouble};
use crate::{Context, Result};

pub(super) const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Shared,
    Exclusive,
}

pub(crate) fn open(path: &Path) -> Result<File> {
    store::make_private(path.parent().unwrap_or(path))?;
    let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    file.map_err(|error| trouble(path, &error))
}

pub(crate) fn try_lock(file: &File, path: &Path, access: Access) -> Result<bool> {
    match if access == Access::Shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(trouble(path, &error)),
    }
}

pub(crate) fn try_acquire(path: &Path, access: Access) -> Result<Option<File>> {
    let file = open(path)?;
    Ok(try_lock(&file, path, access)?.then_some(file))
}

/// Polls, since a blocking lock could not be cancelled.
pub(crate) async fn acquire(context: &Context, what: &str, path: &Path, access: Access) -> Result<File> {
    let file = open(path)?;
    context
        .poll(what, RETRY, || ready(try_lock(&file, path, access).map(|locked| locked.then_some(()))))
        .await?;
    Ok(file)
}

/// Marks a namespace as a live test's. A file that nobody has locked is a dead test's.
pub(crate) struct Claim {
    path: PathBuf,
    _file: File,
}

impl Claim {
    pub fn new(folder: &Folder, namespace: &str) -> Result<Self> {
        // Locked before it has its name, so that it is never taken for a dead one.
        let path = folder.claims().join(namespace);
        let draft = store::draft(&path, b"")?;
        draft.as_file().lock().map_err(|error| trouble(&path, &error))?;
        let file = draft.persist(&path).map_err(|failed| trouble(&path, &failed.error))?;
        Ok(Self { path, _file: file })
    }

    /// The claims of dead tests, which pass to the caller.
    pub fn abandoned(folder: &Folder) -> Vec<Self> {
        let entries = std::fs::read_dir(folder.claims()).into_iter().flatten().flatten();
        let take = |path: PathBuf| {
            let file = File::open(&path).ok()?;
            // Its owner may have released it since it was opened.
            (file.try_lock().is_ok() && path.exists()).then_some(Self { path, _file: file })
        };
        let named = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        named.filter_map(|entry| take(entry.path())).collect()
    }

    /// Whether anybody holds a claim on it. One cluster can be known under several names.
    pub fn is_held(folder: &Folder, namespace: &str) -> bool {
        let clusters = std::fs::read_dir(folder.claims().with_file_name("")).into_iter().flatten().flatten();
        clusters
            .filter_map(|it| File::open(it.path().join(namespace)).ok())
            .any(|claim| claim.try_lock_shared().is_err())
    }

    pub fn namespace(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// For a namespace that needs no sweeping. A claim that is only dropped stays as abandoned.
    pub fn release(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
