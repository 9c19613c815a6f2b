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
    let context = Context::new().with_timeout(Duration::from_mins(3));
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

#[rstest]
#[tokio::test]
async fn a_killed_tests_nodes_and_pods_are_swept(
    #[values(true, false)] by_the_next_test: bool,
) -> kindtest::Result {
    let cluster = Cluster::builder().simulating().start().await?;
    let mut victim = Child::start(&mut child::test("lifetime::victim"));
    let name = victim.says("namespace=").await;
    victim.signal(Signal::KILL);
    victim.finish().await;
    if by_the_next_test {
        TestNamespace::builder().simulated().create().await?.close().await?;
    } else {
        cluster.sweep(kindtest::Sweep::default()).await?;
    }
    assert_gone(&cluster, &name).await
}

/// The operator is the node's kubectl, with the node's libraries. It creates one Job.
#[rstest]
#[tokio::test]
async fn an_installed_operator_runs_for_real_and_its_pods_are_simulated(
    sim: TestNamespace,
) -> kindtest::Result {
    sim.script([], PodScript::new().print("simulated").exit(0));
    sim.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "operator"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "default"}],
    }))
    .await?;
    let script = format!(
        "trap exit TERM; ln -s usr/lib usr/lib64 /node
        until chroot /node /usr/bin/kubectl --server https://$KUBERNETES_SERVICE_HOST --insecure-skip-tls-verify \\
            --token $(cat /var/run/secrets/kubernetes.io/serviceaccount/token) \\
            --namespace {} create job child --image example.com/absent
        do sleep 0.2; done
        sleep 600 & wait",
        sim.name()
    );
    let mount = json!({"volumeMounts": [{"name": "usr", "mountPath": "/node/usr", "readOnly": true}]});
    let mut operator = support::server(
        "Deployment",
        &format!("operator-{}", &sim.name()[sim.name().len() - 6..]),
        &script,
        &mount,
    );
    operator["metadata"]["namespace"] = "default".into();
    operator["spec"]["template"]["spec"]["volumes"] = json!([{"name": "usr", "hostPath": {"path": "/usr"}}]);
    sim.install(operator.clone()).await?;
    let job = sim.jobs().named("child");
    let completed = job.completed().await;
    sim.cluster().uninstall(operator).await?;
    completed?;
    assert_eq!(job.logs().await?, "simulated\n");
    Ok(())
}

#[tokio::test]
async fn a_named_cluster_gets_no_simulated_nodes() {
    let named = Cluster::builder().kube_context("production");
    let error = TestNamespace::builder().cluster(named).simulated().create().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert_says(&error, &["a cluster that kindtest makes"]);
}
