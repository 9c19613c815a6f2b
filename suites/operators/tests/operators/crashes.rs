//! Crash tests of the small operator.

use k8s_openapi::api::core::v1::ConfigMap;
use kindtest::prelude::*;
use kindtest::{CrashCheck, CrashTest};
use rstest::rstest;
use support::assert_says;
use support::child::{self, Child};

use crate::{BRIEF, config_map, create_gadget, define};

fn by_assertions_alone() -> CrashTest {
    CrashTest::new().without(CrashCheck::Settling)
}

async fn a_gadget_comes_and_goes(ns: &TestNamespace, group: &str, has_bugs: bool) -> kindtest::Result {
    let own = group.to_owned();
    ns.operator("gadgets").start(move |client| operators::run_for(own.clone(), has_bugs, client)).await?;
    let (blue, maps) = (create_gadget(ns, group).await?, ns.objects::<ConfigMap>());
    blue.until(|blue| blue.data["status"]["child"].is_string()).await?;
    assert_eq!(maps.owned_by(&blue).list().await?.len(), 1, "children");
    blue.delete().await?;
    // Only a planted bug makes this time out.
    maps.named("blue-receipt").gone().within(if has_bugs { 30 } else { 120 } * BRIEF).await
}

#[rstest]
#[tokio::test]
async fn both_planted_bugs_are_found_though_an_ordinary_test_passes(ns: TestNamespace) -> kindtest::Result {
    let group = define(&ns).await?;
    a_gadget_comes_and_goes(&ns, &group, true).await?;
    let error = by_assertions_alone()
        .run(async |ns| a_gadget_comes_and_goes(ns, &group, true).await)
        .await
        .unwrap_err();
    assert_says(
        &error,
        &["with a crash after create configmaps #2 (KINDTEST_ROUND=crash:create:configmaps:2)", "children"],
    );
    assert_says(
        &error,
        &[&format!("with a crash after patch gadgets.{group} #2"), "blue-receipt to be gone"],
    );
    assert!(!error.to_string().contains("create configmaps #1"), "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn the_mended_operator_survives_every_fault(ns: TestNamespace) -> kindtest::Result {
    let group = define(&ns).await?;
    let faults =
        by_assertions_alone().run(async |ns| a_gadget_comes_and_goes(ns, &group, false).await).await?;
    assert_eq!(faults, 6 * 4);
    Ok(())
}

async fn writes_once(ns: &TestNamespace) -> kindtest::Result {
    let write = async |client| {
        let map = serde_json::from_value(config_map("once")).unwrap();
        let maps = kube::Api::<ConfigMap>::default_namespaced(client);
        drop(maps.create(&kube::api::PostParams::default(), &map).await);
        std::future::pending::<()>().await;
    };
    ns.operator("fickle").start(write).await?;
    ns.objects::<ConfigMap>().named("once").created().await
}

/// Its controller writes only in the clean round.
#[tokio::test]
async fn a_fault_that_never_fired_does_not_pass() {
    let is_first = std::cell::Cell::new(true);
    let body = async |ns: &TestNamespace| if is_first.take() { writes_once(ns).await } else { Ok(()) };
    let error = by_assertions_alone().run(&body).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unknown);
    assert_says(&error, &["never fired: a crash after create configmaps #1"]);
    assert_says(&by_assertions_alone().run(&body).await.unwrap_err(), &["nothing to crash"]);
}

/// Its controller writes in the clean round and in the next.
#[tokio::test]
async fn unfired_faults_can_be_allowed_and_are_not_counted() -> kindtest::Result {
    let rounds = std::cell::Cell::new(0);
    let body = async |ns: &TestNamespace| {
        if rounds.replace(rounds.get() + 1) < 2 { writes_once(ns).await } else { Ok(()) }
    };
    assert_eq!(by_assertions_alone().at_once(1).allow_unfired().run(body).await?, 1);
    Ok(())
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn has_bugs(ns: TestNamespace) -> kindtest::Result {
    let group = define(&ns).await?;
    by_assertions_alone().run(async |ns| a_gadget_comes_and_goes(ns, &group, true).await).await.map(drop)
}

#[tokio::test]
async fn one_round_is_run_alone() {
    let (_, output) =
        Child::run(child::test("crashes::has_bugs").env("KINDTEST_ROUND", "lost:create:configmaps:2")).await;
    assert_says(&output, &["1 of 1 rounds", "the reply to create configmaps #2 lost"]);
}

/// Its second patch changes nothing, and it gives up only if its third is refused.
#[tokio::test]
async fn a_refusal_is_not_used_up_by_a_write_that_changes_nothing() {
    let write = async |client| {
        let maps = kube::Api::<ConfigMap>::default_namespaced(client);
        let set = async |step| {
            let patch = kube::api::Patch::Merge(json!({"data": {"step": step}}));
            maps.patch("map", &kube::api::PatchParams::default(), &patch).await
        };
        for _ in 0..2 {
            while set("first").await.is_err() {}
        }
        if let Err(kube::Error::Api(refusal)) = set("last").await {
            return refusal.code;
        }
        std::future::pending().await
    };
    let body = async |ns: &TestNamespace| {
        let map = ns.objects::<ConfigMap>().create(config_map("map")).await?;
        ns.operator("hasty").start(write).await?;
        map.matches("data: {step: last}").await
    };
    let error = by_assertions_alone().run(body).await.unwrap_err();
    assert_says(&error, &["2 of 8 rounds", "patch configmaps #2 refused with 409", "returned 500"]);
}
