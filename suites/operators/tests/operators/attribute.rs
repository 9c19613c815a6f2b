//! `#[kindtest::test]`, seen from outside the test's process.

use kindtest::prelude::*;
use rstest::rstest;
use support::child::{self, Child, tell, told};

#[rstest]
#[kindtest::test(flavor = "multi_thread")]
#[ignore = "a child process"]
async fn ends_as_told(ns: TestNamespace) -> Result<(), Box<dyn std::error::Error>> {
    tell("namespace", ns.name());
    let expected = ns.jobs().named("typo").gone().await.unwrap_err();
    println!("{expected}");
    match std::env::var("ENDING")?.as_str() {
        "foreign" => Err("the database said no".into()),
        "own" => Err(expected.into()),
        _ => {
            drop(ns);
            Ok(())
        }
    }
}

#[rstest]
#[case::an_error_of_another_kind("foreign", Some("the database said no"))]
#[case::one_of_kindtests("own", Some("job typo was never seen"))]
#[case::an_expected_error("none", None)]
#[tokio::test]
async fn the_real_result_decides(#[case] ending: &str, #[case] failure: Option<&str>) -> kindtest::Result {
    let (folder, mut command) = (tempfile::tempdir()?, child::test("attribute::ends_as_told"));
    command
        .arg("--nocapture")
        .env("ENDING", ending)
        .env("GITHUB_ACTIONS", "true")
        .env_remove("GITHUB_STEP_SUMMARY");
    command
        .env("KINDTEST_REPORT", "failed")
        .env("KINDTEST_REPORT_DIR", folder.path())
        .env("KINDTEST_KEEP", "failed");
    let (status, output) = Child::run(&mut command).await;
    let namespaces =
        kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(Cluster::shared().await?.client()?);
    drop(namespaces.delete(&told(&output, "namespace"), &kube::api::DeleteParams::default()).await);

    let signs = ["kept namespace", "report: ", "::error"].map(|sign| output.contains(sign));
    assert_eq!((signs, status.success()), ([failure.is_some(); 3], failure.is_none()), "{output}");
    assert_eq!(output.contains("when the test failed"), ending == "foreign", "{output}");
    let report = folder
        .path()
        .read_dir()?
        .next()
        .map(|it| std::fs::read_to_string(it.unwrap().path().join("report.json")).unwrap());
    assert_eq!(report.map(|report| report.contains(failure.unwrap_or_default())), failure.map(|_| true));
    Ok(())
}

#[kindtest::test]
#[should_panic = "on purpose"]
async fn a_panic_after_the_drop_is_still_a_panic() {
    drop(TestNamespace::create().await.unwrap());
    panic!("on purpose");
}

#[deny(warnings)]
mod a_body_on_one_line {
    use kindtest::sim;

    #[rustfmt::skip]
    #[rstest::rstest]
    #[kindtest::test]
    async fn causes_no_warning(sim: kindtest::TestNamespace) -> kindtest::Result { sim.close().await }
}
