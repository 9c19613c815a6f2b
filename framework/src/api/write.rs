//! Writes that are safe to send again when their reply was lost.

use futures::{StreamExt, TryStreamExt};
use http::Method;
use serde_json::{Value, json};

use super::{Api, Call, Collection, found};
use crate::timeline::{Fields, SECRET};
use crate::{Result, names};

const JSON: &str = "application/json";
const MANAGER: &str = "kindtest";

/// How to delete. The API's default for a Job orphans its pods, so a policy is always sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    Background,
    Foreground,
    Orphan,
    /// For pods. One second, since with none the object goes while its containers run on.
    Quick,
}

impl Removal {
    fn options(self, uid: Option<&str>) -> Value {
        let policy = match self {
            Self::Background | Self::Quick => "Background",
            Self::Foreground => "Foreground",
            Self::Orphan => "Orphan",
        };
        json!({
            "propagationPolicy": policy,
            "gracePeriodSeconds": (self == Self::Quick).then_some(1),
            "preconditions": uid.map(|uid| json!({"uid": uid})),
        })
    }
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
        let url = format!("{}?fieldValidation=Strict&fieldManager={manager}", collection.url());
        let call = &Call::send(Method::POST, collection.what("create"), url, JSON, body);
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
        match self.persist(call, attempt).await {
            Err(error) if error.already_exists() => {
                let existing = self.get(collection, body["metadata"]["name"].text()).await.ok().flatten();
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
    pub async fn update(&self, collection: &Collection, existing: &Value, body: &Value) -> Result<Value> {
        let name = body["metadata"]["name"].text();
        // Server-side apply drops only what an apply has set, so the create is relabelled as one.
        let mut managers = existing["metadata"]["managedFields"].clone();
        let is_create = |entry: &&mut Value| entry["manager"].text().starts_with(&format!("{MANAGER}-"));
        if let Some(create) = managers.as_array_mut().into_iter().flatten().find(is_create) {
            (create["manager"], create["operation"]) = (MANAGER.into(), "Apply".into());
            self.patch(collection, name, "", &json!({"metadata": {"managedFields": managers}})).await?;
        }
        let url =
            format!("{}?fieldValidation=Strict&fieldManager={MANAGER}&force=true", collection.url_of(name));
        self.json(&Call::send(
            Method::PATCH,
            collection.what("patch"),
            url,
            "application/apply-patch+yaml",
            body,
        ))
        .await
    }

    /// A JSON merge patch. `subresource` is empty or starts with a slash.
    pub async fn patch(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        patch: &Value,
    ) -> Result<Value> {
        if collection.kind == SECRET {
            crate::explain::secrets::learn(patch);
        }
        self.patch_as("application/merge-patch+json", collection, name, subresource, patch).await
    }

    pub async fn patch_as(
        &self,
        content_type: &'static str,
        collection: &Collection,
        name: &str,
        subresource: &str,
        patch: &Value,
    ) -> Result<Value> {
        let url =
            format!("{}{subresource}?fieldValidation=Strict&fieldManager={MANAGER}", collection.url_of(name));
        self.json(&Call::send(
            Method::PATCH,
            collection.what_of("patch", subresource),
            url,
            content_type,
            patch,
        ))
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
        let (what, url) = (collection.what("delete"), collection.url_of(name));
        self.remove(&Call::send(Method::DELETE, what, url, JSON, &how.options(uid))).await
    }

    /// Deletes pods by name and UID, with a short grace period.
    pub async fn delete_pods(&self, namespace: &str, pods: Vec<(String, String)>) -> Result {
        let collection = &Collection::of("Pod", namespace);
        let delete = |(name, uid): (String, String)| async move {
            self.delete(collection, &name, Some(&uid), Removal::Quick).await
        };
        futures::stream::iter(pods).map(delete).buffer_unordered(16).try_collect().await
    }

    pub async fn delete_all_pods(&self, namespace: &str) -> Result {
        let pods = Collection::of("Pod", namespace);
        let options = Removal::Quick.options(None);
        self.remove(&Call::send(Method::DELETE, pods.what("deletecollection"), pods.url(), JSON, &options))
            .await
    }

    /// Keeps trying while a disruption budget forbids it.
    pub async fn evict(&self, pods: &Collection, name: &str, uid: &str) -> Result {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": Removal::Quick.options(Some(uid)),
        });
        let url = format!("{}/eviction", pods.url_of(name));
        self.remove(&Call::send(Method::POST, pods.what_of("create", "/eviction"), url, JSON, &eviction))
            .await
    }

    async fn remove(&self, call: &Call) -> Result {
        match found(self.persist(call, || self.once(call)).await) {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}
