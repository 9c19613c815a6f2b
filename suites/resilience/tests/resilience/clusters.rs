//! Creating, replacing and deleting clusters with the real kind. Each test has a state folder, and so a
//! cluster, of its own. Creating one takes half a minute, so only one creation runs to its end.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use support::child::{Child, Signal};
use support::{assert_says, node};

use crate::{passes, until, victim};

struct Fresh {
    folder: tempfile::TempDir,
    _turn: File,
}

impl Fresh {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), _turn: support::alone() }
    }

    fn home(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    fn victim(&self, name: &str) -> Command {
        let mut command = victim(name);
        command.env("KINDTEST_HOME", self.home());
        command
    }

    fn file(&self, cluster: &str, name: &str) -> PathBuf {
        self.home().join("clusters").join(cluster).join(name)
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        let _ = self.victim("deletes_its_clusters").output();
    }
}

async fn name_being_created(child: &mut Child) -> String {
    let name = child.says("creating cluster ").await.split(' ').next().unwrap().to_owned();
    child.says("Starting control-plane").await;
    name
}

#[tokio::test]
async fn a_cluster_from_a_killed_creation_to_its_deletion_when_idle() {
    let fresh = Fresh::new();
    // Whoever opened these pipes would hang, and whoever replaced them would show.
    let production = [fresh.folder.path().join(".kube/config"), fresh.folder.path().join("production")];
    fs::create_dir(fresh.folder.path().join(".kube")).unwrap();
    duct::cmd("mkfifo", &production).run().unwrap();
    let run = |name: &str| {
        let mut command = fresh.victim(name);
        command.env("HOME", fresh.folder.path()).env("KUBECONFIG", &production[1]);
        // kind hands the proxy on to the node. That cannot pull then, and needs busybox from the engine.
        command.envs([
            ("HTTPS_PROXY", "http://127.0.0.1:1"),
            ("KINDTEST_TUNING", "off"),
            ("KINDTEST_IDLE", "off"),
        ]);
        command
    };
    let kill_while_creating = async |command: &mut Command| {
        let mut creator = Child::start(command);
        let name = name_being_created(&mut creator).await;
        creator.signal(Signal::KILL);
        // Its kind would otherwise go on to the end.
        node::run(&["kill", &node::nodes(&name)[0]]);
        (name, creator.finish().await.1)
    };

    let (name, _) = kill_while_creating(&mut run("passes")).await;
    assert_says(&passes(&mut run("passes")).await, &["replacing cluster", "only half made"]);
    let [node] = node::nodes(&name).try_into().unwrap();
    let mode = |file: &str| fresh.file(&name, file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("kubeconfig"), mode("")], [0o600, 0o700]);
    assert_untuned(&node);
    // A warm start runs no program and says nothing.
    assert!(!passes(run("asks_for_a_namespace").env("PATH", "")).await.contains("kindtest:"));

    node::run(&["kill", &node]);
    let (_, output) = kill_while_creating(run("passes").env("KINDTEST_IDLE", "100ms")).await;
    assert_says(&output, &["replacing cluster", "a node has stopped"]);
    until("the watchdog to delete it", || !fresh.file(&name, "").exists()).await;
    assert_eq!(node::nodes(&name), [""; 0]);
    assert!(production.iter().all(|pipe| !pipe.metadata().unwrap().is_file()));
}

fn assert_untuned(node: &str) {
    let in_node = |script: &str| node::run(&["exec", node, "sh", "-c", script]);
    let settings = in_node("cat /etc/kubernetes/manifests/* /var/lib/kubelet/config.yaml");
    assert!(
        !["qps", "QPS", "fsync", "leader-elect=false"].iter().any(|it| settings.contains(it)),
        "{settings}"
    );
    let dns = "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get deploy coredns -o yaml";
    assert_says(&in_node(dns), &["replicas: 2"]);
}

#[tokio::test]
async fn a_users_config_wins_over_the_tuning_and_an_interrupted_creation_leaves_no_node() {
    let fresh = Fresh::new();
    let config = support::fixture_path("kind-config.yaml");
    let mut child = Child::start(fresh.victim("starts_from_a_config").env("CONFIG", config));
    let name = name_being_created(&mut child).await;
    // kubeadm writes these files long before the cluster is ready.
    let [node] = node::nodes(&name).try_into().unwrap();
    let read = |path: &str| {
        let once_written = r#"for _ in $(seq 600); do [ -s "$1" ] && break; sleep 0.2; done; cat "$1""#;
        node::run(&["exec", &node, "sh", "-c", once_written, "sh", path])
    };
    let flags = |part: &str| read(&format!("/etc/kubernetes/manifests/{part}.yaml"));
    assert_says(&flags("kube-scheduler"), &["--kube-api-qps=77", "--leader-elect=false"]);
    assert_says(
        &flags("kube-controller-manager"),
        &["--kube-api-qps=500", "--enable-hostpath-provisioner=true"],
    );
    assert_says(&flags("etcd"), &["--unsafe-no-fsync=true"]);
    assert_says(&read("/var/lib/kubelet/config.yaml"), &["kubeAPIQPS: 500", "failCgroupV1: false"]);

    child.signal(Signal::INT);
    assert_eq!(child.finish().await.0.signal(), Some(2));
    assert_eq!(node::nodes(&name), [""; 0]);
}

#[tokio::test]
async fn a_failed_create_reports_the_command_its_output_and_the_node_logs() {
    let fresh = Fresh::new();
    let config = fresh.folder.path().join("kind.yaml");
    let patch = r#"{"kind": "ClusterConfiguration", "networking": {"dnsDomain": "not a domain"}}"#;
    fs::write(
        &config,
        format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nkubeadmConfigPatches: ['{patch}']"),
    )
    .unwrap();
    let (status, output) = Child::run(fresh.victim("starts_from_a_config").env("CONFIG", config)).await;
    assert!(!status.success());
    assert_says(&output, &["could not create cluster", "kind create cluster --retain", "not a domain"]);
    let logs = PathBuf::from(output.split_once("node logs: ").unwrap().1.lines().next().unwrap());
    assert!(logs.read_dir().unwrap().count() > 0);
    assert_eq!(node::nodes(logs.file_name().unwrap().to_str().unwrap()), [""; 0]);
}
