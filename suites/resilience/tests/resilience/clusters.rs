//! Creating, replacing and deleting clusters. Each test has a state folder, and so a cluster, of its own.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kindtest::prelude::*;
use support::child::{Child, Signal, told};
use support::{assert_says, node};

use crate::{passes, victim};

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

/// The command with a locked file open, which its children inherit, as under `make` or a shell.
fn under_lock(lock: &Path, command: &Command) -> Command {
    let mut locked = support::child::program("flock");
    locked.arg(lock).arg(command.get_program()).args(command.get_args());
    locked.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    locked
}

async fn name_being_created(child: &mut Child) -> String {
    let name = child.says("creating cluster ").await.split(' ').next().unwrap().to_owned();
    child.says("Starting control-plane").await;
    name
}

async fn until_deleted(cluster: &str, limit: Duration) -> kindtest::Result {
    let is_gone = || std::future::ready(Ok(node::nodes(cluster).is_empty().then_some(())));
    Context::new().with_timeout(limit).poll_until("its deletion", Duration::from_millis(250), is_gone).await
}

#[tokio::test]
async fn seven_processes_pass_when_the_eighth_is_killed_while_creating() {
    let fresh = Fresh::new();
    let mut creator = Child::start(&mut fresh.victim("passes"));
    let name = name_being_created(&mut creator).await;
    let mut others = [(); 7].map(|()| Child::start(&mut fresh.victim("passes")));
    for other in &mut others {
        other.says("waiting for another process").await;
    }
    creator.signal(Signal::KILL);
    let mut outputs = String::new();
    for other in others {
        let (status, output) = other.finish().await;
        assert!(status.success() && told(&output, "cluster") == name, "{output}");
        outputs += &output;
    }
    assert_eq!(
        [outputs.matches("creating cluster").count(), outputs.matches("only half made").count()],
        [1, 1]
    );
    assert_eq!(node::nodes(&name).len(), 1);
}

#[tokio::test]
async fn a_dead_or_forgotten_cluster_is_replaced_and_a_live_one_reused() {
    let fresh = Fresh::new();
    let run = async || passes(&mut fresh.victim("only_asks_for_a_namespace")).await;
    let name = told(&run().await, "cluster");
    assert!(!passes(fresh.victim("only_asks_for_a_namespace").env("PATH", "")).await.contains("kindtest:"));
    node::run(&["kill", &node::nodes(&name)[0]]);
    assert_says(&run().await, &["replacing cluster", "a node has stopped"]);
    for file in ["state.json", "kubeconfig"] {
        File::options().write(true).open(fresh.file(&name, file)).unwrap().set_len(40).unwrap();
    }
    assert_says(&run().await, &["replacing cluster", "missing or damaged"]);
    fs::remove_dir_all(fresh.home()).unwrap();
    assert_says(&run().await, &["replacing cluster", "missing or damaged"]);
    assert_eq!(node::nodes(&name).len(), 1);
}

#[tokio::test]
async fn a_signal_during_creation_leaves_no_node() {
    let fresh = Fresh::new();
    let mut child = Child::start(&mut fresh.victim("passes"));
    let name = name_being_created(&mut child).await;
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

#[tokio::test]
async fn two_tasks_get_one_cluster_whose_own_config_wins_over_the_tuning() {
    let fresh = Fresh::new();
    let config = support::fixture_path("kind-config.yaml");
    let output = passes(fresh.victim("starts_from_a_config").env("CONFIG", config)).await;
    assert_eq!(output.matches("creating cluster").count(), 1);
    let node = &node::nodes(&told(&output, "cluster"))[0];
    let flags =
        |part: &str| node::run(&["exec", node, "cat", &format!("/etc/kubernetes/manifests/{part}.yaml")]);
    assert_says(&flags("kube-scheduler"), &["--kube-api-qps=77", "--leader-elect=false"]);
    assert_says(
        &flags("kube-controller-manager"),
        &["--kube-api-qps=500", "--enable-hostpath-provisioner=true"],
    );
    assert_says(&flags("etcd"), &["--unsafe-no-fsync=true"]);
    let kubelet = node::run(&["exec", node, "cat", "/var/lib/kubelet/config.yaml"]);
    assert_says(&kubelet, &["kubeAPIQPS: 500"]);
}

#[tokio::test]
async fn an_untuned_cluster_leaves_the_users_settings_alone_and_is_deleted_when_idle() {
    let fresh = Fresh::new();
    // Whoever opened these pipes would hang, and whoever replaced them would show.
    let production = [fresh.folder.path().join(".kube/config"), fresh.folder.path().join("production")];
    fs::create_dir(fresh.folder.path().join(".kube")).unwrap();
    duct::cmd("mkfifo", &production).run().unwrap();
    let run = |name: &str| {
        let mut command = fresh.victim(name);
        command
            .env("HOME", fresh.folder.path())
            .env("KUBECONFIG", &production[1])
            .env("HTTPS_PROXY", "http://127.0.0.1:1");
        command.env("KINDTEST_IDLE", "1s").env("KINDTEST_TUNING", "off");
        command
    };
    let mut test = Child::start(run("blocks").env("KINDTEST_IDLE", "off"));
    let name = test.says("cluster=").await;
    test.says("namespace=").await;
    assert!(production.iter().all(|pipe| !pipe.metadata().unwrap().is_file()));
    let mode = |file: &str| fresh.file(&name, file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("kubeconfig"), mode("")], [0o600, 0o700]);
    let in_node = |script: &str| node::run(&["exec", &node::nodes(&name)[0], "sh", "-c", script]);
    let settings = in_node("cat /etc/kubernetes/manifests/* /var/lib/kubelet/config.yaml");
    assert!(
        !["qps", "QPS", "fsync", "leader-elect=false"].iter().any(|it| settings.contains(it)),
        "{settings}"
    );
    let dns = "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get deploy coredns -o yaml";
    assert_says(&in_node(dns), &["replicas: 2"]);

    // This run starts the watchdog. With pipes for its output, it returns only if that holds neither.
    let lock = fresh.folder.path().join("lock");
    assert!(under_lock(&lock, &run("only_asks_for_a_namespace")).output().unwrap().status.success());
    let is_free = || std::future::ready(Ok(File::open(&lock).unwrap().try_lock().ok()));
    let context = Context::new().with_timeout(Duration::from_mins(1));
    context.poll_until("the inherited lock", Duration::from_millis(10), is_free).await.unwrap();

    assert!(until_deleted(&name, Duration::from_secs(3)).await.is_err(), "deleted under a running test");
    let kept = run("only_asks_for_a_namespace").env("KINDTEST_KEEP", "always").output().unwrap();
    drop(test);
    assert!(until_deleted(&name, Duration::from_secs(3)).await.is_err(), "deleted with a kept namespace");
    let hold = fresh.file(&name, "kept").join(told(&String::from_utf8_lossy(&kept.stdout), "namespace"));
    File::open(hold).unwrap().set_modified(std::time::SystemTime::now() - Duration::from_hours(25)).unwrap();
    until_deleted(&name, Duration::from_mins(1)).await.unwrap();
}
