//! The files in which live tests say what they hold and want. A record whose file is not locked is a dead test's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::claims::LockRecord;
use crate::Result;
use crate::cluster::{Folder, NamespaceLock};
use crate::host::{lock, state_file};

/// While this lives, no other test reads or writes a record.
pub(crate) struct LockTable(#[expect(dead_code, reason = "it is only held")] File);

impl LockTable {
    /// This blocks, since nobody keeps it for longer than reading the records takes.
    pub fn take(folder: &Folder) -> Result<Self> {
        let file = lock::open(&folder.lock_table())?;
        file.lock()?;
        Ok(Self(file))
    }

    /// The records of live tests, on every cluster.
    #[expect(clippy::unused_self, reason = "it proves that no file is half written")]
    pub fn records(&self, folder: &Folder) -> Result<Vec<LockRecord>> {
        let files =
            lock::files_in(&folder.lock_records().with_file_name("")).flat_map(|it| lock::files_in(&it));
        files
            .filter(|path| lock::is_held(path))
            .filter_map(|path| state_file::read(&path).transpose())
            .collect()
    }
}

/// A live test's own file.
pub(crate) struct RecordFile {
    path: PathBuf,
    file: File,
}

impl RecordFile {
    pub fn create(folder: &Folder, namespace: &str) -> Result<Self> {
        let path = path(folder, namespace);
        Ok(Self { file: lock::create_locked(&path)?, path })
    }

    /// In place, since the lock belongs to the file and not to its name.
    pub fn write(&self, _: &LockTable, record: &LockRecord) -> Result {
        let bytes = state_file::encode(record)?;
        self.file.write_all_at(&bytes, 0)?;
        Ok(self.file.set_len(bytes.len() as u64)?)
    }

    /// Only dropping it leaves a dead record, and the next test then looks for what this one has left in force.
    pub fn remove(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn path(folder: &Folder, namespace: &str) -> PathBuf {
    folder.lock_records().join(namespace)
}

pub(crate) fn is_live(folder: &Folder, namespace: &str) -> bool {
    lock::is_held(&path(folder, namespace))
}

/// The namespaces of dead tests that may have left something in force. A state folder may be from before there were records.
pub(crate) fn dead(folder: &Folder) -> Vec<String> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let records = lock::files_in(&folder.lock_records()).filter(|path| !lock::is_held(path) && path.exists());
    let unswept = NamespaceLock::unheld(folder).filter(|namespace| !path(folder, namespace).exists());
    records.filter_map(|path| name(&path)).chain(unswept).collect()
}

pub(crate) fn remove_dead(folder: &Folder, namespace: &str) {
    let _ = std::fs::remove_file(path(folder, namespace));
}
