//! Writes that are safe to send again when their reply was lost.

use std::time::Duration;

use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use super::collection::strict;
use super::{AT_ONCE, Api, Call, Collection, Query, found};
use crate::Result;
use crate::base::{names, together};
use crate::timeline::{Fields, Object, SECRET};

const MANAGER: &str = "kindtest";

/// How to delete. The API's default for a Job orphans its pods, so a policy is always sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    Background,
    Foreground,
    Orphan,
    /// For pods, with a grace period of so many seconds.
    After(u32),
    /// For pods. One second, since with none the object goes while its containers run on.
    Quick,
    /// For a pod whose containers are known to be dead, or that is simulated.
    Immediate,
}

impl Removal {
    fn options(self, uid: Option<&str>) -> DeleteParams {
        let options = match self {
            Self::Background => DeleteParams::background(),
            Self::Foreground => DeleteParams::foreground(),
            Self::Orphan => DeleteParams::orphan(),
            Self::After(seconds) => DeleteParams::background().grace_period(seconds),
            Self::Quick => DeleteParams::background().grace_period(1),
            Self::Immediate => DeleteParams::background().grace_period(0),
        };
        let preconditions =
            uid.map(|uid| Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        DeleteParams { preconditions, ..options }
    }
}

fn patch_call(
    collection: &Collection,
    name: &str,
    subresource: &str,
    patch: &Patch<&Value>,
    options: PatchParams,
) -> Call {
    if let Patch::Merge(body) | Patch::Strategic(body) = patch
        && collection.kind == SECRET
    {
        crate::base::text::secrets::learn(body);
    }
    let options = PatchParams { force: matches!(patch, Patch::Apply(_)), ..options.validation_strict() };
    let request = match subresource.strip_prefix('/') {
        Some(subresource) => collection.requests().patch_subresource(subresource, name, &options, patch),
        None => collection.requests().patch(name, &options, patch),
    };
    Call::new(collection.what_of("patch", subresource), request)
}

impl Api {
    /// Creates a named object. `recall` may know it, in case it has come and gone between two tries.
    pub async fn create_or_recall(
        &self,
        collection: &Collection,
        body: &Value,
        recall: &(dyn Fn() -> Option<Value> + Sync),
    ) -> Result<Value> {
        // A field manager of its own tells this request's object from a namesake, without changing it.
        let manager = format!("{MANAGER}-{}", names::random(10));
        let options = PostParams { field_manager: Some(manager.clone()), dry_run: false };
        let request = collection.requests().create(&options, body.to_string().into()).and_then(strict);
        let call = &Call::new(collection.what("create"), request);
        let mut tries = 0;
        let attempt = || {
            tries += 1;
            let recalled = if tries > 1 { recall() } else { None };
            async move {
                match recalled {
                    Some(object) => Ok(object.to_string().into_bytes()),
                    None => self.once(call).await,
                }
            }
        };
        match self.persist(&call.what, attempt).await {
            Err(error) if error.already_exists() => {
                let existing = self.get(collection, body.name()).await.ok().flatten();
                let is_ours = |it: &Value| {
                    it["metadata"]["managedFields"].items().iter().any(|entry| entry["manager"] == manager)
                };
                existing.filter(is_ours).ok_or(error)
            }
            reply => Ok(serde_json::from_slice(&reply?)?),
        }
    }

    pub async fn create(&self, collection: &Collection, body: &Value) -> Result<Value> {
        self.create_or_recall(collection, body, &|| None).await
    }

