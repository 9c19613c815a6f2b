//! Puts back an object that no test made, and that a test has changed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::name::{DEFINITION, Name};
use crate::Result;
use crate::api::{Api, Collection, Removal, found};
use crate::cluster::{Folder, installed_digest};
use crate::difference::merge_patch;
use crate::timeline::{Fields, Object};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Undo {
    pub name: Name,
    uid: String,
    /// The digest under which it was installed. If that has changed, a later `install` has the last word.
    installed: Option<String>,
    way: Way,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Way {
    /// A merge patch of only the fields that the test has changed, and the subresource that it is for.
    Patch(Value, String),
    /// The whole object, since the test may delete it.
    Recreate(Value),
}

/// What a write to that subresource can change.
pub(super) fn content(object: &Value, subresource: &str) -> Value {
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
fn with_managers(object: &Value) -> Value {
    let mut content = content(object, "");
    // An empty entry clears the list, and an empty list would be ignored.
    content["metadata"]["managedFields"] =
        object["metadata"].get("managedFields").cloned().unwrap_or(json!([{}]));
    content
}

fn installed(folder: &Folder, name: &Name) -> Option<String> {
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

    /// Doing it twice changes nothing.
    pub async fn perform(&self, folder: &Folder, api: &Api) -> Result {
        let Some(collection) = self.name.collection(api).await? else { return Ok(()) };
        if installed(folder, &self.name) != self.installed {
            return Ok(());
        }
        let now = api.get(&collection, &self.name.name).await?;
        match (&self.way, now) {
            // The server lets nobody take that back.
            (Way::Patch(patch, _), Some(now))
                if now["immutable"] == true && patch.get("immutable").is_some() =>
            {
                let mut before = with_managers(&now);
                json_patch::merge(&mut before, patch);
                recreate(api, &collection, Some(&now), &before).await
            }
            (Way::Patch(patch, subresource), Some(now)) => {
                self.patch(api, &collection, &now, subresource, patch).await
            }
            // Its owner has deleted it meanwhile.
            (Way::Patch(..), None) => Ok(()),
            (Way::Recreate(before), Some(now)) if now.uid() == self.uid && !now.is_terminating() => {
                self.patch(api, &collection, &now, "", &merge_patch(&with_managers(&now), before)).await
            }
            (Way::Recreate(before), Some(now))
                if content(&now, "") == content(before, "") && !now.is_terminating() =>
            {
                Ok(())
            }
            (Way::Recreate(before), now) => recreate(api, &collection, now.as_ref(), before).await,
        }
    }

    async fn patch(
        &self,
        api: &Api,
        collection: &Collection,
        now: &Value,
        subresource: &str,
        patch: &Value,
    ) -> Result {
        if collection.kind.name == DEFINITION && patch["spec"]["versions"].is_array() {
            forget_stored_versions(api, collection, now, patch["spec"]["versions"].items()).await?;
        }
        found(api.patch(collection, &self.name.name, subresource, patch).await).map(drop)
    }
}

async fn recreate(api: &Api, collection: &Collection, now: Option<&Value>, before: &Value) -> Result {
    if let Some(now) = now {
        api.delete(collection, now.name(), Some(now.uid()), Removal::Background).await?;
        api.await_gone(collection, now.name(), now.uid()).await?;
    }
    api.create(collection, before).await?;
    if collection.kind.name == DEFINITION {
        api.await_served(collection, before).await?;
    }
    Ok(())
}

/// The server refuses to drop a CRD's version while the status lists it as stored, and to take it off that list
/// while it is the one to store in.
async fn forget_stored_versions(
    api: &Api,
    definitions: &Collection,
    now: &Value,
    earlier: &[Value],
) -> Result {
    let was_there = |name: &Value| earlier.iter().any(|it| it["name"] == *name);
    let (mut kept, dropped): (Vec<_>, Vec<_>) =
        now["status"]["storedVersions"].items().iter().partition(|it| was_there(it));
    if dropped.is_empty() {
        return Ok(());
    }
    let mut versions = earlier.to_vec();
    for version in now["spec"]["versions"].items().iter().filter(|it| !was_there(&it["name"])) {
        let mut version = version.clone();
        version["storage"] = false.into();
        versions.push(version);
    }
    let storing = earlier.iter().filter(|it| it["storage"] == true).map(|it| &it["name"]);
    kept.extend(storing.filter(|it| !kept.contains(it)).collect::<Vec<_>>());
    api.patch(definitions, now.name(), "", &json!({"spec": {"versions": versions}})).await?;
    api.patch(definitions, now.name(), "/status", &json!({"status": {"storedVersions": kept}}))
        .await
        .map(drop)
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
