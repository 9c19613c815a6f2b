//! What a test has not looked at fails it.

use kindtest::Result;
use support::objects::*;

#[rstest]
#[kindtest::test]
async fn a_failed_command_fails_the_test_unless_it_has_looked(ns: TestNamespace) -> Result {
    let pod = ns.pods().create(PodBuilder::new("db").shell(FOREVER)).await?;
    let exiting = |code: u8, script: &str| Exec::new(["sh", "-c", &format!("{script}; exit {code}")]);
    assert_eq!(pod.exec(exiting(11, "true")).await?.exit_code(), 11);
    assert_says(
        &pod.exec(exiting(12, "echo ERR $((6 * 7))")).await?.success().unwrap_err(),
        &["sh -c", "in pod db", "| ERR 42"],
    );

    pod.exec(exiting(14, "true").unchecked()).await?;

    pod.exec(exiting(21, "true")).await?;
    assert_eq!(pod.exec(exiting(22, "echo half")).await?.stdout(), "half\n");
    assert!(!pod.exec(exiting(23, "psql")).await?.stderr().contains("ERROR"));
    let error = ns.close().await.unwrap_err().to_string();
    assert_says(&error, &["exit code 21", "exit code 22", "| half", "exit code 23", "unchecked.rs:"]);
    assert!(!error.contains("exit code 1"), "{error}");
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn an_error_response_fails_the_test_unless_it_has_looked(ns: TestNamespace) -> Result {
    let web = serve(&ns, "8080", json!({})).await?;
    web.get("/").await?;
    assert_eq!(web.get("/seen").await?.status(), 404);
    assert!(web.get("/seen-too").await?.success().is_err());
    web.request(HttpRequest::get("/seen-to-not-matter").unchecked()).await?;
    web.until_response("/seen-by-the-predicate", |_| true).await?;

    assert!(!web.get("/orders").await?.text().contains("secret"));
    let error = ns.close().await.unwrap_err().to_string();
    assert_says(&error, &["GET /orders to service web has failed", "404"]);
    assert!(!error.contains("/seen"), "{error}");
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_wait_that_is_never_awaited_fails_the_test(sim: TestNamespace) -> Result {
    let job = sim.jobs().create(JobBuilder::new("migrate")).await?;
    job.failed().discard();
    let first_line = line!();
    let _ = job.completed();
    let _ = sim.cluster().install(config_map("never"));
    let _still_alive = job.pods().succeeded();
    let error = sim.close().await.unwrap_err().to_string();
    let lines = [1, 2, 3].map(|offset| format!("unchecked.rs:{})", first_line + offset));
    assert_says(&error, &lines.each_ref().map(String::as_str));
    assert_eq!(error.matches("never awaited").count(), 3, "{error}");
    Ok(())
}

#[kindtest::test]
async fn an_exec_that_times_out_shows_its_output_and_is_in_the_report() -> Result {
    let folder = tempfile::tempdir()?;
    let ns = TestNamespace::builder().report(When::Always).report_dir(folder.path()).create().await?;
    let pod = ns.pods().create(PodBuilder::new("db").shell(FOREVER)).await?;
    pod.exec(["echo", "hello"]).await?;
    let hanging = pod.exec(["sh", "-c", "echo waiting for lock $((6 * 7)); sleep 600"]).within(10 * SECOND);
    assert_says(&hanging.await.unwrap_err(), &["timed out", "sh -c", "in pod db", "| waiting for lock 42"]);
    ns.close().await?;

    let report: Value = serde_json::from_slice(&std::fs::read(folder.path().join("report.json"))?)?;
    let [first, second] = [0, 1].map(|index| &report["programs"][index]);
    assert_says(first, &["exec db -- echo hello", r#""exit_code":0"#]);
    assert_eq!(
        std::fs::read_to_string(folder.path().join(second["file"].as_str().unwrap()))?,
        "waiting for lock 42\n"
    );
    Ok(())
}

#[tokio::test]
#[should_panic(expected = "script")]
async fn a_misspelled_script_fails_the_test_while_an_expected_error_is_held() {
    let expected = Manifest::file("no-such-file.yaml").err();
    let sim = TestNamespace::builder().simulated().report(When::Never).create().await.unwrap();
    sim.script([("app", "wbe")], PodScript::new().exit(1));
    sim.apply(workload("Deployment", "web", FOREVER, json!({}))).await.unwrap().ready().await.unwrap();
    assert!(expected.is_some());
}