    /// Makes an existing object match `body`, dropping the fields that kindtest set and `body` lacks.
    /// If `body` has a resource version, the object must still have that.
    pub async fn update(&self, collection: &Collection, existing: &Value, mut body: Value) -> Result<Value> {
        let name = existing.name();
        // Server-side apply drops only what an apply has set, so the create is relabelled as one.
        let mut managers = existing["metadata"]["managedFields"].clone();
        let is_create = |entry: &&mut Value| entry["manager"].text().starts_with(&format!("{MANAGER}-"));
        if let Some(create) = managers.as_array_mut().into_iter().flatten().find(is_create) {
            (create["manager"], create["operation"]) = (MANAGER.into(), "Apply".into());
            let mut patch = json!({"metadata": {"managedFields": managers}});
            let version = body.pointer_mut("/metadata/resourceVersion");
            if let Some(version) = &version {
                patch["metadata"]["resourceVersion"] = Value::clone(version);
            }
            let relabelled = self.patch(collection, name, "", &patch).await?;
            if let Some(version) = version {
                version.clone_from(&relabelled["metadata"]["resourceVersion"]);
            }
        }
        self.send_patch(collection, name, "", &Patch::Apply(&body)).await
    }

    /// A JSON merge patch. `subresource` is empty or starts with a slash.
    pub async fn patch(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        patch: &Value,
    ) -> Result<Value> {
        self.send_patch(collection, name, subresource, &Patch::Merge(patch)).await
    }

    pub async fn send_patch(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        patch: &Patch<&Value>,
    ) -> Result<Value> {
        self.json(&patch_call(collection, name, subresource, patch, PatchParams::apply(MANAGER))).await
    }

    /// What a patch would make of the object. Nothing is stored.
    pub async fn try_patch(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        patch: &Patch<&Value>,
    ) -> Result<Value> {
        self.json(&patch_call(collection, name, subresource, patch, PatchParams::apply(MANAGER).dry_run()))
            .await
    }

    /// Succeeds too if the object is gone already, or another has taken its name.
    pub async fn delete(
        &self,
        collection: &Collection,
        name: &str,
        uid: Option<&str>,
        how: Removal,
    ) -> Result {
        self.remove(&Call::new(
            collection.what("delete"),
            collection.requests().delete(name, &how.options(uid)),
        ))
        .await
    }

    /// Fails with 409 if the object has changed since it was read.
    pub async fn delete_unchanged(&self, collection: &Collection, object: &Value) -> Result {
        let resource_version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        let preconditions = Preconditions { uid: Some(object.uid().to_owned()), resource_version };
        let options = DeleteParams::background().preconditions(preconditions);
        let call =
            Call::new(collection.what("delete"), collection.requests().delete(object.name(), &options));
        found(self.persist(&call.what, || self.once(&call)).await).map(drop)
    }

    /// Deletes pods by name and UID.
    pub async fn delete_pods(&self, namespace: &str, pods: Vec<(String, String)>, how: Removal) -> Result {
        let collection = &Collection::of("Pod", namespace);
        let delete = |(name, uid): (String, String)| async move {
            self.delete(collection, &name, Some(&uid), how).await
        };
        together::try_all(2 * AT_ONCE, pods.into_iter().map(delete)).await.map(drop)
    }

    pub async fn delete_all(&self, query: &Query, how: Removal) -> Result {
        let request = query.collection.requests().delete_collection(&how.options(None), &query.selectors());
        self.remove(&Call::new(query.collection.what("deletecollection"), request)).await
    }

    /// Keeps trying while a disruption budget forbids it.
    pub async fn evict(&self, pods: &Collection, name: &str, uid: &str, how: Removal) -> Result {
        let options = EvictParams { delete_options: Some(how.options(Some(uid))), ..EvictParams::default() };
        self.remove(&Call::new(pods.what_of("create", "/eviction"), pods.requests().evict(name, &options)))
            .await
    }

    async fn remove(&self, call: &Call) -> Result {
        // Any other conflict leaves the object there.
        let is_moot = |message: &str| {
            message.to_lowercase().contains("precondition")
                || message.contains("ensuring all content is removed")
        };
        loop {
            let Err(error) = found(self.persist(&call.what, || self.once(call)).await) else { return Ok(()) };
            match error.status().filter(|status| status.code == 409) {
                Some(conflict) if is_moot(&conflict.message) => return Ok(()),
                Some(_) => {}
                None => return Err(error),
            }
            self.context.bound(&call.what, tokio::time::sleep(Duration::from_millis(100))).await?;
        }
    }
}
