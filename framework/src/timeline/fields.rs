//! Objects are read as JSON, so that no field depends on the `k8s-openapi` version in use.

use std::collections::BTreeMap;

use serde_json::Value;

/// Reads a field as Go's zero value where the server left it out.
pub(crate) trait Fields {
    fn text(&self) -> &str;
    fn count(&self) -> u64;
    fn items(&self) -> &[Value];
    fn pairs(&self) -> BTreeMap<String, String>;
    /// Of an object: its status condition of that type.
    fn condition(&self, kind: &str) -> Option<&Value>;

    fn true_condition(&self, kind: &str) -> Option<&Value> {
        self.condition(kind).filter(|condition| condition["status"] == "True")
    }
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn pairs(&self) -> BTreeMap<String, String> {
        let entries = self.as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.clone(), value.text().to_owned())).collect()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind)
    }
}
