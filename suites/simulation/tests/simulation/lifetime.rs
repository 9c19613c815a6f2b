//! What a simulated namespace shares with others, and what it leaves behind.

use k8s_openapi::api::core::v1::Node;
use kindtest::prelude::*;
use kube::api::ListParams;
use rstest::rstest;
use support::child::{self, Child, Signal};
use support::{assert_says, pod_names};

use crate::{node_of, servers};

async fn assert_gone(cluster: &Cluster, namespace: &str) -> kindtest::Result {
    let its = ListParams::default().labels(&format!("kindtest/simulated={namespace}"));
    let nodes = kube::Api::<Node>::all(cluster.client()?);
    let check = async || {
        let is_gone =
            nodes.list(&its).await?.items.is_empty() && pod_names(cluster, namespace).await.is_empty();
        Ok(is_gone.then_some(()))
    };
    // Another test's sweep may be the one that is at work.
    let context = Context::new().with_timeout(Duration::from_secs(30));
    context.poll_until("its nodes and pods to go", Duration::from_millis(50), check).await
}

#[rstest]
#[tokio::test]
async fn pods_stay_on_their_own_tests_nodes_and_those_go_with_it(sim: TestNamespace) -> kindtest::Result {
    let other = TestNamespace::builder().simulated().create().await?;
    other.add_nodes(SimulatedNodes::new(3)).await?;
    other.script([], PodScript::new().on_stop(Duration::from_mins(10), 0));
    other.deployments().create(servers("Deployment", 2)).await?.ready().await?;
    let everywhere = PodBuilder::new("tolerant").pod_spec(json!({"tolerations": [{"operator": "Exists"}]}));
    assert_eq!([node_of(&sim.pods().create(everywhere).await?).await?], *sim.simulated_nodes());
    let (name, nodes) = (other.name().to_owned(), other.simulated_nodes());
    let guests = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(sim.client(), "kube-system");
    let on_it = ListParams::default().fields(&format!("spec.nodeName={}", nodes[0]));
    assert_eq!(guests.list(&on_it).await?.items, []);
    other.close().await?;
    assert_eq!(pod_names(sim.cluster(), &name).await, [""; 0]);
    for node in nodes {
        assert!(kube::Api::<Node>::all(sim.client()).get_opt(&node).await?.is_none());
    }
    Ok(())
}

#[rstest]
#[tokio::test]
#[ignore = "is run and killed by the next test"]
async fn victim(sim: TestNamespace) -> kindtest::Result {
    sim.add_nodes(SimulatedNodes::new(2)).await?;
    let job = sim.jobs().create_and_run(JobBuilder::new("endless").indexed(3)).await?;
    child::tell("namespace", sim.name());
    job.completed().await
}

#[tokio::test]
async fn a_killed_tests_nodes_and_pods_are_swept_by_the_next() -> kindtest::Result {
    let mut victim = Child::start(&mut child::test("lifetime::victim"));
    let name = victim.says("namespace=").await;
    victim.signal(Signal::KILL);
    victim.finish().await;
    let next = TestNamespace::builder().simulated().create().await?;
    assert_gone(next.cluster(), &name).await
}

#[rstest]
#[tokio::test]
async fn what_is_installed_for_the_cluster_runs_for_real(sim: TestNamespace) -> kindtest::Result {
    let name = format!("{}-real", &sim.name()[sim.name().len() - 6..]);
    let mut pod = json!(Manifest::from(PodBuilder::new(&name).shell("echo $((6 * 7))")).objects()?[0]);
    pod["metadata"]["namespace"] = "default".into();
    let pod = sim.pods().create(Manifest::from(pod).allow_other_namespaces()).await?;
    pod.succeeded().await?;
    assert_eq!(pod.logs().await?, "42\n");
    Ok(())
}

#[tokio::test]
async fn a_named_cluster_gets_no_simulated_nodes() {
    let named = Cluster::builder().kube_context("production");
    let error = TestNamespace::builder().cluster(named).simulated().create().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert_says(&error, &["a cluster that kindtest makes"]);
}
