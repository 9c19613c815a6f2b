//! Acting on nodes, and putting them back after an exclusive test.
//!
//! In kindtest's own cluster, every change to a node's labels, taints and cordon is the test's, and is
//! undone. In a named cluster others change nodes too, so only what went through `patch_node` is.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::handle::Cluster;
use crate::api::{Api, Collection, found};
use crate::host::lock::{self, Access};
use crate::host::state_file;
use crate::timeline::{Fields, Object};
use crate::{Context, Error, ErrorKind, Result};

const SNAPSHOT: &str = "nodes.json";
const CHANGES: &str = "node-changes.json";
const RESTORING: Duration = Duration::from_secs(30);

/// The nodes of kindtest's own cluster as an exclusive test found them.
#[derive(Serialize, Deserialize)]
struct Snapshot {
    nodes: Vec<Node>,
}

/// What kindtest has done to the nodes of a named cluster during an exclusive test, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Changes {
    changes: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
struct Change {
    before: Node,
    after: Node,
}

/// The parts of a node that are put back.
#[derive(Clone, Serialize, Deserialize)]
struct Node {
    name: String,
    labels: Value,
    taints: Value,
    unschedulable: Value,
}

impl Node {
    fn of(node: &Value) -> Self {
        Self {
            name: node.name().to_owned(),
            labels: node["metadata"]["labels"].clone(),
            taints: node["spec"]["taints"].clone(),
            unschedulable: node["spec"]["unschedulable"].clone(),
        }
    }

    /// What a JSON merge patch makes of it.
    fn patched(mut self, patch: &Value) -> Self {
        for (key, value) in patch["metadata"]["labels"].as_object().into_iter().flatten() {
            self.labels[key] = value.clone();
        }
        for (field, name) in [(&mut self.taints, "taints"), (&mut self.unschedulable, "unschedulable")] {
            *field = patch["spec"].get(name).unwrap_or(field).clone();
        }
        self
    }
}

/// The merge patch that takes back the difference between `before` and `after`, as far as it is still
/// there in `now`. It touches nothing else.
fn undo(before: &Node, after: &Node, now: &Node) -> Option<Value> {
    let keys = before.labels.pairs().into_keys().chain(after.labels.pairs().into_keys());
    let labels: Map<_, _> = keys
        .filter(|key| before.labels[key] != now.labels[key] && now.labels[key] == after.labels[key])
        .map(|key| (key.clone(), before.labels[key].clone()))
        .collect();

    let mut spec = Map::new();
    let [was, became, is] = [before, after, now].map(|node| node.unschedulable == true);
    if was != is && is == became {
        spec.insert("unschedulable".to_owned(), was.into());
    }
    // A node has one taint at most for each key and effect.
    let same = |a: &Value, b: &Value| a["key"] == b["key"] && a["effect"] == b["effect"];
    let has = |node: &Node, taint: &Value| {
        node.taints.items().iter().any(|it| same(it, taint) && it["value"].text() == taint["value"].text())
    };
    let mut taints = now.taints.items().to_vec();
    taints.retain(|taint| has(before, taint) || !has(after, taint));
    for removed in before.taints.items().iter().filter(|taint| !has(after, taint)) {
        if !taints.iter().any(|taint| same(taint, removed)) {
            taints.push(removed.clone());
        }
    }
    if taints != now.taints.items() {
        spec.insert("taints".to_owned(), taints.into());
    }
    (!labels.is_empty() || !spec.is_empty()).then(|| json!({"metadata": {"labels": labels}, "spec": spec}))
}

/// Without `after`, everything that has changed since `before` is undone.
async fn put_back(api: &Api, before: &Node, after: Option<&Node>) -> Result {
    let nodes = Collection::of("Node", "");
    loop {
        let Some(node) = api.get(&nodes, &before.name).await? else { return Ok(()) };
        let now = Node::of(&node);
        let Some(mut patch) = undo(before, after.unwrap_or(&now), &now) else { return Ok(()) };
        // The taints are replaced as a whole, so the server must refuse if the node has changed since.
        patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"].clone();
        match found(api.patch(&nodes, &before.name, "", &patch).await) {
            Err(error) if error.code() == Some(409) => {}
            outcome => return outcome.map(drop),
        }
    }
}

impl Cluster {
    pub(crate) async fn gateway(&self, context: &Context) -> Result<(std::net::IpAddr, &'static str)> {
        self.kind_cluster("serve a webhook")?.gateway(context).await
    }

    pub(crate) async fn kill_sandbox(&self, context: &Context, node: &str, pod_uid: &str) -> Result<bool> {
        self.check_is_own(node)?;
        self.kind_cluster("kill a pod")?.kill_sandbox(context, node, pod_uid).await
    }

