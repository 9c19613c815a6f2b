//! What is needed to put back an object that no test made, and that a test has changed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::Name;
use crate::cluster::{Folder, installed_digest};
use crate::difference::merge_patch;
use crate::timeline::Object;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undo {
    pub name: Name,
    pub uid: String,
    /// The digest under which it was installed. If that has changed, a later `install` has the last word.
    pub installed: Option<String>,
    pub way: Way,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Way {
    /// A merge patch of only the fields that the test has changed, and the subresource that it is for.
    Patch(Value, String),
    /// The whole object, since the test may delete it.
    Recreate(Value),
}

/// What a write to that subresource can change.
pub(crate) fn content(object: &Value, subresource: &str) -> Value {
    if subresource == "/status" {
        return json!({"status": object["status"]});
    }
    let mut content = object.as_object().cloned().unwrap_or_default();
    content.remove("status");
    let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| {
        matches!(&**key, "name" | "labels" | "annotations" | "ownerReferences" | "finalizers")
    });
    content.insert("metadata".to_owned(), metadata.into());
    content.into()
}

/// With who set which field, since that decides what its owner's next apply removes.
pub(crate) fn with_managers(object: &Value) -> Value {
    let mut content = content(object, "");
    // An empty entry clears the list, and an empty list would be ignored.
    content["metadata"]["managedFields"] =
        object["metadata"].get("managedFields").cloned().unwrap_or(json!([{}]));
    content
}

pub(crate) fn installed(folder: &Folder, name: &Name) -> Option<String> {
    installed_digest(folder, &name.kind.label(&name.name), name.namespace.as_deref())
}

impl Undo {
    pub fn of_change(folder: &Folder, name: &Name, subresource: &str, before: &Value, after: &Value) -> Self {
        let patch = if subresource.is_empty() {
            merge_patch(&with_managers(after), &with_managers(before))
        } else {
            merge_patch(&content(after, subresource), &content(before, subresource))
        };
        Self::new(folder, name, before, Way::Patch(patch, subresource.to_owned()))
    }

    pub fn of_deletion(folder: &Folder, name: &Name, before: &Value) -> Self {
        Self::new(folder, name, before, Way::Recreate(with_managers(before)))
    }

    fn new(folder: &Folder, name: &Name, before: &Value, way: Way) -> Self {
        Self { name: name.clone(), uid: before.uid().to_owned(), installed: installed(folder, name), way }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_takes_back_only_what_has_changed() {
        let before = json!({"data": {"kept": "1", "changed": "1", "removed": "1"}, "rules": [1, 2]});
        let after = json!({"data": {"kept": "1", "changed": "2", "added": "1"}, "rules": [1], "spec": {}});
        let mut now = after.clone();
        (now["data"]["kept"], now["data"]["theirs"]) = ("2".into(), "1".into());
        json_patch::merge(&mut now, &merge_patch(&after, &before));
        let data = json!({"kept": "2", "changed": "1", "removed": "1", "theirs": "1"});
        assert_eq!(now, json!({"data": data, "rules": [1, 2]}));
    }
}
