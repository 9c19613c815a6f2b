//! Settings that make a throwaway cluster quicker, and change nothing else that a test can see.

use serde_json::{Map, Value, json};

use crate::Result;
use crate::api::{Api, Collection};
use crate::timeline::Fields;

type Arguments = Vec<(&'static str, &'static str)>;

/// Puts the patches before the user's own, so that theirs win.
pub(super) fn add_to(config: &mut Value) {
    let mut client: Arguments = vec![("kube-api-qps", "500"), ("kube-api-burst", "1000")];
    if config["nodes"].items().iter().filter(|node| node["role"] != "worker").count() == 1 {
        client.push(("leader-elect", "false"));
    }
    let etcd: Arguments = vec![("unsafe-no-fsync", "true")];

    let map = |arguments: &Arguments| json!({"extraArgs": arguments.iter().map(|(name, value)| ((*name).to_owned(), json!(value))).collect::<Map<_, _>>()});
    let list = |arguments: &Arguments| json!({"extraArgs": arguments.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>()});
    // kind sets these too, and merges the lists. They stay because a cluster's name is a digest of its config.
    let mut scheduler = client.clone();
    if config["networking"]["ipFamily"] == "ipv6" {
        scheduler.push(("bind-address", "::"));
    }
    let mut manager = scheduler.clone();
    manager.push(("enable-hostpath-provisioner", "true"));

    // kind skips the patch whose apiVersion it does not use.
    let patches = [
        json!({
            "apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration",
            "controllerManager": map(&client), "scheduler": map(&client), "etcd": {"local": map(&etcd)},
        }),
        json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
            "controllerManager": list(&manager), "scheduler": list(&scheduler), "etcd": {"local": list(&etcd)},
        }),
        json!({"kind": "KubeletConfiguration", "kubeAPIQPS": 500, "kubeAPIBurst": 1000}),
    ];
    let own = config["kubeadmConfigPatches"].items().iter().cloned();
    config["kubeadmConfigPatches"] =
        patches.iter().map(|patch| patch.to_string().into()).chain(own).collect();
}

/// kubeadm spends a second on its RSA keys.
pub(super) fn quick_keys() -> Value {
    let gates = json!({"PublicKeysECDSA": true});
    json!({"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration", "featureGates": gates})
        .to_string()
        .into()
}

/// One CoreDNS, probed every second, on a node that no test drains.
pub(super) async fn trim_dns(api: &Api) -> Result {
    let patch = json!({"spec": {
        "replicas": 1,
        "template": {"spec": {
            "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
            "containers": [{"name": "coredns", "readinessProbe": {"periodSeconds": 1, "failureThreshold": 30}}],
        }},
    }});
    let deployments = Collection::of("Deployment", "kube-system");
    let patched = api.send_patch(&deployments, "coredns", "", &kube::api::Patch::Strategic(&patch)).await;
    crate::api::found(patched).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patches(mut config: Value) -> Vec<String> {
        add_to(&mut config);
        config["kubeadmConfigPatches"].items().iter().map(|patch| patch.text().to_owned()).collect()
    }

    #[test]
    fn the_users_patches_come_last() {
        let patches = patches(json!({"nodes": [{}], "kubeadmConfigPatches": ["kind: Theirs"]}));
        assert_eq!((patches.len(), patches[3].as_str()), (4, "kind: Theirs"));
    }

    #[test]
    fn several_control_planes_keep_their_election() {
        assert!(patches(json!({"nodes": [{}]})).concat().contains("leader-elect"));
        assert!(
            !patches(json!({"nodes": [{}, {"role": "control-plane"}]})).concat().contains("leader-elect")
        );
    }
}
