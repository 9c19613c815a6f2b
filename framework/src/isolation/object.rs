//! Which object is meant.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::api::{Api, Collection};
use crate::timeline::{Kind, Object};

pub(crate) const DEFINITION: &str = "CustomResourceDefinition";

/// An object that need not exist, of a kind that need not be defined yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::struct_field_names, reason = "these are Kubernetes' words")]
pub(crate) struct Name {
    pub kind: Kind,
    /// `None` for a cluster-scoped kind.
    pub namespace: Option<String>,
    pub name: String,
}

impl Name {
    pub fn of(collection: &Collection, name: &str) -> Self {
        Self { kind: collection.kind.clone(), namespace: collection.namespace.clone(), name: name.to_owned() }
    }

    /// Such as `clusterrole reader`. It is the same for every version of the kind, and is what turns are taken on.
    pub fn key(&self) -> String {
        let group = if self.kind.is_extension() { format!(".{}", self.kind.group()) } else { String::new() };
        let place = self.namespace.as_ref().map(|it| format!(" in namespace {it}")).unwrap_or_default();
        format!("{}{group} {}{place}", self.kind.name.to_lowercase(), self.name)
    }

    /// Its metadata, if it exists.
    pub async fn read(&self, api: &Api) -> Result<Option<Located>> {
        let Some(collection) = self.collection(api).await? else { return Ok(None) };
        Ok(api.get_metadata(&collection, &self.name).await?.map(|object| Located { collection, object }))
    }

    /// `None` if the cluster has no such kind.
    pub async fn collection(&self, api: &Api) -> Result<Option<Collection>> {
        api.discover(&self.kind, self.namespace.as_deref().unwrap_or_default()).await
    }
}

/// An object that exists, as it was last read. It may have its metadata only.
#[derive(Clone)]
pub(crate) struct Located {
    pub collection: Collection,
    pub object: Value,
}

impl Located {
    pub fn key(&self) -> String {
        Name::of(&self.collection, self.name()).key()
    }

    pub fn is_a(&self, built_in_kind: &str) -> bool {
        self.collection.kind.name == built_in_kind && !self.collection.kind.is_extension()
    }
}

impl From<(Collection, Value)> for Located {
    fn from((collection, object): (Collection, Value)) -> Self {
        Self { collection, object }
    }
}

impl Object for Located {
    fn json(&self) -> &Value {
        &self.object
    }
}
