//! Puts back an object that no test made, and that a test has changed.

use serde_json::{Value, json};

use crate::Result;
use crate::api::{Api, Collection, Removal, found};
use crate::cluster::Folder;
use crate::difference::merge_patch;
use crate::isolation::DEFINITION;
use crate::isolation::undo::{self, Undo, Way, content, with_managers};
use crate::timeline::{Fields, Object};

/// Doing it twice changes nothing.
pub(super) async fn put_back(undo: &Undo, folder: &Folder, api: &Api) -> Result {
    let Some(collection) = undo.name.collection(api).await? else { return Ok(()) };
    if undo::installed(folder, &undo.name) != undo.installed {
        return Ok(());
    }
    let now = api.get(&collection, &undo.name.name).await?;
    match (&undo.way, now) {
        // The server lets nobody take that back.
        (Way::Patch(patch, _), Some(now)) if now["immutable"] == true && patch.get("immutable").is_some() => {
            let mut before = with_managers(&now);
            json_patch::merge(&mut before, patch);
            recreate(api, &collection, Some(&now), &before).await
        }
        (Way::Patch(patch, subresource), Some(now)) => {
            patch_back(api, &collection, &now, subresource, patch).await
        }
        // Its owner has deleted it meanwhile.
        (Way::Patch(..), None) => Ok(()),
        (Way::Recreate(before), Some(now)) if now.uid() == undo.uid && !now.is_terminating() => {
            patch_back(api, &collection, &now, "", &merge_patch(&with_managers(&now), before)).await
        }
        (Way::Recreate(before), Some(now))
            if content(&now, "") == content(before, "") && !now.is_terminating() =>
        {
            Ok(())
        }
        (Way::Recreate(before), now) => recreate(api, &collection, now.as_ref(), before).await,
    }
}

async fn patch_back(
    api: &Api,
    collection: &Collection,
    now: &Value,
    subresource: &str,
    patch: &Value,
) -> Result {
    if collection.kind.name == DEFINITION && patch["spec"]["versions"].is_array() {
        forget_stored_versions(api, collection, now, patch["spec"]["versions"].items()).await?;
    }
    found(api.patch(collection, now.name(), subresource, patch).await).map(drop)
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
