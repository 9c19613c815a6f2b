//! The parts of a list's reply that the recorder needs.

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Listing<Item = Listed> {
    pub metadata: Metadata,
    pub items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
pub(super) struct Listed {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
}

impl Metadata {
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }
}