    /// Deals with what a killed exclusive test left, and notes how a new one finds the nodes.
    pub(super) async fn prepare_nodes(&self, context: &Context, access: Access) -> Result {
        if !self.is_own() {
            // Nobody knows how long ago that test was killed, or who has relied on its changes since.
            let _ = std::fs::remove_file(self.folder().file(CHANGES));
            return match access {
                Access::Exclusive => state_file::write(&self.folder().file(CHANGES), &Changes::default()),
                Access::Shared => Ok(()),
            };
        }
        self.restore_nodes(context).await?;
        if access == Access::Shared {
            return Ok(());
        }
        let nodes =
            self.api(&context.with_timeout(RESTORING))?.list(&Collection::of("Node", "").all()).await?;
        state_file::write(
            &self.folder().file(SNAPSHOT),
            &Snapshot { nodes: nodes.iter().map(Node::of).collect() },
        )
    }

    /// Sends a JSON merge patch, which is undone when the exclusive test ends.
    pub(crate) async fn patch_node(&self, context: &Context, name: &str, patch: &Value) -> Result<Value> {
        let (api, nodes) = (self.api(context)?, Collection::of("Node", ""));
        let (record, lock) = (self.folder().file(CHANGES), self.folder().lock("nodes"));
        let _lock = lock::acquire(context, "another change to a node", &lock, Access::Exclusive).await?;
        // Noted before it is sent, in case the reply is lost.
        if let Some(Changes { mut changes }) = state_file::read(&record)?
            && let Some(node) = api.get(&nodes, name).await?
        {
            changes.push(Change { before: Node::of(&node), after: Node::of(&node).patched(patch) });
            state_file::write(&record, &Changes { changes })?;
        }
        api.patch(&nodes, name, "", patch).await
    }

    /// Puts back the labels, taints and cordons, if an exclusive test has left a record of them.
    pub(super) async fn restore_nodes(&self, context: &Context) -> Result {
        let path = self.folder().file(if self.is_own() { SNAPSHOT } else { CHANGES });
        if !path.exists() {
            return Ok(());
        }
        let api = self.api(&context.with_timeout(RESTORING))?;
        if self.is_own() {
            for before in state_file::read::<Snapshot>(&path)?.map(|it| it.nodes).unwrap_or_default() {
                put_back(&api, &before, None).await?;
            }
        } else {
            for change in state_file::read::<Changes>(&path)?.unwrap_or_default().changes.iter().rev() {
                put_back(&api, &change.before, Some(&change.after)).await?;
            }
        }
        let _ = std::fs::remove_file(path);
        Ok(())
    }

    /// Sends SIGKILL to every process of a container, without the kubelet's knowledge.
    pub(crate) async fn kill_container(&self, context: &Context, node: &str, runtime_id: &str) -> Result {
        self.check_is_own(node)?;
        self.kind_cluster("kill a container")?.kill_container(context, node, runtime_id).await
    }

    /// A node's name is also that of its container, and a pod can name any node.
    fn check_is_own(&self, node: &str) -> Result {
        if node.starts_with(self.name()) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Usage,
            format!("cannot kill a container on {node}, which kindtest did not make"),
        ))
    }

    /// For a container that has been killed, and whose pod is no longer there to tell.
    pub(crate) async fn await_container_end(
        &self,
        context: &Context,
        node: &str,
        runtime_id: &str,
    ) -> Result {
        self.kind_cluster("look at a container")?.await_container_end(context, node, runtime_id).await
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn labels(labels: &Value) -> Value {
        json!({"metadata": {"labels": labels}, "spec": {}})
    }

    fn spec(spec: &Value) -> Value {
        json!({"metadata": {"labels": {}}, "spec": spec})
    }

    fn cordon(is_on: bool) -> Value {
        spec(&json!({"unschedulable": is_on}))
    }

    fn taints(keys: &[&str]) -> Value {
        spec(
            &json!({"taints": keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect::<Value>()}),
        )
    }

    #[rstest]
    #[case::our_cordon(json!({}), cordon(true), labels(&json!({"theirs": "1"})), Some(cordon(false)))]
    #[case::an_earlier_cordon(cordon(true), cordon(true), json!({}), None)]
    #[case::a_later_cordon(json!({}), json!({}), cordon(true), None)]
    #[case::labels(
        labels(&json!({"changed": "1", "removed": "1"})),
        labels(&json!({"changed": "2", "removed": null, "added": "1", "taken": "1"})),
        labels(&json!({"taken": "2", "theirs": "1"})),
        Some(labels(&json!({"changed": "1", "removed": "1", "added": null})))
    )]
    #[case::taints(taints(&["old"]), taints(&["ours"]), taints(&["ours", "theirs"]), Some(taints(&["theirs", "old"])))]
    fn only_our_own_change_is_undone(
        #[case] before: Value,
        #[case] ours: Value,
        #[case] theirs: Value,
        #[case] expected: Option<Value>,
    ) {
        let before = Node::of(&before);
        let after = before.clone().patched(&ours);
        assert_eq!(undo(&before, &after, &after.clone().patched(&theirs)), expected);
    }

    #[test]
    fn a_version_1_snapshot_opens() {
        let node = json!({"name": "a", "labels": {"b": "c"}, "taints": null, "unschedulable": null});
        let snapshot: Snapshot = serde_json::from_value(json!({"version": 1, "nodes": [node]})).unwrap();
        assert_eq!(snapshot.nodes[0].labels["b"], "c");
    }
}
