//! One server for many tests.

use k8s_openapi::api::core::v1::Namespace;
use kindtest::{Result, SharedNamespace};
use support::objects::*;

fn server() -> StatefulSetBuilder {
    StatefulSetBuilder::new("db").claim("data", "/data").ready_when(["true"])
}

async fn uid(shared: &SharedNamespace) -> Result<Option<String>> {
    Ok(shared.pods().named("db-0").object().await?.metadata.uid)
}

async fn exists(ns: &TestNamespace, name: &str) -> Result<bool> {
    Ok(Api::<Namespace>::all(ns.client()).get_opt(name).await?.is_some())
}

#[rstest]
#[kindtest::test]
async fn it_outlasts_a_test_and_an_earlier_version_stays_while_it_is_used(ns: TestNamespace) -> Result {
    let (first, second) = tokio::try_join!(TestNamespace::create(), TestNamespace::create())?;
    let (one, other) =
        tokio::try_join!(first.shared("versions", server()), second.shared("versions", server()))?;
    let (name, pod) = (one.name().to_owned(), uid(&one).await?);
    first.close().await?;

    let changed = server().env("VERSION", "2");
    assert_ne!(ns.shared("versions", changed.clone()).await?.name(), name);
    assert_eq!(uid(&other).await?, pod);
    second.close().await?;
    ns.shared("versions", changed).await?;
    assert!(!exists(&ns, &name).await?);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_mended_manifest_replaces_a_broken_one(ns: TestNamespace) -> Result {
    let broken = TestNamespace::create().await?;
    let error = broken.shared("mended", server().image(UNPULLABLE)).patience(SECOND).await.unwrap_err();
    assert_says(&error, &["statefulset db is stuck", UNPULLABLE]);
    broken.close().await?;
    ns.shared("mended", server()).await?.statefulsets().named("db").pod(0).exec(["true"]).await.map(drop)
}

/// Its image or its surroundings may have been mended.
#[kindtest::test]
async fn one_that_has_failed_is_made_anew_from_the_same_manifest() -> Result {
    let mut pods = Vec::new();
    for _ in 0..2 {
        let ns = TestNamespace::create().await?;
        let error = ns
            .shared("failing", JobBuilder::new("seed").shell("hostname; exit 1"))
            .await
            .unwrap_err()
            .to_string();
        pods.push(error.lines().find(|line| line.contains("| seed-")).unwrap().to_owned());
        ns.close().await?;
    }
    assert_ne!(pods[0], pods[1]);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_bad_name_is_refused(sim: TestNamespace, #[values("", "Postgres", "a/b", "db-")] name: &str) {
    assert_eq!(sim.shared(name, server()).await.unwrap_err().kind(), ErrorKind::Usage);
}
