//! The files in which live tests say what they hold and want. A record whose file is not locked is a dead test's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::claims::LockRecord;
use crate::Result;
use crate::cluster::{Folder, NamespaceLock};
use crate::host::lock::Access;
use crate::host::{lock, state_file};

/// Nobody keeps it for longer than reading the records takes, so a process that does has been stopped.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// A waiter renews its record at each look. One that has not for this long has been stopped.
const STALE: Duration = Duration::from_secs(5);

/// While this lives and [is kept](Self::is_kept), no other test reads or writes a record.
pub(crate) struct LockTable {
    file: File,
    path: PathBuf,
}

impl LockTable {
    /// This blocks. It takes the table from a holder that has been stopped, by putting a new lock in the place of the old.
    pub fn take(folder: &Folder) -> Result<Self> {
        Self::take_at(&folder.lock_table())
    }

    fn take_at(path: &Path) -> Result<Self> {
        loop {
            let (table, began) = (Self { file: lock::open(path)?, path: path.to_owned() }, Instant::now());
            while table.is_kept() {
                if lock::try_lock(&table.file, path, Access::Exclusive)? && table.is_kept() {
                    drop(table.file.set_modified(SystemTime::now()));
                    return Ok(table);
                } else if began.elapsed() > LONGEST_HOLD && age(path) > LONGEST_HOLD {
                    let _ = std::fs::remove_file(path);
                }
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    /// Whether nobody has taken it from this holder.
    pub fn is_kept(&self) -> bool {
        self.file
            .metadata()
            .ok()
            .zip(self.path.metadata().ok())
            .is_some_and(|(own, current)| own.ino() == current.ino())
    }

    /// The records of live tests, on every cluster.
    #[expect(clippy::unused_self, reason = "it proves that no file is half written")]
    pub fn records(&self, folder: &Folder) -> Result<Vec<LockRecord>> {
        let files =
            lock::files_in(&folder.lock_records().with_file_name("")).flat_map(|it| lock::files_in(&it));
        files
            .filter(|path| lock::is_held(path))
            .filter_map(|path| {
                let record = state_file::read(&path).transpose()?;
                Some(record.map(|record| LockRecord { is_stopped: age(&path) > STALE, ..record }))
            })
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
        let mut bytes = state_file::encode(record)?;
        // One write, so that it is whole even if this process is stopped and loses the table.
        bytes.resize(bytes.len().max(usize::try_from(self.file.metadata()?.len()).unwrap_or_default()), b' ');
        Ok(self.file.write_all_at(&bytes, 0)?)
    }

    /// Shows that its test is still waiting, and has not been stopped.
    pub fn renew(&self) {
        drop(self.file.set_modified(SystemTime::now()));
    }

    /// Only dropping it leaves a dead record, and the next test then looks for what this one has left in force.
    pub fn remove(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn age(path: &Path) -> Duration {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_taken_from_a_holder_that_has_been_stopped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table");
        let stopped = LockTable::take_at(&path).unwrap();
        assert!(stopped.is_kept());
        let next = LockTable::take_at(&path).unwrap();
        assert!(next.is_kept() && !stopped.is_kept());
    }
}
