//! Helm's rules for hooks. They serve a release, and what `helm template` has printed.

use serde_json::{Value, json};

use crate::base::names::HELM_HOOK;
use crate::isolation::DEFINITION;
use crate::kinds::job::JOB;
use crate::manifest::Document;
use crate::timeline::{Kind, Object, POD};
use crate::{Error, ErrorKind, Result, kinds};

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

/// When Helm runs an object as a hook, and when it deletes it.
#[derive(Clone, Debug)]
pub(crate) struct Hook {
    events: Vec<String>,
    weight: i64,
    delete_policies: Vec<String>,
    is_awaited: bool,
}

impl Hook {
    /// Helm reads the annotations of a list, and not those of its items.
    pub fn of_document(Document { body, list_metadata, .. }: &Document) -> Option<Self> {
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
            is_awaited: Self::is_awaited_kind(&Kind::of(object)),
        })
    }

    pub fn events(&self) -> &[String] {
        &self.events
    }

    /// Helm leaves a hook out altogether if it does not know one of its events.
    pub fn runs_on(&self, event: &str) -> bool {
        self.events.iter().any(|it| it == event) && self.events.iter().all(|it| EVENTS.contains(&it.as_str()))
    }

    /// The hooks that Helm runs at that event, in its order: by weight, and then by name.
    pub fn due(documents: &[Document], event: &str) -> Vec<Document> {
        let hook = |document: &Document| Self::of_document(document).filter(|hook| hook.runs_on(event));
        let mut due: Vec<_> = documents.iter().filter(|document| hook(document).is_some()).cloned().collect();
        due.sort_by_key(|document| (hook(document).map(|hook| hook.weight), document.body.name().to_owned()));
        due
    }

    /// Whether it keeps pods running though Helm does not wait for it, as a Deployment does. It is judged once the other
    /// hooks have run, unless it has been deleted by then.
    pub fn lasts(kind: &Kind) -> bool {
        kinds::keeps_pods_running(kind)
    }

    /// Helm never deletes a CRD, since all its objects would go with it.
    pub fn can_be_deleted(kind: &Kind) -> bool {
        kind.name != DEFINITION
    }

    /// For one that is due while its earlier self exists. Helm 4 takes the old result for a new one, and Helm 3 refuses.
    pub fn require_replacing(&self, label: &str) -> Result {
        if self.is_awaited && !self.replaces_earlier() {
            let error = Error::new(
                ErrorKind::Failed,
                format!("the hook {label} has not run again, since it was still there"),
            );
            return Err(error.advise("add before-hook-creation to its helm.sh/hook-delete-policy"));
        }
        Ok(())
    }

    /// Helm waits for a Job or a pod to succeed, and for no other kind.
    pub fn is_awaited_kind(kind: &Kind) -> bool {
        [&JOB, &POD].contains(&kind)
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    pub fn replaces_earlier(&self) -> bool {
        self.delete_policies.iter().any(|it| it == "before-hook-creation")
    }

    /// That is once all hooks of the event have succeeded.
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
            Hook::of_document(&crate::Manifest::from(list).documents().unwrap()[0]).is_some()
        };
        assert!(is_hook(&hook, &json!({"name": "a"})) && !is_hook(&json!({}), &hook));
    }
}
