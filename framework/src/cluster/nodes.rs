//! Acting on nodes, and putting them back.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::handle::Cluster;
use super::sharing::json;
use crate::api::{Collection, found};
use crate::timeline::Fields;
use crate::{Context, Error, ErrorKind, Result};

/// `nodes.json`, which exists only while a test has the cluster to itself.
#[derive(Serialize, Deserialize)]
struct Remembered {
    nodes: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
struct Node {
    name: String,
    labels: Value,
    taints: Value,
    unschedulable: Value,
}

const RESTORING: Duration = Duration::from_secs(30);

impl Cluster {
    pub(super) async fn remember_nodes(&self, context: &Context) -> Result {
        let nodes =
            self.api(&context.with_timeout(RESTORING))?.list(&Collection::of("Node", "").all()).await?;
        let remember = |node: &Value| Node {
            name: node["metadata"]["name"].text().to_owned(),
            labels: node["metadata"]["labels"].clone(),
            taints: node["spec"]["taints"].clone(),
            unschedulable: node["spec"]["unschedulable"].clone(),
        };
        json::write(
            &self.folder().file("nodes.json"),
            &Remembered { nodes: nodes.iter().map(remember).collect() },
        )
    }

    /// Puts back the labels, taints and cordons that were remembered, if any were.
    pub(crate) async fn restore_nodes(&self, context: &Context) -> Result {
        let path = self.folder().file("nodes.json");
        let Some(Remembered { nodes }) = json::read(&path)? else { return Ok(()) };
        let (api, collection) = (self.api(&context.with_timeout(RESTORING))?, Collection::of("Node", ""));
        for node in nodes {
            let current = api.get(&collection, &node.name).await?.unwrap_or_default();
            let mut labels: Map<_, _> =
                current["metadata"]["labels"].pairs().into_keys().map(|key| (key, Value::Null)).collect();
            labels.extend(node.labels.as_object().cloned().unwrap_or_default());
            let spec = json!({"taints": node.taints, "unschedulable": node.unschedulable});
            found(
                api.patch(
                    &collection,
                    &node.name,
                    "",
                    &json!({"metadata": {"labels": labels}, "spec": spec}),
                )
                .await,
            )?;
        }
        let _ = std::fs::remove_file(path);
        Ok(())
    }

    /// Sends SIGKILL to every process of a container, without the kubelet's knowledge.
    pub(crate) async fn kill_container(&self, context: &Context, node: &str, runtime_id: &str) -> Result {
        if !node.starts_with(self.name()) {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("cannot kill a container on {node}, which kindtest did not make"),
            ));
        }
        self.kind_cluster("kill a container")?.kill_container(context, node, runtime_id).await
    }
}
