//! `owner.json`.

use serde::{Deserialize, Serialize};

use super::{json, lock};
use crate::cluster::files::cannot_use;
use crate::{Result, names, settings};

#[derive(Serialize, Deserialize)]
struct Owner {
    id: String,
}

/// A random id that tells this user on this machine from any other who uses the same cluster.
pub(crate) fn owner_id() -> Result<String> {
    let home = &settings::get()?.home;
    let path = home.join("owner.json");
    if let Some(Owner { id }) = json::read(&path)? {
        return Ok(id);
    }
    let lock = lock::open(&home.join("locks/owner"))?;
    lock.lock().map_err(|error| cannot_use(&path, &error))?;
    let owner = json::read(&path)?.unwrap_or_else(|| Owner { id: names::random(16) });
    // `json::write` would change the mode of the home folder, which can be one that the user chose.
    let file = tempfile::NamedTempFile::new_in(home).map_err(|error| cannot_use(home, &error))?;
    std::fs::write(&file, json::encode(&owner)?).map_err(|error| cannot_use(&path, &error))?;
    file.persist(&path).map_err(|failed| cannot_use(&path, &failed.error))?;
    Ok(owner.id)
}
