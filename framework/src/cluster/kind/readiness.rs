//! Whether a cluster works, as opposed to whether kind has exited.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};

use crate::api::{Api, Call, Collection, Removal};
use crate::base::names::SIMULATED;
use crate::timeline::{Fields, Object};
use crate::{Result, manifest};

const PROBE: &str = "kindtest-probe";

/// One try, without retries: do the API server and every kubelet answer?
pub(crate) async fn answers(api: &Api) -> bool {
    let nodes = Collection::of("Node", "");
    let check = async {
        let real = format!("/api/v1/nodes?labelSelector=!{SIMULATED}");
        let listing = api.once(&Call::get("list nodes".to_owned(), real).metadata_only()).await.ok()?;
        let listing: Value = serde_json::from_slice(&listing).ok()?;
        // A test may have applied a Node of its own, which has no kubelet.
        let nodes_of_kind: Vec<_> =
            listing["items"].items().iter().filter(|node| node.name().starts_with("kindtest-")).collect();
        // A single node needs no check of its own, since the API server that has just answered runs on it.
        for node in nodes_of_kind.iter().filter(|_| nodes_of_kind.len() > 1) {
            api.once(&nodes.proxy(node.name(), "healthz")).await.ok()?;
        }
        Some(())
    };
    matches!(api.context.with_timeout(Duration::from_secs(3)).bound("", check).await, Ok(Some(())))
}

/// Creates the pod for `await_probe`, unless it exists.
///
/// No image can be assumed but the control plane's own, so the pod runs the node's kubectl in the
/// API server's image, as a proxy that resolves the name anew for each request.
pub(super) async fn create_probe(api: &Api, tolerations: &Value) -> Result {
    let settings =
        api.get(&Collection::of("ConfigMap", "kube-system"), "kubeadm-config").await?.unwrap_or_default();
    let settings = manifest::plain_yaml("kubeadm-config", settings["data"]["ClusterConfiguration"].text())?;
    let version = settings["kubernetesVersion"].text().replace('+', "_");
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": PROBE},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "tolerations": tolerations,
            "dnsConfig": {"options": [{"name": "timeout", "value": "1"}, {"name": "attempts", "value": "1"}]},
            "volumes": [{"name": "kubectl", "hostPath": {"path": "/usr/bin/kubectl", "type": "File"}}],
            "containers": [{
                "name": "probe",
                "image": format!("{}/kube-apiserver:{version}", settings["imageRepository"].text()),
                "command": ["/kubectl", "proxy", "--address=0.0.0.0", "--accept-hosts=.*", "--accept-paths=^/version$"],
                "env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "kubernetes.default.svc"}],
                "volumeMounts": [{"name": "kubectl", "mountPath": "/kubectl", "readOnly": true}],
            }],
        },
    });
    api.poll(&Collection::of("ServiceAccount", "kube-system"), "default", "to exist", |it| it.is_some())
        .await?;
    match api.create(&Collection::of("Pod", "kube-system"), &pod).await {
        Err(error) if !error.already_exists() => Err(error),
        _ => Ok(()),
    }
}

/// Returns once the probe has started and reached the API server by its Service's name.
pub(super) async fn await_probe(api: &Api) -> Result {
    let pods = Collection::of("Pod", "kube-system");

    let call = pods.proxy(&format!("{PROBE}:8001"), "version");
    // A query sent before DNS is routed hangs, so each try starts without waiting for the last.
    let resolves = async {
        let (mut tries, mut ticks) =
            (FuturesUnordered::new(), tokio::time::interval(Duration::from_millis(200)));
        loop {
            tokio::select! {
                _ = ticks.tick() => tries.push(tokio::time::timeout(Duration::from_secs(2), api.once(&call))),
                Some(answer) = tries.next() => if matches!(answer, Ok(Ok(_))) { break },
            }
        }
    };
    api.context.bound("a pod to start and resolve a Service name", resolves).await?;
    api.delete(&pods, PROBE, None, Removal::Quick).await?;

    let nodes = Collection::of("Node", "").all();
    let takes_pods = |node: &Value| {
        let is_unready = |taint: &Value| taint["key"] == "node.kubernetes.io/not-ready";
        node.true_condition("Ready").is_some() && !node["spec"]["taints"].items().iter().any(is_unready)
    };
    let all_ready = async || Ok(api.list(&nodes).await?.iter().all(takes_pods).then_some(()));
    api.context.poll("every node to be ready", Duration::from_millis(100), || all_ready()).await
}
