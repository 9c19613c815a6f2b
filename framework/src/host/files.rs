//! Files and folders that only this user can read, since they hold a cluster's credentials.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use super::messages::unusable;
use crate::{Error, Result};

pub(crate) fn cannot_use(path: &Path, error: &io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some disk space, or set KINDTEST_HOME elsewhere"
        }
        _ => "set KINDTEST_HOME to a folder that you can write to",
    };
    unusable(format!("cannot use {}: {error}", path.display())).advise(advice)
}

/// Creates the folder if need be, and gives it mode 0700.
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
    make().map_err(|error| cannot_use(folder, &error))
}

/// A temporary file of mode 0600 in the folder of `path`, so that it can be renamed to that atomically.
pub(crate) fn temporary_beside(path: &Path, bytes: &[u8]) -> Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    make_private(folder)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file_mut().write_all(bytes)?;
        Ok(file)
    };
    write().map_err(|error| cannot_use(path, &error))
}
