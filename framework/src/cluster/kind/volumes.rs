//! Makes the controller manager's host-path provisioner behave as kind's own does.
//!
//! It only names a folder. The runtime would make that root's alone, a `subPath` would not find it at all, and nothing
//! would remove it.

use kube::api::Patch;
use serde_json::json;

use super::cluster::KindCluster;
use crate::Result;
use crate::api::Api;
use crate::timeline::Kind;

pub(super) const HOST_PATH: &str = "kubernetes.io/host-path";
const RBAC: &str = "rbac.authorization.k8s.io";
const NAME: &str = "kindtest:volumes";

/// If a class has that provisioner, has each node look after the folders.
pub(super) async fn tend(api: &Api, cluster: &KindCluster) -> Result {
    let classes = api.locate(&Kind::known("storage.k8s.io/v1", "StorageClass"), "").await?;
    if !api.list(&classes.all()).await?.iter().any(|class| class["provisioner"] == HOST_PATH) {
        return Ok(());
    }
    let rules = json!([{"apiGroups": [""], "resources": ["persistentvolumes"], "verbs": ["list", "watch"]}]);
    let role = json!({"kind": "ClusterRole", "rules": rules});
    let binding = json!({
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"}],
    });
    for mut object in [role, binding] {
        object["apiVersion"] = format!("{RBAC}/v1").into();
        object["metadata"] = json!({"name": NAME});
        api.send_patch(&api.locate(&Kind::of(&object), "").await?, NAME, "", &Patch::Apply(&object)).await?;
    }
    for node in cluster.kubernetes_nodes(&api.context).await? {
        let script = ["exec", "--detach", &node, "sh", "-c", include_str!("volumes.sh")];
        cluster.engine.command().args(script).run(&api.context).await?;
    }
    Ok(())
}
