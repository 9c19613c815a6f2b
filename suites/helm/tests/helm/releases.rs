use k8s_openapi::api::rbac::v1::ClusterRole;
use kindtest::prelude::*;
use rstest::rstest;
use support::{assert_says, fixture_path, pod_names};

use support::{BRIEF, UNPULLABLE};

fn ledger(ns: &TestNamespace) -> kindtest::Chart {
    ns.helm(fixture_path("charts/ledger"))
}

async fn values(ns: &TestNamespace) -> kindtest::Result<serde_json::Value> {
    Ok(ns.dynamic("ledger.example.com/v1", "Entry").named("values").object().await?.data["spec"].take())
}

#[rstest]
#[tokio::test]
async fn a_chart_serves_and_survives_a_broken_upgrade(ns: TestNamespace) -> kindtest::Result {
    let shop = ns.helm(fixture_path("applications/shop-chart")).set("greeting", "hello").install().await?;
    let site = ns.services().named("site");
    assert_eq!(site.get("/").await?.text(), "hello\n");
    // Helm has deleted this hook by now.
    assert_eq!(ns.jobs().named("migrate").logs().await?, "migrated\n");

    let error = shop.upgrade().set("image", UNPULLABLE).patience(BRIEF).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stuck);
    assert_says(&error, &["helm upgrade of release shop-chart: deployment site is stuck", UNPULLABLE]);
    assert_eq!(site.get("/").await?.text(), "hello\n");
    shop.rollback().await?;
    assert_says(&shop.test().await.unwrap_err(), &["pod site-test failed", "no greeting"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn values_arrive_as_given_and_an_upgrade_keeps_them(ns: TestNamespace) -> kindtest::Result {
    let folder = tempfile::tempdir()?;
    let (file, text) = (folder.path().join("a, \"b\".yaml"), r"{a,b=c} \d");
    std::fs::write(&file, "file: 1")?;
    let chart = ledger(&ns)
        .values(&file)
        .set("text", text)
        .set("on", false)
        .set_string("tag", 1)
        .set_json("list", json!(["a,b"]));
    let release = chart.install().await?;
    let mut expected = json!({"file": 1, "text": text, "on": false, "tag": "1", "list": ["a,b"]});
    assert_eq!(values(&ns).await?, expected);
    ns.dynamic("ledger.example.com/v1", "Page").all().absent().await?;
    release.upgrade().set("more", 2).await?;
    expected["more"] = 2.into();
    assert_eq!(values(&ns).await?, expected);
    release.upgrade().reset_values().set("only", 3).await?;
    assert_eq!(values(&ns).await?, json!({"only": 3}));
    release.rollback_to(2).await?;
    assert_eq!(values(&ns).await?, expected);

    assert_eq!(release.test().await.unwrap_err().kind(), ErrorKind::NeverSeen);
    release.uninstall().await?;
    assert_eq!(pod_names(ns.cluster(), ns.name()).await, [""; 0]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_crash_loop_that_helm_takes_for_ready_fails_and_can_be_mended(
    ns: TestNamespace,
) -> kindtest::Result {
    let chart = ledger(&ns).set("script", "sleep 1; echo corrupt; exit 1");
    assert_says(
        &chart.install().patience(BRIEF).await.unwrap_err(),
        &["deployment ledger is stuck", "| corrupt"],
    );
    chart.release().upgrade().set("script", "exec sleep 600").await
}

#[rstest]
#[tokio::test]
async fn a_stuck_hook_ends_the_install_and_teardown_leaves_nothing_outside(
    ns: TestNamespace,
) -> kindtest::Result {
    let chart = ledger(&ns).set("hookImage", UNPULLABLE);
    assert_says(&chart.install().patience(BRIEF).await.unwrap_err(), &["pod prepare is stuck", UNPULLABLE]);
    chart.release().upgrade().set("hookImage", "busybox:1.37").await?;

    let (roles, names) =
        (kube::Api::<ClusterRole>::all(ns.client()), [ns.name().to_owned(), format!("{}-hook", ns.name())]);
    tokio::try_join!(roles.get(&names[0]), roles.get(&names[1]))?;
    ns.close().await?;
    assert_eq!(tokio::try_join!(roles.get_opt(&names[0]), roles.get_opt(&names[1]))?, (None, None));
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_install_that_was_dropped_leaves_no_hook_outside(ns: TestNamespace) -> kindtest::Result {
    tokio::select! {
        installed = ns.helm(fixture_path("charts/balancer")).install() => panic!("{installed:?}"),
        created = ns.services().named("front").created() => created?,
    }
    let (roles, name) = (kube::Api::<ClusterRole>::all(ns.client()), format!("{}-hook", ns.name()));
    roles.get(&name).await?;
    ns.close().await?;
    assert_eq!(roles.get_opt(&name).await?, None);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_helm_refuses_is_a_manifest_error(ns: TestNamespace) {
    for (chart, why) in [
        (ns.helm("./absent"), "not found"),
        (ledger(&ns).values("absent.yaml"), "absent.yaml"),
        (ledger(&ns).name("--help"), "release name"),
    ] {
        let error = chart.install().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Manifest, "{error}");
        assert_says(&error, &[why]);
    }
}

#[rstest]
#[case::a_workload("", "deployment ledger")]
#[case::a_hook(UNPULLABLE, "pod prepare")]
#[tokio::test]
async fn a_timeout_says_what_helm_was_waiting_for(
    sim: TestNamespace,
    #[case] hook_image: &str,
    #[case] cause: &str,
) {
    sim.script([], PodScript::new().fail_to_pull());
    let chart = ledger(&sim).set("hookImage", hook_image);
    // So the cause is there however slow Helm is.
    chart.install().patience(Duration::ZERO).await.unwrap_err();
    let error = chart.release().upgrade().arg("--skip-crds").patient().within(45 * BRIEF).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_says(&error, &["helm upgrade of release ledger", cause, "ImagePull"]);
}

#[rstest]
#[tokio::test]
async fn without_helms_wait_a_workload_may_need_a_hook_and_another_releases_hook_is_no_concern(
    sim: TestNamespace,
) -> kindtest::Result {
    sim.script([], PodScript::new().for_batch_pods().run_for(3 * BRIEF).exit(0));
    sim.script([], PodScript::new().for_batch_pods().for_image(UNPULLABLE).fail_to_pull());
    let late = sim.helm(fixture_path("charts/late")).no_wait().install().patience(2 * BRIEF);
    let other = async {
        sim.pods().named("slow").created().await?;
        ledger(&sim).set("hookImage", UNPULLABLE).install().patience(Duration::ZERO).await
    };
    let (late, other) = tokio::join!(late, other);
    assert_says(&other.unwrap_err(), &["pod prepare is stuck"]);
    late.map(drop)
}

#[rstest]
#[tokio::test]
async fn a_rollback_that_was_stopped_can_be_rolled_back(sim: TestNamespace) -> kindtest::Result {
    let release = ledger(&sim).set("script", "first").install().await?;
    release.upgrade().chart(fixture_path("charts/ledger")).set("script", "second").await?;
    let server = sim.deployments().named("ledger");
    server.rolled_out().await?;
    sim.script([], PodScript::new().fail_to_pull());
    assert_eq!(release.rollback_to(1).patience(BRIEF).await.unwrap_err().kind(), ErrorKind::Stuck);
    release.rollback().await?;
    server.matches("spec: {template: {spec: {containers: [{command: [second]}]}}}").await
}

#[rstest]
#[tokio::test]
async fn a_charts_daemonset_is_simulated(sim: TestNamespace) -> kindtest::Result {
    sim.helm(fixture_path("charts/agent")).install().await?;
    let nodes = sim.simulated_nodes();
    let pod = sim.pods().all().first().await?.object().await?;
    assert_eq!(pod.spec.and_then(|it| it.node_name).as_ref(), nodes.first());
    Ok(())
}
