//! What a cluster needs in order to have simulated nodes.

use kube::api::Patch;
use serde_json::{Value, json};

use super::cluster::KindCluster;
use super::volumes::HOST_PATH;
use crate::api::{Api, Collection, Removal};
use crate::base::names::{REAL, SIMULATED};
use crate::timeline::{Fields, Kind, Object};
use crate::{Context, Result};
use crate::{Error, ErrorKind};

/// In a folder that kubeadm mounts into the API server's container.
const ADMISSION_FILE: &str = "/etc/kubernetes/pki/kindtest-admission.json";

/// The first lets a namespace steer its pods. Without the second, a new node takes pods at once.
const ARGUMENTS: [(&str, &str); 3] = [
    ("enable-admission-plugins", "NodeRestriction,PodNodeSelector,PodTolerationRestriction"),
    ("disable-admission-plugins", "TaintNodesByCondition"),
    ("admission-control-config-file", ADMISSION_FILE),
];

/// Refuses a config with a patch that would replace what simulation needs. Real containers might run otherwise.
pub(super) fn check(config: &Value) -> Result {
    let holders = config["nodes"].items().iter().chain([config]);
    let patches = holders
        .flat_map(|it| [&it["kubeadmConfigPatches"], &it["kubeadmConfigPatchesJSON6902"]])
        .flat_map(Value::items);
    let label = format!("{}={}", REAL.0, REAL.1);
    for patch in patches.map(Value::to_string) {
        for (argument, value) in ARGUMENTS.into_iter().chain([("node-labels", label.as_str())]) {
            let missing: Vec<_> = value.split(',').filter(|item| !patch.contains(item)).collect();
            if patch.contains(argument) && !missing.is_empty() {
                let why = format!(
                    "a patch in the kind config sets {argument}, and would take away what simulated pods need"
                );
                let advice = match argument {
                    "admission-control-config-file" => "leave it out, or test with real pods".to_owned(),
                    _ => format!("add {} to its value", missing.join(",")),
                };
                return Err(Error::new(ErrorKind::Usage, why).advise(advice));
            }
        }
    }
    Ok(())
}

/// Puts the patches before the user's own.
pub(super) fn add_to(config: &mut Value) {
    for node in config["nodes"].as_array_mut().into_iter().flatten() {
        node["labels"][REAL.0] = REAL.1.into();
    }
    let map: Value = ARGUMENTS.into_iter().collect();
    let list: Value = ARGUMENTS.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let patches = [("v1beta3", map), ("v1beta4", list)].map(|(version, arguments)| {
        let version = format!("kubeadm.k8s.io/{version}");
        json!({"apiVersion": version, "kind": "ClusterConfiguration", "apiServer": {"extraArgs": arguments}})
    });
    let own = config["kubeadmConfigPatches"].items().iter().cloned();
    config["kubeadmConfigPatches"] =
        patches.iter().map(|patch| patch.to_string().into()).chain(own).collect();
}

/// Has the API server give the pods of every other namespace a selector for the real nodes, since a taint does not
/// keep off a pod that tolerates everything. Call it once kind has started the nodes; the server waits for the file.
///
/// The file is not mounted, because the engine may run on another machine.
pub(super) async fn configure_admission(context: &Context, cluster: &KindCluster) -> Result {
    let selectors = json!({"podNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": format!("{}={}", REAL.0, REAL.1)}});
    let plugins = json!([{"name": "PodNodeSelector", "configuration": selectors}]);
    let file = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins});
    let write = r#"mkdir -p "${1%/*}" && echo "$2" >"$1""#;
    for node in cluster.kubernetes_nodes(context).await? {
        let command = cluster.engine.command().args(["exec", &node, "sh", "-c", write, "sh", ADMISSION_FILE]);
        command.arg(file.to_string()).run(context).await?;
    }
    Ok(())
}

/// For a cluster that kind has finished with.
pub(super) async fn prepare(api: &Api) -> Result {
    // These tolerate every taint. `OnDelete` keeps the change from restarting their pods.
    let real = json!({"matchExpressions": [{"key": SIMULATED, "operator": "DoesNotExist"}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [real]}});
    let patch = json!({"spec": {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
        "template": {"spec": {"affinity": {"nodeAffinity": affinity}}},
    }});
    let daemons = Collection::of("DaemonSet", "kube-system");
    for daemon in api.list_metadata(&daemons.clone().all()).await? {
        api.send_patch(&daemons, daemon.name(), "", &Patch::Merge(&patch)).await?;
    }

    // kind's own provisioner runs a pod on the claim's node. The controller manager's needs none.
    let classes = api.locate(&Kind::known("storage.k8s.io/v1", "StorageClass"), "").await?;
    api.delete(&classes, "standard", None, Removal::Background).await?;
    let metadata =
        json!({"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": HOST_PATH,
        "volumeBindingMode": "WaitForFirstConsumer"});
    api.create(&classes, &class).await.map(drop)
}
