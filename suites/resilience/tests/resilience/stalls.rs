//! While something stalls, its silence passes nothing and fails nothing.

use support::child::{Child, Signal, told};
use support::node::{self, Daemon, Stall};
use support::objects::*;

use crate::victim;

fn server_on(node: &str, name: &str) -> PodBuilder {
    PodBuilder::new(name)
        .shell(support::FOREVER)
        .pod_spec(json!({"nodeName": node, "restartPolicy": "Always"}))
}

fn worker(ns: &TestNamespace) -> String {
    format!("{}-worker", ns.cluster().name())
}

#[rstest]
#[tokio::test]
async fn a_dead_server_is_not_ready_and_has_not_stayed_so(
    #[values(Daemon::Kubelet, Daemon::Containerd, Daemon::ApiServer)] daemon: Daemon,
) -> kindtest::Result {
    let ns = support::three_nodes();
    let worker = worker(&ns);
    let probe = json!({"readinessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 1}});
    let plain = ns.pods().create(server_on(&worker, "plain")).await?;
    let probed = ns.pods().create(server_on(&worker, "probed").container(probe)).await?;
    tokio::try_join!(plain.condition("Ready"), probed.ready())?;
    let filter = format!(
        r#"labels."io.kubernetes.pod.namespace"=={},labels."io.cri-containerd.kind"==container"#,
        ns.name()
    );
    let servers = node::pids(&worker, &filter);
    assert_eq!(servers.len(), 2);

    let is_control_plane = matches!(daemon, Daemon::ApiServer);
    let stall = Stall::begin(
        &if is_control_plane { worker.replace("worker", "control-plane") } else { worker.clone() },
        daemon,
    );
    for pid in &servers {
        node::signal(&worker, "KILL", pid);
    }
    let (ready, stayed) =
        tokio::join!(plain.ready().within(6 * SECOND), probed.stays_ready(SECOND).within(6 * SECOND));
    drop(stall);
    assert_eq!([verdict(ready), verdict(stayed)], ["TimedOut"; 2]);
    plain.ready().await
}

#[tokio::test]
async fn a_pod_is_not_stuck_while_its_kubelet_cannot_try_again() -> kindtest::Result {
    let ns = support::three_nodes();
    let settings = ns.objects::<ConfigMap>().create(config_map("settings")).await?;
    let variable = json!({"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}});
    let pod = ns.pods().create(server_on(&worker(&ns), "web").container(json!({"env": [variable]}))).await?;
    pod.stuck().patience(Duration::ZERO).await?;

    let stall = Stall::begin(&worker(&ns), Daemon::Kubelet);
    settings.patch(json!({"data": {"a": "1"}})).await?;
    let outcome = pod.ready().patience(SECOND).within(5 * SECOND).await;
    drop(stall);
    assert_eq!(verdict(outcome), "TimedOut");
    pod.ready().await
}

#[tokio::test]
async fn time_asleep_is_no_hold_and_uses_up_no_timeout() {
    let mut child = Child::start(&mut victim("holds_for_ten_seconds_within_twenty"));
    child.says("holding=").await;
    child.signal(Signal::STOP);
    tokio::time::sleep(22 * SECOND).await;
    child.signal(Signal::CONT);
    let (status, output) = child.finish().await;
    assert!(status.success() && told(&output, "took").parse::<u64>().unwrap() >= 31, "{output}");
}
