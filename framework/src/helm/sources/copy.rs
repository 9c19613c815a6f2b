//! A private folder for copies of the user's files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::base::{names, settings};
use crate::host::lock;
use crate::manifest::invalid;

/// Deeper than this, a link is taken to lead back up.
const MOST_LEVELS: usize = 40;

/// `copies/NAME`. It goes when this is dropped, and if its process is killed, when the next one is made.
pub(super) struct Copies {
    pub folder: PathBuf,
    copied: HashSet<PathBuf>,
    _lock: File,
}

impl Copies {
    pub fn new() -> Result<Self> {
        let all = settings::get()?.home.join("copies");
        let locks = lock::files_in(&all).filter(|it| it.extension().is_some_and(|it| it == "lock"));
        locks.filter(|it| !lock::is_held(it)).for_each(|it| remove(&it.with_extension("")));
        let folder = all.join(names::random(12));
        let lock = lock::create_locked(&folder.with_extension("lock"))?;
        fs::create_dir(&folder)?;
        Ok(Self { folder, copied: HashSet::new(), _lock: lock })
    }

    /// Where the copy of that folder is. It keeps its whole path, so that relative paths between copies still hold.
    pub fn path_of(&self, original: &Path) -> PathBuf {
        self.folder.join("root").join(original.strip_prefix("/").unwrap_or(original))
    }

    /// Takes a canonical path, and returns whether it had not been copied before.
    pub fn add(&mut self, original: &Path) -> Result<bool> {
        let is_new = self.copied.insert(original.to_owned());
        if is_new {
            let copied = copy(original, &self.path_of(original), &self.folder, 0);
            copied.map_err(|error| invalid(format!("cannot copy {}: {error}", original.display())))?;
        }
        Ok(is_new)
    }
}

/// Follows links, as Helm does. `own` is left out, in case that the state folder lies within.
fn copy(from: &Path, to: &Path, own: &Path, level: usize) -> io::Result<()> {
    if level > MOST_LEVELS {
        return Err(io::Error::other("a link leads back to its own folder"));
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (path, target) = (entry.path(), to.join(entry.file_name()));
        if path.is_dir() && entry.file_name() != ".git" && Some(&*path) != own.parent() {
            copy(&path, &target, own, level + 1)?;
        } else if path.is_file() && !target.exists() {
            // Without its permissions, since Helm writes to the copy of a folder that may be read-only.
            io::copy(&mut File::open(&path)?, &mut File::create(target)?)?;
        }
    }
    Ok(())
}

fn remove(folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    let _ = fs::remove_file(folder.with_extension("lock"));
}

impl Drop for Copies {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}
