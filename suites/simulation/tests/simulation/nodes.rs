//! Scheduling is Kubernetes' own, on nodes that the test describes.

use k8s_openapi::api::core::v1::Pod;
use kindtest::prelude::*;
use rstest::rstest;
use support::assert_says;

use crate::{node_of, servers};

fn on_gpus(name: &str, count: u32) -> PodBuilder {
    PodBuilder::new(name).container(json!({"resources": {"limits": {"nvidia.com/gpu": count}}}))
}

#[rstest]
#[tokio::test]
async fn added_nodes_replace_the_default_one_and_their_taints_and_labels_count(
    sim: TestNamespace,
) -> kindtest::Result {
    let nodes = SimulatedNodes::new(2).label("pool", "spot").taint("spot", "true", "NoSchedule");
    let names = sim.add_nodes(nodes).await?;
    assert_eq!(sim.simulated_nodes(), names);
    let tolerant =
        json!({"nodeSelector": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]});
    let pod = sim.pods().create(PodBuilder::new("tolerant").pod_spec(tolerant)).await?;
    assert!(names.contains(&node_of(&pod).await?));
    let plain = sim.pods().create(PodBuilder::new("plain")).await?;
    assert_eq!(plain.stuck().patience(Duration::from_secs(1)).await?.reason(), "Unschedulable");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_urgent_pod_preempts_the_one_that_has_the_gpus(sim: TestNamespace) -> kindtest::Result {
    sim.add_nodes(SimulatedNodes::new(1).resource("nvidia.com/gpu", "8")).await?;
    let class = json!({"name": sim.name()});
    sim.apply(
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": class, "value": 9}),
    )
    .await?;
    let idle = sim.pods().create(on_gpus("idle", 8)).await?;
    idle.started().await?;
    let urgent = on_gpus("urgent", 1).pod_spec(json!({"priorityClassName": sim.name()}));
    sim.pods().create(urgent).await?.started().await?;
    idle.gone().await?;
    idle.lifecycle().await?.expect_exit_codes([143])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_drained_nodes_pod_moves_to_another(sim: TestNamespace) -> kindtest::Result {
    sim.add_nodes(SimulatedNodes::new(2)).await?;
    let web = sim.statefulsets().create(servers("StatefulSet", 1)).await?;
    let node = node_of(&web.pod(0)).await?;
    sim.drain(&node).await?;
    assert_ne!(node_of(&web.pod(0)).await?, node);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_lost_nodes_pod_is_replaced_and_goes_when_the_node_is_back(sim: TestNamespace) -> kindtest::Result {
    sim.add_nodes(SimulatedNodes::new(2)).await?;
    sim.script([], PodScript::new().for_attempt(2).exit(0));
    let job = sim.jobs().create_and_run(JobBuilder::new("train").backoff_limit(1)).await?;
    let first = job.pods().first().await?;
    let node = node_of(&first).await?;
    sim.lose_node(&node).await?;
    job.until(|job| job.status.as_ref().is_some_and(|it| it.succeeded == Some(1))).await?;
    let is_stranded = |pod: &Pod| pod.metadata.deletion_timestamp.is_some();
    first.stays(is_stranded, Duration::from_millis(500)).await?;
    assert_says(&first.exit(0).await.unwrap_err(), &["out of reach", "restore_node"]);
    sim.restore_node(&node).await?;
    first.gone().await?;
    job.completed().await
}

#[rstest]
#[tokio::test]
async fn a_job_is_not_running_on_a_lost_node(sim: TestNamespace) -> kindtest::Result {
    let job = sim.jobs().create_and_run(JobBuilder::new("train").backoff_limit(1)).await?;
    let tolerant = PodBuilder::new("tolerant").pod_spec(json!({"tolerations": [{"operator": "Exists"}]}));
    sim.pods().create(tolerant).await?.started().await?;
    sim.lose_node(&sim.simulated_nodes()[0]).await?;
    assert_eq!(job.running().patience(Duration::ZERO).await.unwrap_err().kind(), ErrorKind::Stuck);
    Ok(())
}

#[tokio::test]
async fn in_real_time_a_pod_outlives_a_short_loss_of_its_node() -> kindtest::Result {
    let sim = TestNamespace::builder().simulated_in_real_time().create().await?;
    let web = sim.statefulsets().create(servers("StatefulSet", 1)).await?;
    web.ready().await?;
    let (pod, node) = (web.pod(0), sim.simulated_nodes().remove(0));
    pod.ready().await?;
    sim.lose_node(&node).await?;
    web.until(|set| set.status.as_ref().is_some_and(|it| it.ready_replicas.unwrap_or(0) == 0)).await?;
    sim.restore_node(&node).await?;
    pod.ready().await?;
    // Teardown must cope with a node that is still lost.
    sim.lose_node(&node).await
}

#[rstest]
#[tokio::test]
async fn nodes_that_make_no_sense_are_refused(sim: TestNamespace) {
    let one = || SimulatedNodes::new(1);
    let wrong = [
        (SimulatedNodes::new(0), "1 to 5000"),
        (one().resource("cpu", "plenty"), "quantities must match"),
        (one().taint("a", "b", "Sometimes"), "Sometimes"),
        (one().label("kindtest/simulated", "other"), "kindtest's own"),
    ];
    let default = sim.simulated_nodes();
    for (nodes, why) in wrong {
        let error = sim.add_nodes(nodes).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
        assert_says(&error, &[why]);
    }
    assert_eq!(sim.simulated_nodes(), default);
    assert_says(&sim.lose_node("another").await.unwrap_err(), &["is not one of this test's"]);
    assert_says(&sim.restore_node(&default[0]).await.unwrap_err(), &["is not lost"]);
}
