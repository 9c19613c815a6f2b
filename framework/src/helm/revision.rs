//! One revision of a release, from the Secret in which Helm keeps it. Asking Helm would take a process for each part.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::printed;
use crate::manifest::Document;
use crate::timeline::{Fields, Object};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Revision {
    /// Its objects, without the hooks.
    pub manifest: Vec<Document>,
    pub hooks: Vec<Document>,
    /// Those that the user has given, or null.
    pub values: Value,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    hooks: Vec<Stored>,
    #[serde(default)]
    config: Value,
}

impl Revision {
    pub(super) fn of(secret: &Value) -> Result<Self> {
        let stored = decode(secret["data"]["release"].text()).map_err(|error| {
            Error::new(
                ErrorKind::Other,
                format!("secret {} holds no release of Helm's: {error}", secret.name()),
            )
        })?;
        let hooks: Vec<_> = stored.hooks.iter().flat_map(|hook| ["\n---\n", &hook.manifest]).collect();
        Ok(Self {
            manifest: printed::skimmed(&stored.manifest)?,
            hooks: printed::skimmed(&hooks.concat())?,
            values: stored.config,
        })
    }

    pub fn objects_and_hooks(&self) -> impl Iterator<Item = &Document> {
        self.manifest.iter().chain(&self.hooks)
    }
}

fn decode(data: &str) -> Result<Stored, Box<dyn std::error::Error>> {
    let (packed, mut json) = (BASE64_STANDARD.decode(BASE64_STANDARD.decode(data)?)?, Vec::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Whether Helm leaves it in place where it would delete it.
pub(crate) fn is_kept(object: &impl Object) -> bool {
    object
        .annotation("helm.sh/resource-policy")
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}
