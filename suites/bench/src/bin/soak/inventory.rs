//! All that a cluster has, to compare before and after.

use std::collections::BTreeSet;

use kindtest::Cluster;

/// Such as `configmap kube-system/coredns`. Events expire by themselves.
pub fn objects(cluster: &Cluster) -> BTreeSet<String> {
    let kubectl = |words: &[&str]| {
        let command = duct::cmd("kubectl", words).env("KUBECONFIG", cluster.kubeconfig().unwrap());
        command.stderr_null().read().unwrap_or_else(|error| format!("kubectl has failed: {error}"))
    };
    let kinds = kubectl(&["api-resources", "--verbs=list,delete", "--output=name"]);
    let kinds: Vec<_> = kinds.lines().filter(|kind| !kind.starts_with("events")).collect();
    let line =
        r#"--output=jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name}{"\n"}{end}"#;
    kubectl(&["get", &kinds.join(","), "--all-namespaces", line]).lines().map(str::to_owned).collect()
}
