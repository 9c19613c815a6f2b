//! Objects that `install` or somebody else has made.

use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;

use crate::objects::{Chart, all, as_hook, config_map, definition, role, widget, with, within};
use crate::{Stage, stage, test};

/// All that a test could have changed.
fn content(object: &Value) -> Value {
    with(
        object.clone(),
        &json!({"metadata": {"resourceVersion": null, "uid": null, "creationTimestamp": null, "generation": null, "managedFields": null}}),
    )
}

#[rstest]
#[case::applied_over_somebody_elses("apply", false)]
#[case::applied_over_an_installed_one("apply", true)]
#[case::emptied("empty", true)]
#[case::patched("patch", false)]
#[case::deleted("delete", true)]
#[case::replaced_by_a_hook("hook", false)]
#[tokio::test]
async fn it_is_put_back_and_no_neighbour_sees_the_change(
    stage: Stage,
    #[case] how: &str,
    #[case] is_installed: bool,
) -> kindtest::Result {
    let theirs = with(role(&stage.name, "get"), &json!({"metadata": {"labels": {"theirs": "1"}}}));
    let ours = with(role(&stage.name, "delete"), &json!({"metadata": {"labels": {"ours": "1"}}}));
    if is_installed {
        stage.cluster.install(theirs.clone()).await?;
    } else {
        stage.create(&theirs).await;
    }
    let (neighbour, ns, before) = (test(), test(), content(&stage.get(&theirs).await));
    // The same content changes nothing, and so needs no turn.
    let handle = ns.apply(theirs.clone()).await?.all().remove(0);
    let chart = Chart::new(&[&as_hook(ours.clone(), "pre-install")], &[]);
    let change = async {
        match how {
            "apply" => stage.queued(&ns, ns.apply(ours.clone())).await.await.unwrap().map(drop),
            "empty" => stage
                .queued(&ns, ns.apply(with(theirs.clone(), &json!({"rules": null}))))
                .await
                .await
                .unwrap()
                .map(drop),
            "patch" => stage.queued(&ns, handle.patch(ours.clone())).await.await.unwrap(),
            "delete" => stage.queued(&ns, handle.delete()).await.await.unwrap(),
            _ => stage.queued(&ns, chart.on(&ns).install()).await.await.unwrap().map(drop),
        }
    };
    let look = async {
        crate::until("it to wait", async || {
            stage.waiting().iter().any(|seat| seat["namespace"] == ns.name())
        })
        .await;
        assert_eq!(content(&stage.get(&theirs).await), before);
        neighbour.close().await
    };
    tokio::try_join!(change, look)?;
    assert_ne!(content(&stage.get(&theirs).await), before);
    ns.close().await?;
    assert_eq!(content(&stage.get(&theirs).await), before);
    stage.cluster.uninstall(theirs).await
}

#[rstest]
#[tokio::test]
async fn a_definition_is_put_back_though_objects_were_stored_in_a_new_version(
    stage: Stage,
) -> kindtest::Result {
    let (ns, installed) = (test(), definition(&stage.name, &["v1"]));
    ns.install(installed.clone()).await?;
    let before = stage.get(&installed).await;
    ns.apply(all(&[&definition(&stage.name, &["v1", "v2"]), &widget(&stage.name)])).await?;
    ns.close().await?;
    let after = stage.get(&installed).await;
    assert_eq!([&after["spec"], &after["status"]["storedVersions"]], [&before["spec"], &json!(["v1"])]);
    assert!(!stage.cluster.install(installed.clone()).await?);
    stage.cluster.uninstall(installed).await
}

#[rstest]
#[tokio::test]
async fn a_chart_leaves_somebody_elses_definition_alone(stage: Stage) -> kindtest::Result {
    let (ns, theirs) = (test(), definition(&stage.name, &["v1", "v2"]));
    stage.create(&theirs).await;
    let before = stage.get(&theirs).await["spec"].take();
    Chart::new(&[&config_map("settings")], &[&definition(&stage.name, &["v1"])]).on(&ns).install().await?;
    assert_eq!(stage.get(&theirs).await["spec"], before);
    ns.close().await?;
    assert_eq!(stage.get(&theirs).await["spec"], before);
    stage.delete(&theirs).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn teardown_spares_what_was_installed_meanwhile_but_not_its_own_objects_of_that_kind(
    stage: Stage,
) -> kindtest::Result {
    let (ns, definition) = (test(), definition(&stage.name, &["v1"]));
    let widget = within(widget(&stage.name), ns.name());
    ns.apply(all(&[&definition, &widget])).await?;
    stage.cluster.install(definition.clone()).await?;
    ns.close().await?;
    let metadata = stage.get(&definition).await["metadata"].take();
    assert!(
        metadata.is_object()
            && metadata["deletionTimestamp"].is_null()
            && metadata["ownerReferences"].is_null(),
        "{metadata}"
    );
    stage.assert_gone(&[&widget]).await;
    stage.cluster.uninstall(definition).await
}
