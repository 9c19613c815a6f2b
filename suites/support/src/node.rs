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

/// What can stall in a node.
#[derive(Clone, Copy, Debug)]
pub enum Daemon {
    /// It writes the status of pods.
    Kubelet,
    /// It tells the kubelet of exits.
    Containerd,
    /// Only a control plane has one.
    ApiServer,
}

/// Keeps a daemon stopped until this is dropped.
pub struct Stall {
    node: String,
    pid: String,
}

impl Stall {
    /// The node must be one of a cluster that the caller has to itself, or means to disturb.
    pub fn begin(node: &str, daemon: Daemon) -> Self {
        let of_unit = |unit| run(&["exec", node, "systemctl", "show", "--property=MainPID", "--value", unit]);
        let pid = match daemon {
            Daemon::Kubelet => of_unit("kubelet"),
            Daemon::Containerd => of_unit("containerd"),
            Daemon::ApiServer => {
                pids(node, r#"labels."io.kubernetes.container.name"==kube-apiserver"#).remove(0)
            }
        };
        signal(node, "STOP", &pid);
        Self { node: node.to_owned(), pid }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        signal(&self.node, "CONT", &self.pid);
    }
}

/// The main processes of what `running` finds, as the node numbers them.
pub fn pids(node: &str, filter: &str) -> Vec<String> {
    let ids = running(node, filter);
    let tasks = ctr(node, &["tasks", "ls"]);
    let matching = tasks.lines().filter(|task| ids.iter().any(|id| task.starts_with(id)));
    matching.map(|task| task.split_whitespace().nth(1).unwrap().to_owned()).collect()
}

/// Sends a signal to a process in a node.
pub fn signal(node: &str, signal: &str, pid: &str) {
    assert!(pid.parse::<u32>().unwrap() > 1);
    run(&["exec", node, "sh", "-c", &format!("kill -{signal} {pid}")]);
}
