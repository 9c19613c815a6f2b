//! What the suites share. Everything here looks at the cluster without kindtest's help, so that it
//! can check kindtest.
#![allow(clippy::missing_panics_doc, clippy::must_use_candidate, reason = "these are parts of tests")]

pub mod child;
pub mod cli;
pub mod image;
pub mod node;
pub mod objects;
pub mod proxy;
pub mod rbac;
pub mod table;
pub mod tunnel;

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use kindtest::{Cluster, Manifest, TestNamespace};
use kube::ResourceExt;

/// A script for a container that runs until it is killed. As a first process, it ignores SIGTERM.
pub const FOREVER: &str = "echo up; exec sleep 600";

/// A time that is enough where nothing has to happen.
pub const BRIEF: std::time::Duration = std::time::Duration::from_secs(1);
/// An image whose pull fails at once.
pub const UNPULLABLE: &str = "127.0.0.1:1/nope:1";

/// The path of a file under `fixtures/`.
pub fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join("fixtures").join(name)
}

/// A manifest under `fixtures/`.
pub fn fixture(name: &str) -> Manifest {
    Manifest::file(fixture_path(name)).unwrap()
}

/// One of `fixtures/cases`.
pub fn case(name: &str) -> Manifest {
    fixture(&format!("cases/{name}.yaml"))
}

/// A Deployment, DaemonSet or ReplicaSet whose pods are labelled `app: NAME`. `container` is merged into theirs.
pub fn server(kind: &str, name: &str, script: &str, container: &serde_json::Value) -> serde_json::Value {
    let mut main =
        serde_json::json!({"name": "main", "image": "busybox:1.37", "command": ["sh", "-c", script]});
    main.as_object_mut().unwrap().extend(container.as_object().cloned().unwrap_or_default());
    let labels = serde_json::json!({"app": name});
    let pod = serde_json::json!({"terminationGracePeriodSeconds": 1, "containers": [main]});
    let spec = serde_json::json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    serde_json::json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The seeds for a generator: `0..usual`, or the range that `SEEDS` gives, such as `0..300`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("SEEDS is a range");
    start.parse().unwrap()..end.parse().unwrap()
}

/// The raw API for a kind in the test's namespace.
pub fn raw<K>(ns: &TestNamespace) -> kube::Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    kube::Api::default_namespaced(ns.client())
}

/// The names of a namespace's pods, straight from the API server.
pub async fn pod_names(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let pods = kube::Api::<Pod>::namespaced(cluster.client().unwrap(), namespace);
    pods.list_metadata(&kube::api::ListParams::default())
        .await
        .unwrap()
        .iter()
        .map(ResourceExt::name_any)
        .collect()
}

/// Asserts that the API server has no pod of the namespace, and that no node runs a container of it.
pub async fn assert_emptied(cluster: &Cluster, namespace: &str) {
    assert_eq!(pod_names(cluster, namespace).await, [""; 0], "pods in {namespace}");
    assert_eq!(node::containers(cluster, namespace), [""; 0], "containers of {namespace}");
}

/// Asserts that a text contains each of some others, and shows it if not.
#[track_caller]
pub fn assert_says(text: &impl std::fmt::Display, needles: &[&str]) {
    let text = text.to_string();
    for needle in needles {
        assert!(text.contains(needle), "{needle:?} is not in:\n{text}");
    }
}

/// The three-node cluster of the tests that disturb nodes or the control plane, all to themselves.
pub fn three_nodes() -> TestNamespace {
    TestNamespace::builder().cluster(Cluster::builder().workers(2)).exclusive().create_blocking().unwrap()
}

/// Keeps apart the tests that use up two cores, and those that depend on a deadline of a few seconds.
/// `.config/nextest.toml` lists them too, so that they do not take up its threads while they wait.
pub fn alone() -> std::fs::File {
    let turn = std::fs::File::create(std::env::current_exe().unwrap().with_file_name("alone.lock")).unwrap();
    turn.lock().unwrap();
    turn
}
