//! The engine's and the nodes' own view.

use kindtest::Cluster;

/// `docker` or `podman`.
pub fn engine() -> String {
    let answers = |engine: &&str| duct::cmd!(*engine, "ps").stdout_null().stderr_null().run().is_ok();
    std::env::var("KINDTEST_ENGINE")
        .unwrap_or_else(|_| ["docker", "podman"].into_iter().find(answers).unwrap().into())
}

/// Runs the engine and returns what it printed.
pub fn run(arguments: &[&str]) -> String {
    duct::cmd(engine(), arguments).read().unwrap()
}

/// The node containers of a cluster, stopped ones too.
pub fn nodes(cluster: &str) -> Vec<String> {
    let filter = format!("label=io.x-k8s.kind.cluster={cluster}");
    run(&["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"]).lines().map(str::to_owned).collect()
}

fn ctr(node: &str, arguments: &[&str]) -> String {
    run(&[&["exec", node, "ctr", "-n", "k8s.io"], arguments].concat())
}

/// The ids of the containers and pod sandboxes that run on a node and match a containerd filter.
pub fn running(node: &str, filter: &str) -> Vec<String> {
    let tasks = ctr(node, &["tasks", "ls"]);
    let matching = ctr(node, &["containers", "ls", "--quiet", filter]);
    let runs = |id: &&str| tasks.lines().any(|task| task.starts_with(id) && !task.contains("STOPPED"));
    matching.lines().filter(runs).map(str::to_owned).collect()
}

/// What runs for a namespace, on any node.
pub fn containers(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let nodes = nodes(cluster.name());
    assert!(!nodes.is_empty(), "{cluster:?} has no nodes to look at");
    let filter = format!(r#"labels."io.kubernetes.pod.namespace"=={namespace}"#);
    nodes.iter().flat_map(|node| running(node, &filter)).collect()
}

/// Kills the API server. The kubelet starts it again.
pub fn kill_api_server(cluster: &Cluster) {
    let node = format!("{}-control-plane", cluster.name());
    let servers = running(&node, r#"labels."io.kubernetes.container.name"==kube-apiserver"#);
    ctr(&node, &["tasks", "kill", "--signal", "SIGKILL", &servers[0]]);
}
