//! `owner.json`.

use serde::{Deserialize, Serialize};

use super::files::cannot_use;
use super::{lock, state_file};
use crate::Result;
use crate::base::{names, settings};

#[derive(Serialize, Deserialize)]
struct User {
    id: String,
}

/// A random id that tells this user on this machine from any other who uses the same cluster.
pub(crate) fn user_id() -> Result<String> {
    let home = &settings::get()?.home;
    let path = home.join("owner.json");
    if let Some(User { id }) = state_file::read(&path)? {
        return Ok(id);
    }
    let lock = lock::open(&home.join("locks/owner"))?;
    lock.lock().map_err(|error| cannot_use(&path, &error))?;
    let user = state_file::read(&path)?.unwrap_or_else(|| User { id: names::random(16) });
    // `state_file::write` would change the mode of the home folder, which can be one that the user chose.
    let file = tempfile::NamedTempFile::new_in(home).map_err(|error| cannot_use(home, &error))?;
    std::fs::write(&file, state_file::encode(&user)?).map_err(|error| cannot_use(&path, &error))?;
    file.persist(&path).map_err(|failed| cannot_use(&path, &failed.error))?;
    Ok(user.id)
}
