//! Tests queue for a slot, and none queues behind itself.

use kindtest::prelude::*;
use rstest::rstest;
use support::child::Child;

use crate::{Machine, passes};

#[rstest]
#[case::over_the_limit("KINDTEST_PARALLEL", "KINDTEST_PARALLEL")]
#[case::behind_an_exclusive_test("EXCLUSIVE", "NOTHING")]
#[case::for_exclusive_use("NOTHING", "EXCLUSIVE")]
#[tokio::test]
async fn a_test_queues_without_using_up_its_deadline(#[case] first: &str, #[case] second: &str) {
    let machine = Machine::new().await;
    let release = machine.home.path().join("release");
    let start = |name| {
        Child::start(
            machine
                .victim("asks_for_a_namespace")
                .env("RELEASE", &release)
                .env("KINDTEST_TIMEOUT", "15s")
                .env(name, "1"),
        )
    };
    let mut holder = start(first);
    holder.says("namespace=").await;
    let mut queued = start(second);
    queued.says("asking=").await;
    let longer_than_its_timeout = Context::new().with_timeout(Duration::from_secs(16));
    assert!(longer_than_its_timeout.run("its namespace", queued.says("namespace=")).await.is_err());
    std::fs::write(release, "").unwrap();
    for (status, output) in [holder.finish().await, queued.finish().await] {
        assert!(status.success(), "{output}");
    }
}

#[tokio::test]
async fn one_slot_serves_a_tests_namespaces_and_children() {
    passes(Machine::new().await.victim("needs_more_namespaces_and_a_child").env("KINDTEST_PARALLEL", "1"))
        .await;
}

#[tokio::test]
async fn the_scale_stretches_a_deadline() {
    let mut hasty = crate::victim("waits_a_tenth_of_a_second");
    support::assert_says(&Child::run(hasty.env("KINDTEST_TIMEOUT_SCALE", "1")).await.1, &["timed out"]);
    passes(hasty.env("KINDTEST_TIMEOUT_SCALE", "1000")).await;
}
