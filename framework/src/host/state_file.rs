//! The state folder's JSON files. Each is private, is written atomically and carries a version.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::files::{cannot_use, temporary_beside};
use super::messages::unusable;
use crate::Result;

const VERSION: u64 = 1;

pub(crate) fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let mut value = serde_json::to_value(content)?;
    value["version"] = VERSION.into();
    Ok(serde_json::to_vec_pretty(&value)?)
}

pub(crate) fn write(path: &Path, content: &impl Serialize) -> Result {
    temporary_beside(path, &encode(content)?)?
        .persist(path)
        .map(drop)
        .map_err(|failed| cannot_use(path, &failed.error))
}

/// `None` if the file is missing or damaged. One from a later release is an error, and is left alone.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let value: Value = match std::fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_default(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Value::Null,
        Err(error) => return Err(cannot_use(path, &error)),
    };
    match value["version"].as_u64() {
        Some(VERSION) => Ok(serde_json::from_value(value).ok()),
        Some(later) if later > VERSION => {
            Err(unusable(format!("{} has format version {later}, from a newer kindtest", path.display()))
                .advise("upgrade kindtest, or give this version a KINDTEST_HOME of its own"))
        }
        _ => Ok(None),
    }
}
