//! What a test's clients, programs and operators do outside its namespace is the test's own.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kindtest::prelude::*;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use rstest::rstest;
use support::assert_says;

use crate::proxy::{client_of, neighbour, role};

async fn create(client: kube::Client, name: String) {
    Api::<ClusterRole>::all(client)
        .create(&PostParams::default(), &serde_json::from_value(role(&name)).unwrap())
        .await
        .unwrap();
}

#[rstest]
#[tokio::test]
async fn teardown_removes_a_role(
    sim: TestNamespace,
    #[values("client", "spawn", "run")] by: &str,
) -> kindtest::Result {
    let (name, roles) = (sim.name().to_owned(), Api::<ClusterRole>::all(sim.client()));
    let own = name.clone();
    match by {
        "client" => create(sim.client(), own).await,
        "spawn" => drop(sim.spawn(move |client| create(client, own))),
        _ => {
            drop(
                sim.run(["kubectl", "create", "clusterrole", &name, "--verb=get", "--resource=pods"]).await?,
            );
        }
    }
    let handle = sim.objects::<ClusterRole>().named(&name);
    handle.created().await?;
    handle.patch(json!({"metadata": {"labels": {"a": "b"}}})).await?;
    sim.close().await?;
    assert_eq!(roles.get_opt(&name).await?, None);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn teardown_removes_an_operators_definition(sim: TestNamespace) -> kindtest::Result {
    let shipped = support::fixture("gadgets.yaml")
        .var("GROUP", format!("{}.example.com", sim.name()))
        .objects()?
        .remove(0);
    let definitions = Api::<CustomResourceDefinition>::all(client_of(sim.operator("defining")).await?);
    let name = definitions
        .patch(&shipped.name_any(), &PatchParams::apply("test"), &Patch::Apply(&shipped))
        .await?
        .name_any();
    let direct = Api::<CustomResourceDefinition>::all(sim.cluster().client()?);
    sim.close().await?;
    assert_eq!(direct.get_opt(&name).await?, None);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_an_operator_changes_is_put_back(sim: TestNamespace) -> kindtest::Result {
    let (name, direct) = (sim.name().to_owned(), Api::<ClusterRole>::all(sim.cluster().client()?));
    create(sim.cluster().client()?, name.clone()).await;
    let roles = Api::<ClusterRole>::all(client_of(sim.operator("marking")).await?);
    for key in ["a", "b"] {
        roles
            .patch(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": {"labels": {key: "1"}}})))
            .await?;
    }
    assert_eq!(direct.get(&name).await?.labels().len(), 2);
    sim.close().await?;
    let after = direct.get(&name).await?;
    direct.delete(&name, &DeleteParams::default()).await?;
    assert!(after.labels().is_empty(), "{after:?}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_handle_does_not_pass_on_a_neighbours_object(
    sim: TestNamespace,
    #[values(true, false)] is_applied: bool,
) -> kindtest::Result {
    let (other, handle) = (neighbour(), sim.objects::<ClusterRole>().named(sim.name()));
    handle.absent().await?;
    if is_applied {
        other.apply(role(sim.name())).await?;
    } else {
        create(client_of(other.operator("sound")).await?, sim.name().to_owned()).await;
    }
    other.objects::<ClusterRole>().named(sim.name()).created().await?;
    handle.absent().await?;
    other.close().await?;
    assert!(handle.created().within(crate::BRIEF).await.is_err());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_panic_in_a_task_of_spawn_fails_the_test(sim: TestNamespace) {
    sim.spawn(|_| async { drop(tokio::spawn(async { panic!("the worker is dead") })) });
    sim.context().done().await;
    assert_says(&sim.close().await.unwrap_err(), &["the worker is dead"]);
}

#[rstest]
#[tokio::test]
async fn a_node_without_a_kubelet_keeps_no_other_test_from_starting(sim: TestNamespace) -> kindtest::Result {
    sim.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": sim.name()}})).await?;
    // On a cluster that seemed broken, it would wait for this test to end.
    neighbour().objects::<Node>().named(sim.name()).absent().await
}
