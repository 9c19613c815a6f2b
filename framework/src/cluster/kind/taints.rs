//! Clusters in which kind leaves no node that takes an ordinary pod.

use serde_json::{Value, json};

use super::cluster::KindCluster;
use crate::timeline::Fields;
use crate::{Context, Result};

/// As `taints` of a node's registration, or as the kubelet's `register-with-taints`.
fn sets_taints(config: &Value) -> bool {
    let text = config.to_string();
    text.contains("taints") || text.contains("registerWithTaints")
}

fn has_only_control_planes(config: &Value) -> bool {
    let nodes = config["nodes"].items();
    nodes.len() > 1 && nodes.iter().all(|node| node["role"] != "worker")
}

/// What a pod needs in order to be sure of a node.
pub(super) fn tolerations(config: &Value) -> Value {
    let may_all_be_tainted = sets_taints(config) || has_only_control_planes(config);
    if may_all_be_tainted { json!([{"operator": "Exists"}]) } else { json!([]) }
}

/// Without workers, pods run on the control planes. kind sees to that only where there is one.
pub(super) async fn open_control_planes(context: &Context, cluster: &KindCluster, config: &Value) -> Result {
    if !has_only_control_planes(config) || sets_taints(config) {
        return Ok(());
    }
    let kubectl = ["exec", &cluster.first_node(), "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf"];
    let untaint = ["taint", "nodes", "--all", "node-role.kubernetes.io/control-plane-"];
    let output = cluster.engine.command().args(kubectl).args(untaint).output(context).await?;
    // A kind that has removed the taint itself leaves nothing to do.
    if output.stderr.contains("\" not found") { Ok(()) } else { output.success().map(drop) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::one_node(json!([{}]), false)]
    #[case::a_worker(json!([{}, {}, {"role": "worker"}]), false)]
    #[case::control_planes(json!([{}, {"role": "control-plane"}]), true)]
    #[case::a_tainted_worker(json!([{}, {"role": "worker", "kubeadmConfigPatches": ["taints: [{key: a}]"]}]), true)]
    fn taints_are_tolerated_only_where_no_node_may_be_free(#[case] nodes: Value, #[case] tolerates: bool) {
        assert_eq!(!tolerations(&json!({"nodes": nodes})).items().is_empty(), tolerates);
    }
}
