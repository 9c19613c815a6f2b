//! What an exclusive test does to nodes, and what is undone afterwards.

use k8s_openapi::api::core::v1::Node;
use kindtest::prelude::*;
use kube::api::{Patch, PatchParams};
use support::child::Child;
use support::node;

use crate::Machine;

#[tokio::test]
async fn in_a_named_cluster_only_the_tests_own_cordon_is_undone() -> kindtest::Result {
    // This namespace keeps other tests off the cluster, and has the node put back whatever happens.
    let ns = support::three_nodes();
    let machine = Machine { home: tempfile::tempdir()?, cluster: ns.cluster().clone() };
    let (nodes, name) =
        (kube::Api::<Node>::all(ns.cluster().client()?), format!("{}-worker", ns.cluster().name()));
    let release = machine.home.path().join("release");
    // It closes two namespaces at once.
    let mut test = Child::start(machine.victim("drains_a_node").env("NODE", &name).env("RELEASE", &release));
    test.says("drained=").await;
    let theirs = Patch::Merge(json!({"metadata": {"labels": {"theirs": "1"}}}));
    assert_eq!(
        json!(nodes.patch(&name, &PatchParams::default(), &theirs).await?)["spec"]["unschedulable"],
        true
    );
    std::fs::write(release, "")?;
    let (status, output) = test.finish().await;
    assert!(status.success(), "{output}");
    let node = json!(nodes.get(&name).await?);
    assert_eq!(
        [&node["spec"]["unschedulable"], &node["metadata"]["labels"]["theirs"]],
        [&json!(null), &json!("1")]
    );
    Ok(())
}

/// Unpauses the node, however the test ends.
struct Paused(String);

impl Drop for Paused {
    fn drop(&mut self) {
        node::run(&["unpause", &self.0]);
    }
}

#[tokio::test]
async fn a_test_that_has_paused_a_worker_keeps_its_cluster() -> kindtest::Result {
    let ns = support::three_nodes();
    let worker = format!("{}-worker2", ns.cluster().name());
    node::run(&["pause", &worker]);
    let paused = Paused(worker);
    let builder = Cluster::builder().workers(2);
    // A thread with a name counts as another test.
    let other = TestNamespace::builder().cluster(builder.clone());
    let other =
        std::thread::Builder::new().name("other".to_owned()).spawn(|| other.create_blocking().map(drop))?;

    let again = TestNamespace::builder().cluster(builder.clone()).create();
    tokio::try_join!(builder.start(), again)?;
    assert_eq!(node::run(&["inspect", "--format", "{{.State.Paused}}", &paused.0]), "true");
    assert!(!other.is_finished());
    drop(paused);
    ns.close().await?;
    other.join().unwrap()
}
