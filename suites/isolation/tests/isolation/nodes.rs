//! Real pods beside simulated nodes.

use k8s_openapi::api::core::v1::Pod;
use kindtest::prelude::*;
use rstest::rstest;

use crate::objects::{Chart, all, namespace, with, within};
use crate::{Stage, stage, test};

#[rstest]
#[case("Deployment", false)]
#[case("DaemonSet", false)]
#[case("DaemonSet", true)]
#[tokio::test]
async fn a_real_pod_gets_the_real_node_whatever_it_tolerates(
    stage: Stage,
    #[case] kind: &str,
    #[case] is_chart: bool,
) -> kindtest::Result {
    let sim = test();
    // The scheduler would prefer the simulated node, which is larger and emptier.
    let workload = support::server(
        kind,
        "agent",
        support::FOREVER,
        &json!({"resources": {"requests": {"cpu": "100m"}}}),
    );
    let workload =
        with(workload, &json!({"spec": {"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}}));
    let objects = [&namespace(&stage.name), &within(workload, &stage.name)];
    if is_chart {
        Chart::new(&objects, &[]).on(&sim).install().await?;
    } else {
        sim.apply(all(&objects)).await?.ready().await?;
    }
    let pods = kube::Api::<Pod>::namespaced(sim.client(), &stage.name)
        .list(&kube::api::ListParams::default())
        .await?;
    let nodes: Vec<_> = pods.into_iter().map(|pod| pod.spec.unwrap().node_name).collect();
    assert_eq!(nodes, [Some(format!("{}-control-plane", stage.cluster.name()))]);
    sim.close().await?;
    stage.assert_gone(&objects).await;
    Ok(())
}
