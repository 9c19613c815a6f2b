//! A test's charts, programs and clients find the custom kinds that they would find on a new cluster.

use kindtest::prelude::*;
use rstest::rstest;
use support::assert_says;
use support::objects::Chart;

use crate::objects::{config_map, definition, namespace, widget, with, within};
use crate::{Stage, simulated, stage, test, test_from, until};

async fn output_of(ns: &TestNamespace, script: &str) -> kindtest::Result<String> {
    let output = ns.run(Program::new(["sh", "-c", &format!("({script}) 2>&1")]).unchecked()).await?;
    Ok(output.stdout().to_owned())
}

#[rstest]
#[tokio::test]
async fn discovery_has_a_kind_only_once_the_test_has_it_too(stage: Stage) -> kindtest::Result {
    let (careful, forgetful, definition) = (test(), test(), definition(&stage.name, &["v1"]));
    let group = format!("{}.example.com", stage.name);
    careful.apply(definition.clone()).await?;
    let questions = [
        "api-resources".to_owned(),
        "get --raw /apis".to_owned(),
        format!("get --raw /apis/{group}"),
        format!("get --raw /apis/{group}/v1"),
    ];
    for question in &questions {
        let answer = output_of(&forgetful, &format!("kubectl {question}")).await?;
        assert!(!answer.contains(&group), "{answer}");
        let is_whole = answer.contains("apiregistration.k8s.io") && answer.contains("batch/v1");
        assert!(if question.contains(&group) { answer.contains("NotFound") } else { is_whole }, "{answer}");
    }
    forgetful.apply(definition).await?;
    for question in &questions {
        assert_says(&output_of(&forgetful, &format!("kubectl {question}")).await?, &[&group]);
    }
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_client_that_needs_no_discovery_does_not_pass_on_a_neighbours_kind(
    stage: Stage,
) -> kindtest::Result {
    let (careful, forgetful) = (test(), test());
    careful.apply(definition(&stage.name, &["v1"])).await?;
    let create = async |ns: &TestNamespace| {
        let path = format!("/apis/{}.example.com/v1/namespaces/{}/widgets", stage.name, ns.name());
        let request =
            kube::api::Request::new(path).create(&<_>::default(), widget(&stage.name).to_string().into());
        ns.client().request_text(request.unwrap()).await
    };
    create(&careful).await?;
    assert!(matches!(create(&forgetful).await, Err(kube::Error::Api(status)) if status.code == 404));
    Ok(())
}

#[rstest]
#[case::applies("kubectl apply")]
#[case::applies_on_the_server("kubectl apply --server-side")]
#[case::asks_first("kubectl get crd widgets.NAME.example.com || kubectl create")]
#[case::deletes_first("kubectl delete crd widgets.NAME.example.com --ignore-not-found && kubectl create")]
#[tokio::test]
async fn a_program_that_installs_a_neighbours_definition_makes_its_own(
    stage: Stage,
    #[case] command: &str,
) -> kindtest::Result {
    let (first, second, definition) = (test(), test(), definition(&stage.name, &["v1"]));
    first.apply(definition.clone()).await?;
    let script = format!("echo '{definition}' | {{ {} -f -; }}", command.replace("NAME", &stage.name));
    let installing = stage.queued(&second, second.run(["sh", "-c", &script])).await;
    first.close().await?;
    installing.await.unwrap()?;
    // kubectl returns before the server has established it.
    until("its kind to be served", async || stage.api(&widget(&stage.name)).await.is_some()).await;
    second.apply(widget(&stage.name)).await?;
    second.close().await?;
    stage.assert_gone(&[&definition]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_shared_group_lists_only_the_tests_versions(stage: Stage) -> kindtest::Result {
    let (first, second, group) = (test(), test(), format!("{}.example.com", stage.name));
    let levers = json!({"metadata": {"name": format!("levers.{group}")}, "spec": {"names": {"kind": "Lever", "plural": "levers"}}});
    first.apply(with(definition(&stage.name, &["v1", "v2"]), &levers)).await?;
    second.apply(definition(&stage.name, &["v1"])).await?;
    let found = kube::Discovery::new(second.client()).filter(&[&group]).run().await?;
    let found = found.get(&group).unwrap();
    assert_eq!(found.versions().collect::<Vec<_>>(), ["v1"]);
    assert_eq!(found.recommended_resources().into_iter().map(|it| it.0.kind).collect::<Vec<_>>(), ["Widget"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_kind_of_the_tests_goes_before_an_installed_one_of_that_name(stage: Stage) -> kindtest::Result {
    // The server lists groups by their names, so this one comes first.
    let installed = definition(&format!("a-{}", stage.name), &["v1"]);
    test().install(installed.clone()).await?;
    let ns = test();
    ns.apply(definition(&stage.name, &["v1"])).await?;
    ns.apply(widget(&stage.name)).await?;
    let listed = output_of(&ns, "kubectl get widget -o name").await?;
    drop(ns);
    stage.cluster.uninstall(installed).await?;
    assert_says(&listed, &[&format!("widget.{}.example.com/blue", stage.name)]);
    Ok(())
}

#[rstest]
#[case::by_version(r#".Capabilities.APIVersions.Has "GROUP/v1""#)]
#[case::by_kind(r#".Capabilities.APIVersions.Has "GROUP/v1/Widget""#)]
#[case::by_lookup(r#"lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.GROUP""#)]
#[tokio::test]
async fn a_chart_finds_only_its_tests_kinds(
    stage: Stage,
    #[case] question: &str,
    #[values(false, true)] is_installed: bool,
) -> kindtest::Result {
    let (other, ns, definition) = (test(), test(), definition(&stage.name, &["v1"]));
    if is_installed {
        other.install(definition.clone()).await?;
    } else {
        other.apply(definition.clone()).await?;
    }
    let question = question.replace("GROUP", &format!("{}.example.com", stage.name));
    let template = format!("{{{{ if {question} }}}}\n{:#}\n{{{{ end }}}}", widget(&stage.name));
    let chart = Chart::new("shop")
        .file("templates/widget.yaml", &template)
        .file("templates/map.yaml", &format!("{:#}", config_map("shop")));
    let release = chart.on(&ns).install().await?;
    let widget = within(widget(&stage.name), ns.name());
    stage.assert_gone(&[&widget]).await;

    ns.apply(definition.clone()).await?;
    release.upgrade().await?;
    assert_eq!(stage.get(&widget).await["kind"], "Widget");
    ns.close().await?;
    other.close().await?;
    if is_installed { stage.cluster.uninstall(definition).await } else { Ok(()) }
}

#[rstest]
#[tokio::test]
async fn a_definition_that_a_kept_tests_program_has_left_is_made_anew(stage: Stage) -> kindtest::Result {
    let (kept, definition) = (test_from(simulated().keep(When::Always)), definition(&stage.name, &["v1"]));
    kept.run(["sh", "-c", &format!("echo '{definition}' | kubectl create -f -")]).await?;
    let kept_namespace = namespace(kept.name());
    kept.close().await?;

    let next = test();
    next.apply(definition.clone()).await?;
    next.run(["kubectl", "get", &format!("widgets.{}.example.com", stage.name)]).await?;
    next.close().await?;
    stage.assert_gone(&[&definition]).await;
    stage.delete(&kept_namespace).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_dry_apply_of_a_definition_works_alone_and_beside_a_neighbours(stage: Stage) -> kindtest::Result {
    let (other, ns, definition) = (test(), test(), definition(&stage.name, &["v1"]));
    let script = format!("echo '{definition}' | kubectl apply --server-side --dry-run=server -f -");
    assert_says(&output_of(&ns, &script).await?, &["(server dry run)"]);
    other.apply(definition).await?;
    assert_says(&output_of(&ns, &script).await?, &["(server dry run)"]);
    Ok(())
}
