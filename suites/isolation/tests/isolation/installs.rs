//! A test leans on no install that it has not named.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kindtest::prelude::*;
use rstest::rstest;
use support::{FOREVER, assert_says, server};

use crate::objects::{Chart, all, config_map, definition, widget, within};
use crate::{Stage, stage, test};

#[rstest]
#[tokio::test]
async fn a_definition_serves_only_those_that_name_it(stage: Stage) -> kindtest::Result {
    let (definition, widget) = (definition(&stage.name, &["v1"]), widget(&stage.name));
    let (naming, applying, leaning) = (test(), test(), test());
    naming.install(definition.clone()).await?;
    naming.apply(widget.clone()).await?;
    applying.apply(definition.clone()).await?;
    applying.apply(widget.clone()).await?;
    let error = leaning.apply(widget.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert_says(&error, &[&stage.name, "an install that it has not named"]);

    stage.cluster.install(definition.clone()).await?;
    leaning.apply(widget.clone()).await?;
    drop((naming, applying, leaning));
    stage.cluster.uninstall(definition).await
}

#[rstest]
#[tokio::test]
async fn so_does_that_of_a_chart(stage: Stage) -> kindtest::Result {
    let definition = definition(&stage.name, &["v1"]);
    let chart = Chart::new(&[&config_map(&stage.name)], &[&definition]);
    for _ in ["installs it", "finds it installed"] {
        let naming = test();
        naming.install_chart(chart.on(&naming).name(&stage.name)).await?;
        naming.apply(widget(&stage.name)).await?;
    }
    let leaning = test();
    assert_says(&leaning.apply(widget(&stage.name)).await.unwrap_err(), &["has not named"]);
    leaning.run(["helm", "uninstall", "--namespace=default", &stage.name]).await?;
    stage.delete(&definition).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_operator_is_gone_while_a_test_runs_that_has_not_named_it(stage: Stage) -> kindtest::Result {
    let definition = definition(&stage.name, &["v1"]);
    let operator = within(server("Deployment", &stage.name, FOREVER, &json!({})), "default");
    let (naming, other) = (test(), test());
    naming.install(all(&[&definition, &operator])).await?.ready().await?;
    naming.apply(widget(&stage.name)).await?;
    let before = stage.get(&operator).await;

    let applying = stage.queued(&other, other.apply(all(&[&definition, &widget(&stage.name)]))).await;
    assert_eq!(stage.get(&operator).await["metadata"]["uid"], before["metadata"]["uid"]);
    naming.close().await?;
    applying.await.unwrap()?;
    stage.assert_gone(&[&operator]).await;
    other.close().await?;
    assert_eq!(stage.get(&operator).await["spec"], before["spec"]);
    stage.cluster.uninstall(all(&[&definition, &operator])).await
}

/// To validate a kind that is too new to have its schema published, kubectl would list the CRDs.
fn creation_of(object: &serde_json::Value) -> String {
    format!("echo '{object}' | kubectl create --validate=false -f -")
}

#[rstest]
#[tokio::test]
async fn nor_does_a_program_or_a_client_lean_on_a_definition(stage: Stage) -> kindtest::Result {
    let (definition, widget) = (definition(&stage.name, &["v1"]), widget(&stage.name));
    let (naming, leaning, asking) = (test(), test(), test());
    naming.install(definition.clone()).await?;
    let create = creation_of(&widget);
    naming.run(["sh", "-c", &create]).await?;
    assert_says(&leaning.run(["sh", "-c", &create]).await.unwrap_err(), &["has not named"]);
    let path =
        format!("/apis/{}/namespaces/{}/widgets", widget["apiVersion"].as_str().unwrap(), leaning.name());
    let request = kube::api::Request::new(path).create(&<_>::default(), widget.to_string().into()).unwrap();
    assert_says(&leaning.client().request_text(request).await.unwrap_err(), &["has not named"]);
    // On a new cluster it would have installed it.
    asking.run(["sh", "-c", &format!("kubectl get crds && {create}")]).await?;
    drop((naming, leaning, asking));
    stage.cluster.uninstall(definition).await
}

#[rstest]
#[tokio::test]
async fn nor_does_a_program_lean_on_an_operator(stage: Stage) -> kindtest::Result {
    let definition = definition(&stage.name, &["v1"]);
    let operator = within(server("Deployment", &stage.name, FOREVER, &json!({})), "default");
    test().install(all(&[&definition, &operator])).await?;
    let other = test();
    other.apply(definition.clone()).await?;
    stage.get(&operator).await;
    other.run(["sh", "-c", &creation_of(&widget(&stage.name))]).await?;
    stage.assert_gone(&[&operator]).await;
    other.close().await?;
    assert!(stage.get(&operator).await["spec"].is_object());
    stage.cluster.uninstall(all(&[&definition, &operator])).await
}

#[rstest]
#[tokio::test]
async fn what_a_handle_deletes_of_an_installed_chart_is_put_back(stage: Stage) -> kindtest::Result {
    let definition = definition(&stage.name, &["v1"]);
    let chart = Chart::new(&[&config_map(&stage.name)], &[&definition]);
    let deleting = test();
    deleting.install_chart(chart.on(&deleting).name(&stage.name)).await?;
    let name = definition["metadata"]["name"].as_str().unwrap();
    deleting.objects::<CustomResourceDefinition>().named(name).delete().await?;
    stage.assert_gone(&[&definition]).await;
    deleting.close().await?;
    assert_eq!(stage.get(&definition).await["spec"]["group"], definition["spec"]["group"]);
    stage.delete(&definition).await;
    Ok(())
}

#[rstest]
fn once_does_not_deadlock_with_a_turn(stage: Stage) {
    let both_have_begun = std::sync::Barrier::new(2);
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": stage.name},
        "value": 1, "globalDefault": true,
    });
    let test = || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let ns = crate::simulated().create().await?;
            both_have_begun.wait();
            let once =
                ns.cluster().once("turn", &stage.name, |_| async { ns.apply(class.clone()).await.map(drop) });
            Context::new().with_timeout(Duration::from_mins(5)).run("the set-up", once).await?
        })
    };
    let have_run = std::thread::scope(|scope| {
        let threads = ["a", "b"]
            .map(|name| std::thread::Builder::new().name(name.into()).spawn_scoped(scope, test).unwrap());
        threads.map(|thread| thread.join().unwrap().unwrap())
    });
    assert_ne!(have_run[0], have_run[1]);
}

#[rstest]
#[case::requires_it(r#"{{ else }}{{ fail "it needs widgets" }}"#, Some(ErrorKind::Usage))]
#[case::does_without("", None)]
#[tokio::test]
async fn a_chart_that_asks_for_an_installed_kind(
    stage: Stage,
    #[case] otherwise: &str,
    #[case] expected: Option<ErrorKind>,
    #[values(
        r#".Capabilities.APIVersions.Has "GROUP/v1""#,
        r#"lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.GROUP""#
    )]
    question: &str,
) -> kindtest::Result {
    let (definition, other) = (definition(&stage.name, &["v1"]), test());
    test().install(definition.clone()).await?;
    let asks = format!("{{{{ if {} }}}}", question.replace("GROUP", &format!("{}.example.com", stage.name)));
    let template = format!("{asks}\n{:#}\n{otherwise}{{{{ end }}}}", widget(&stage.name));
    let chart = support::objects::Chart::new("shop").file("templates/widget.yaml", &template);
    assert_eq!(chart.on(&other).install().await.err().map(|error| error.kind()), expected);
    other.close().await?;
    stage.cluster.uninstall(definition).await
}
