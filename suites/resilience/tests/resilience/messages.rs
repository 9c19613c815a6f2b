//! What a message must hide, and what it may promise.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kindtest::prelude::*;
use kube::Api;
use kube::api::PostParams;
use rstest::rstest;
use serde_json::Value;
use support::FOREVER;
use support::child::Child;

#[rstest]
#[tokio::test]
async fn a_failed_exec_hides_a_secret_that_an_operator_made(ns: TestNamespace) -> kindtest::Result {
    let value = format!("password-of-{}", ns.name());
    let secret =
        serde_json::from_value(json!({"metadata": {"name": "db"}, "stringData": {"PASSWORD": value}}))?;
    Api::<Secret>::default_namespaced(ns.client()).create(&PostParams::default(), &secret).await?;
    let pod =
        PodBuilder::new("pod").shell(FOREVER).container(json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
    let pod = ns.pods().create(pod).await?;
    pod.started().await?;
    let error = pod.exec(["sh", "-c", "echo $PASSWORD >&2; exit 1"]).await?.success().unwrap_err();
    assert!(!error.to_string().contains(&value), "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn the_secrets_of_an_ended_test_do_not_garble_names(ns: TestNamespace) -> kindtest::Result {
    let earlier = TestNamespace::create().await?;
    let user = json!({"POSTGRES_USER": "postgres"});
    earlier
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": user}))
        .await?;
    earlier.close().await?;
    let error =
        ns.statefulsets().named("postgres").created().within(Duration::from_secs(1)).await.unwrap_err();
    assert!(error.to_string().contains("statefulset postgres"), "{error}");
    Ok(())
}

#[test]
fn a_panic_in_a_predicate_is_in_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let builder = TestNamespace::builder().report(When::Failed).report_dir(&folder);
    let test = async {
        let ns = builder.create().await.unwrap();
        ns.objects::<ConfigMap>().named("kube-root-ca.crt").until(|_| panic!("out of cheese")).await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(test))).unwrap_err();
    let report: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    assert!(report["failures"].to_string().contains("out of cheese"), "{}", report["failures"]);
}

#[tokio::test]
async fn the_report_that_an_expected_error_names_is_written() -> kindtest::Result {
    let folder = tempfile::tempdir()?;
    let ns = TestNamespace::builder().report(When::Failed).report_dir(&folder).create().await?;
    let printed = ns.jobs().named("typo").gone().await.unwrap_err().to_string();
    ns.close().await?;
    assert!(printed.contains("index.html") && folder.path().join("index.html").exists());
    Ok(())
}

#[tokio::test]
async fn no_annotation_is_printed_without_a_report() {
    let (_, output) =
        Child::run(crate::victim("waits_a_tenth_of_a_second").env("GITHUB_ACTIONS", "true")).await;
    assert!(
        output.contains("timed out") && !output.contains("::error") && !output.contains("report:"),
        "{output}"
    );
}
