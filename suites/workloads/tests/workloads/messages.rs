//! What people read. Times, random names and line numbers are masked.

use kindtest::prelude::*;
use rstest::rstest;
use support::{FOREVER, case};

fn assert_reads(name: &str, error: &kindtest::Error) {
    let masks = vec![
        (r"\d+\.\ds\b", "[time]"),
        (r"\.rs:\d+", ".rs:[line]"),
        (r"-[b-df-hj-np-tv-z24-9]{5}\b", "-[random]"),
        (r"[a-z0-9-]+-[b-df-hj-np-tv-z24-9]{6}\b", "[namespace]"),
        (r"\S*/fixtures/", "fixtures/"),
        (r"report: \S*/", "report: [folder]/"),
        (r"cargo test \S+", "cargo test [test]"),
    ];
    insta::with_settings!({filters => masks, omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, format!("{error:?}"));
    });
}

#[rstest]
#[case("fails")]
#[case("misspelled-field")]
#[tokio::test]
async fn of_a_job(ns: TestNamespace, #[case] name: &str) {
    let error = ns.jobs().create_and_complete(case(name)).await.unwrap_err();
    assert_reads(name, &error);
}

#[rstest]
#[tokio::test]
async fn of_timeouts(ns: TestNamespace) -> kindtest::Result {
    let soon = Duration::from_millis(300);
    ns.jobs().create(case("suspended")).await?.suspended().await?;
    let endless = ns.jobs().create_and_run(JobBuilder::new("endless").shell(FOREVER)).await?;
    endless.log_line("up").await?;
    for name in ["never-created", "suspended", "endless"] {
        assert_reads(
            &format!("timeout-{name}"),
            &ns.jobs().named(name).completed().within(soon).await.unwrap_err(),
        );
    }
    Ok(())
}

#[rstest]
#[tokio::test]
async fn of_a_lifecycle(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create_and_complete(case("succeeds")).await?;
    let lifecycle = job.lifecycle().await?;
    assert_reads("mismatch", &lifecycle.expect_stages([Stage::Created, Stage::Failed]).unwrap_err());
    assert_reads("opposite", &job.failed().await.unwrap_err());
    let mismatches = [
        lifecycle.expect_attempts(2),
        lifecycle.expect_exit_codes([1]),
        lifecycle.expect_most_alive(2),
        lifecycle.expect_start_order([0]),
        lifecycle.expect_stop_order([0]),
        lifecycle.expect_never(Stage::Started),
        lifecycle.expect_no_pod(Stage::Scheduled),
        lifecycle.expect_no_event("SuccessfulCreate"),
    ];
    assert_eq!(mismatches.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Mismatch; 8]);
    Ok(())
}
