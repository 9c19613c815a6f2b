//! How processes agree on creating, replacing and deleting a cluster. That needs no real kind, so these
//! tests run the stand-ins of `fixtures/stand-ins`, whose kubeconfig leads to the shared cluster.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use kindtest::prelude::*;
use support::child::{Child, Signal, told};
use support::{assert_says, fixture_path};

use crate::{Machine, passes, under, until, victim};

struct StandIn(tempfile::TempDir);

impl StandIn {
    async fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        fs::copy(Cluster::shared().await.unwrap().kubeconfig().unwrap(), this.file("kubeconfig")).unwrap();
        this
    }

    fn file(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn state_file(&self, cluster: &str, name: &str) -> PathBuf {
        self.file(&format!("state/clusters/{cluster}/{name}"))
    }

    fn victim(&self, name: &str) -> Command {
        let mut command = victim(name);
        command
            .env(
                "PATH",
                format!("{}:{}", fixture_path("stand-ins").display(), std::env::var("PATH").unwrap()),
            )
            .env("STAND_IN", self.0.path())
            .env("CONFIG", fixture_path("stand-ins/config.yaml"))
            .env("KINDTEST_HOME", self.file("state"))
            .envs([("KINDTEST_ENGINE", "docker"), ("KINDTEST_TUNING", "off")])
            .envs([("KINDTEST_IDLE", "off"), ("KINDTEST_PARALLEL", "8")]);
        command
    }

    fn test(&self) -> Command {
        self.victim("asks_for_a_namespace")
    }

    /// A test that keeps its namespace until the file `release` exists.
    fn long_test(&self) -> Command {
        let mut command = self.test();
        command.env("RELEASE", self.file("release"));
        command
    }
}

#[tokio::test]
async fn seven_processes_pass_when_the_eighth_is_killed_while_creating() {
    let stand_in = StandIn::new().await;
    fs::write(stand_in.file("slow"), "").unwrap();
    let mut creator = Child::start(&mut stand_in.test());
    creator.says("Starting control-plane").await;
    creator.signal(Signal::KILL);
    creator.finish().await;
    // Its kind still runs, and holds the lock.
    let mut others = [(); 7].map(|()| Child::start(&mut stand_in.test()));
    for other in &mut others {
        other.says("waiting for another process").await;
    }
    fs::remove_file(stand_in.file("slow")).unwrap();
    let mut outputs = String::new();
    for other in others {
        let (status, output) = other.finish().await;
        assert!(status.success(), "{output}");
        outputs += &output;
    }
    assert_eq!(["creating cluster", "only half made"].map(|it| outputs.matches(it).count()), [1, 1]);
}

#[tokio::test]
async fn two_tasks_get_one_cluster_which_is_replaced_when_its_state_is_lost() {
    let stand_in = StandIn::new().await;
    let output = passes(&mut stand_in.victim("starts_from_a_config")).await;
    assert_eq!(output.matches("creating cluster").count(), 1);
    for file in ["state.json", "kubeconfig"] {
        let file = stand_in.state_file(&told(&output, "cluster"), file);
        File::options().write(true).open(file).unwrap().set_len(40).unwrap();
        assert_says(&passes(&mut stand_in.test()).await, &["replacing cluster", "missing or damaged"]);
    }
    fs::remove_dir_all(stand_in.file("state")).unwrap();
    assert_says(&passes(&mut stand_in.test()).await, &["replacing cluster", "missing or damaged"]);
}

#[tokio::test]
async fn a_dead_cluster_is_replaced_only_when_its_last_test_has_ended() {
    let stand_in = StandIn::new().await;
    let mut running = Child::start(&mut stand_in.long_test());
    let cluster = running.says("cluster=").await;
    // The node has stopped, and nothing answers where the kubeconfig leads.
    fs::write(stand_in.file("node"), "stopped").unwrap();
    let kubeconfig = stand_in.state_file(&cluster, "kubeconfig");
    let working = fs::read_to_string(&kubeconfig).unwrap();
    let server = working.lines().find(|line| line.contains("server:")).unwrap().trim();
    fs::write(&kubeconfig, working.replace(server, "server: https://127.0.0.1:1")).unwrap();

    let mut starter = Child::start(&mut stand_in.victim("starts_from_a_config"));
    starter.says("waiting for the tests on cluster").await;
    assert_eq!(fs::read_to_string(stand_in.file("node")).unwrap(), "stopped");
    fs::write(stand_in.file("release"), "").unwrap();
    let (status, output) = running.finish().await;
    assert!(status.success(), "{output}");
    let (status, output) = starter.finish().await;
    assert!(status.success() && output.contains("a node has stopped"), "{output}");
}

#[tokio::test]
async fn the_watchdog_holds_nothing_inherited_and_waits_for_tests_and_kept_namespaces() {
    let stand_in = StandIn::new().await;
    let mut running = Child::start(&mut stand_in.long_test());
    let cluster = running.says("cluster=").await;

    // This run starts the watchdog. Its output is two pipes, so it returns only if the watchdog holds neither.
    // flock leaves its file open for children to inherit, as make and shells do with theirs.
    let lock = stand_in.file("lock");
    let mut locked = under(&["flock", lock.to_str().unwrap()], stand_in.test().env("KINDTEST_IDLE", "100ms"));
    assert!(locked.output().unwrap().status.success());
    until("the inherited lock", || File::open(&lock).unwrap().try_lock().is_ok()).await;

    let deleted = || until("the cluster's deletion", || !stand_in.file("node").exists());
    let ten_idle_times = || Context::new().with_deadline(std::time::Instant::now() + Duration::from_secs(1));
    assert!(ten_idle_times().run("", deleted()).await.is_err(), "deleted under a running test");
    let kept = passes(stand_in.test().envs([("KINDTEST_IDLE", "100ms"), ("KINDTEST_KEEP", "always")])).await;
    fs::write(stand_in.file("release"), "").unwrap();
    running.finish().await;
    assert!(ten_idle_times().run("", deleted()).await.is_err(), "deleted with a kept namespace");
    let mark = File::open(stand_in.state_file(&cluster, "kept").join(told(&kept, "namespace"))).unwrap();
    mark.set_modified(SystemTime::now() - Duration::from_hours(25)).unwrap();
    deleted().await;
    passes(
        Machine::new().await.victim("sweeps").env("KINDTEST_HOME", stand_in.file("state")).env("ALL", "1"),
    )
    .await;
}
