//! A small operator, with two bugs that can be planted.
//!
//! Each Gadget gets a child, a ConfigMap that it owns and that its status names. It also gets a receipt, which it does
//! not own. That stands for something outside the cluster, and a finalizer removes it.

mod errand;

pub use errand::{Errand, ErrandSpec, ErrandStatus};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

struct Operator {
    gadgets: Api<DynamicObject>,
    maps: Api<ConfigMap>,
    resource: ApiResource,
    has_bugs: bool,
}

/// Serves the Gadgets of `example.com` in the client's default namespace.
pub async fn run(client: Client) {
    run_for("example.com".to_owned(), false, client).await;
}

/// The same for any group, with or without the bugs.
pub async fn run_for(group: String, has_bugs: bool, client: Client) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(&group, "v1", "Gadget"));
    let gadgets = Api::default_namespaced_with(client.clone(), &resource);
    let controller = Controller::new_with(gadgets.clone(), watcher::Config::default(), resource.clone());
    let operator = Operator { gadgets, maps: Api::default_namespaced(client), resource, has_bugs };
    let reconcile = async |gadget: Arc<DynamicObject>, operator: Arc<Operator>| {
        operator.reconcile(&gadget.name_any()).await.map(|()| Action::await_change())
    };
    let retry = |_, error: &kube::Error, _| {
        tracing::debug!(%error, "trying again");
        Action::requeue(Duration::from_millis(100))
    };
    controller.run(reconcile, retry, Arc::new(operator)).for_each(|_| async {}).await;
}

impl Operator {
    async fn reconcile(&self, name: &str) -> kube::Result<()> {
        let Some(gadget) = self.gadgets.get_opt(name).await? else { return Ok(()) };
        tracing::info!(gadget = name, "reconciling");
        let receipt = format!("{name}-receipt");
        if gadget.metadata.deletion_timestamp.is_some() {
            if self.has_bugs {
                self.set_finalizers(name, &[]).await?;
                return self.delete(&receipt).await;
            }
            self.delete(&receipt).await?;
            return self.set_finalizers(name, &[]).await;
        } else if gadget.data["status"]["child"].is_string() {
            return Ok(());
        }
        self.set_finalizers(name, &["example.com/receipt"]).await?;
        self.create(json!({"name": receipt})).await?;
        let mut child = json!({"ownerReferences": [gadget.controller_owner_ref(&self.resource)]});
        child[if self.has_bugs { "generateName" } else { "name" }] = format!("{name}-child").into();
        let status = Patch::Merge(json!({"status": {"child": self.create(child).await?}}));
        self.gadgets.patch_status(name, &PatchParams::default(), &status).await.map(drop)
    }

    async fn set_finalizers(&self, name: &str, finalizers: &[&str]) -> kube::Result<()> {
        self.gadgets
            .patch(
                name,
                &PatchParams::default(),
                &Patch::Merge(json!({"metadata": {"finalizers": finalizers}})),
            )
            .await
            .map(drop)
    }

    /// Returns its name.
    async fn create(&self, metadata: Value) -> kube::Result<String> {
        let map = ConfigMap {
            metadata: serde_json::from_value(metadata).map_err(kube::Error::SerdeError)?,
            ..ConfigMap::default()
        };
        match self.maps.create(&PostParams::default(), &map).await {
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(map.name_any()),
            created => Ok(created?.name_any()),
        }
    }

    async fn delete(&self, name: &str) -> kube::Result<()> {
        match self.maps.delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted.map(drop),
        }
    }
}
