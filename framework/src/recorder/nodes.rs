//! Reads the nodes when the scheduler does not say whether a pod could ever fit one.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Shared;
use crate::api::Collection;
use crate::timeline::{Fields, Kind, Object, POD};
use crate::verdict::stuck::waits_for_room;

impl Shared {
    /// Once for each of the scheduler's messages, which change with the nodes. Without the right to list
    /// them, the pod is taken to wait for room.
    pub(super) fn look_at_nodes(self: &Arc<Self>, kind: &Kind, object: &Value) {
        let Some(scheduled) = object.condition("PodScheduled").filter(|_| *kind == POD) else { return };
        let message = scheduled["message"].text().to_owned();
        if !message.contains("Insufficient ")
            || !waits_for_room(&message)
            || self.timeline().nodes.contains_key(&message)
        {
            return;
        }
        self.timeline().nodes.insert(message.clone(), Vec::new());
        let recorder = self.clone();
        self.spawn(async move {
            let nodes = recorder.api.list(&Collection::of("Node", "").all()).await.unwrap_or_default();
            let brief = |node: &Value| {
                let (labels, taints) = (&node["metadata"]["labels"], &node["spec"]["taints"]);
                json!({"labels": labels, "taints": taints, "allocatable": node["status"]["allocatable"]})
            };
            recorder.edit(|timeline| timeline.nodes.insert(message, nodes.iter().map(brief).collect()));
        });
    }
}
