//! The annotations of a hook, as Helm reads them.

use serde_json::{Value, json};

use crate::base::names::HELM_HOOK;
use crate::kinds::job::JOB;
use crate::manifest::Document;
use crate::timeline::{Kind, Object, POD};
use crate::{Manifest, Result};

const EVENTS: [&str; 9] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
    "test",
];

/// When Helm runs an object as a hook, and when it deletes it. For the CLI.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Hook {
    events: Vec<String>,
    weight: i64,
    delete_policies: Vec<String>,
    is_awaited: bool,
}

impl Hook {
    /// Of the manifest's first object.
    ///
    /// # Errors
    /// If it cannot be parsed.
    pub fn of_manifest(manifest: &Manifest) -> Result<Option<Self>> {
        Ok(manifest.documents()?.first().and_then(Self::of_document))
    }

    /// Helm reads the annotations of a list, and not those of its items.
    pub(super) fn of_document(Document { body, list_metadata, .. }: &Document) -> Option<Self> {
        let metadata = list_metadata.as_ref().unwrap_or(&body["metadata"]);
        Self::of(&json!({"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata}))
    }

    /// `None` unless the object is a hook.
    pub(super) fn of(object: &Value) -> Option<Self> {
        let words = |list: &str| list.split(',').map(|word| word.trim().to_lowercase()).collect::<Vec<_>>();
        let events = words(object.annotation(HELM_HOOK)?);
        Some(Self {
            events: events.iter().map(|event| event.replace("test-success", "test")).collect(),
            weight: object.annotation("helm.sh/hook-weight").and_then(|it| it.parse().ok()).unwrap_or(0),
            delete_policies: words(
                object.annotation("helm.sh/hook-delete-policy").unwrap_or("before-hook-creation"),
            ),
            is_awaited: [&JOB, &POD].contains(&&Kind::of(object)),
        })
    }

    #[must_use]
    pub fn events(&self) -> &[String] {
        &self.events
    }

    /// Helm leaves a hook out altogether if it does not know one of its events.
    #[must_use]
    pub fn runs_on(&self, event: &str) -> bool {
        self.events.iter().any(|it| it == event) && self.events.iter().all(|it| EVENTS.contains(&it.as_str()))
    }

    /// The hooks of one event run by this, and then by name.
    #[must_use]
    pub fn weight(&self) -> i64 {
        self.weight
    }

    /// Helm waits for a Job or a pod to succeed, and for no other kind.
    #[must_use]
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    #[must_use]
    pub fn replaces_earlier(&self) -> bool {
        self.delete_policies.iter().any(|it| it == "before-hook-creation")
    }

    /// That is once all hooks of the event have succeeded.
    #[must_use]
    pub fn is_deleted_on_success(&self) -> bool {
        self.delete_policies.iter().any(|it| it == "hook-succeeded")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_a_hook_and_its_items_are_not() {
        let hook = json!({"name": "a", "annotations": {HELM_HOOK: "test"}});
        let is_hook = |list: &Value, item: &Value| {
            let item = json!({"apiVersion": "v1", "kind": "Pod", "metadata": item});
            let list = json!({"apiVersion": "v1", "kind": "List", "metadata": list, "items": [item]});
            Hook::of_manifest(&list.into()).unwrap().is_some()
        };
        assert!(is_hook(&hook, &json!({"name": "a"})) && !is_hook(&json!({}), &hook));
    }
}
