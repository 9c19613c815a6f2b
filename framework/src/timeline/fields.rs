//! Objects are read as JSON, so that no field depends on the `k8s-openapi` version in use.

use std::collections::BTreeMap;

use serde_json::Value;

/// Reads a field as Go's zero value where the server left it out.
pub(crate) trait Fields {
    fn text(&self) -> &str;
    fn count(&self) -> u64;
    fn items(&self) -> &[Value];
    fn pairs(&self) -> BTreeMap<String, String>;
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
}

/// The fields that whole objects have in common.
pub(crate) trait Object {
    fn json(&self) -> &Value;

    fn name(&self) -> &str {
        self.json()["metadata"]["name"].text()
    }

    fn uid(&self) -> &str {
        self.json()["metadata"]["uid"].text()
    }

    fn namespace(&self) -> &str {
        self.json()["metadata"]["namespace"].text()
    }

    /// Zero where the server does not number its versions.
    fn resource_version(&self) -> u64 {
        self.json()["metadata"]["resourceVersion"].text().parse().unwrap_or_default()
    }

    fn generation(&self) -> u64 {
        self.json()["metadata"]["generation"].count()
    }

    /// Whether its controller has written a status for the spec that it has now.
    fn is_observed(&self) -> bool {
        self.json()["status"]["observedGeneration"].count() >= self.generation().max(1)
    }

    /// The generation that its status, or that condition of it, describes, if that is an earlier one.
    fn outdated_generation(&self, condition: &Value) -> Option<i64> {
        // Argo Rollouts writes a string, and Flux begins with -1.
        let observed = |it: &Value| {
            it["observedGeneration"].as_i64().or_else(|| it["observedGeneration"].text().parse().ok())
        };
        let observed = observed(condition).or_else(|| observed(&self.json()["status"]))?;
        (observed < self.generation().cast_signed()).then_some(observed)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.json()["metadata"]["annotations"][key].as_str()
    }

    fn owner_references(&self) -> &[Value] {
        self.json()["metadata"]["ownerReferences"].items()
    }

    /// Kubernetes' own meaning: one of its owner references has that UID.
    fn is_owned_by(&self, uid: &str) -> bool {
        self.owner_references().iter().any(|owner| owner["uid"] == uid)
    }

    /// The reference to the one owner that manages it.
    fn controller(&self) -> Option<&Value> {
        self.owner_references().iter().find(|owner| owner["controller"] == true)
    }

    fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.json()["metadata"]["finalizers"].items().iter().map(Fields::text)
    }

    fn is_terminating(&self) -> bool {
        !self.json()["metadata"]["deletionTimestamp"].is_null()
    }

    /// Its status condition of that type.
    fn condition(&self, kind: &str) -> Option<&Value> {
        self.json()["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind)
    }

    fn true_condition(&self, kind: &str) -> Option<&Value> {
        self.condition(kind).filter(|condition| condition["status"] == "True")
    }

    /// Of a pod: its init containers, and then the others.
    fn containers(&self) -> impl Iterator<Item = &Value> {
        ["initContainers", "containers"].into_iter().flat_map(|list| self.json()["spec"][list].items())
    }

    /// Of a pod: the container of that name, or null.
    fn container(&self, name: &str) -> &Value {
        self.containers().find(|container| container["name"] == name).unwrap_or(&Value::Null)
    }

    /// Of a pod, in the order of [`containers`](Self::containers).
    fn container_statuses(&self) -> impl Iterator<Item = &Value> {
        let lists = ["initContainerStatuses", "containerStatuses"];
        lists.into_iter().flat_map(|list| self.json()["status"][list].items())
    }
}

impl Object for Value {
    fn json(&self) -> &Value {
        self
    }
}
