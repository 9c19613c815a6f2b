//! Tests that the others run as child processes.

use std::path::Path;

use kindtest::prelude::*;
use kindtest::{ClusterBuilder, Sweep};
use rstest::rstest;
use support::child::tell;
use support::{FOREVER, case};
use tokio::signal::unix::{SignalKind, signal};

async fn run_a_pod(ns: &TestNamespace) -> kindtest::Result {
    let stubborn =
        JobBuilder::new("endless").shell(FOREVER).pod_spec(json!({"terminationGracePeriodSeconds": 600}));
    ns.jobs().create_and_run(stubborn).await?;
    tell("namespace", ns.name());
    Ok(())
}

/// Waits for the file that a variable names, if it is set.
async fn await_file(variable: &str) {
    if let Ok(path) = std::env::var(variable) {
        crate::until(variable, || Path::new(&path).exists()).await;
    }
}

fn block() -> ! {
    loop {
        std::thread::park();
    }
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn passes(ns: TestNamespace) -> kindtest::Result {
    tell("cluster", ns.cluster().name());
    tell("namespace", ns.name());
    ns.jobs()
        .create_and_complete(JobBuilder::new("dns").shell("nslookup kubernetes.default.svc.cluster.local"))
        .await
        .map(drop)
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn blocks(ns: TestNamespace) {
    tell("cluster", ns.cluster().name());
    run_a_pod(&ns).await.unwrap();
    block();
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn blocks_in_a_hook(ns: TestNamespace) {
    let hook = json!({"lifecycle": {"postStart": {"exec": {"command": ["sleep", "600"]}}}});
    crate::hold_up_the_kubelet(&ns, hook, "Started").await.unwrap();
    tell("namespace", ns.name());
    block();
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn blocks_after_handing_out_its_kubeconfig(ns: TestNamespace) {
    ns.kubeconfig().unwrap();
    run_a_pod(&ns).await.unwrap();
    block();
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn waits_and_then_asks_for_more(ns: TestNamespace) {
    let second = TestNamespace::create().await.unwrap();
    tell("second", second.name());
    tokio::try_join!(run_a_pod(&second), run_a_pod(&ns)).unwrap();
    tell("both", ns.name());
    let _ = ns.jobs().named("endless").completed().await;
    tell("further", &format!("{:?}", TestNamespace::create().await.map_err(|error| error.kind())));
    block();
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn aborts(ns: TestNamespace) {
    run_a_pod(&ns).await.unwrap();
    std::process::abort();
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn ends_as_told(ns: TestNamespace) -> kindtest::Result {
    run_a_pod(&ns).await?;
    let expected = ns.jobs().named("typo").gone().await.unwrap_err();
    match std::env::var("ENDING").unwrap().as_str() {
        "panic" => panic!("on purpose"),
        "error" => Err(expected),
        _ => Ok(()),
    }
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn is_held_by_a_finalizer(ns: TestNamespace) {
    let held = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "held", "finalizers": ["example.com/map"]}});
    ns.jobs().create_and_complete(case("stuck-finalizer").and(held)).await.unwrap();
    tell("namespace", ns.name());
    match std::env::var("ENDING").unwrap().as_str() {
        "panic" => panic!("on purpose"),
        "block" => block(),
        _ => {}
    }
}

#[tokio::test]
#[ignore = "a child process"]
async fn sweeps() -> kindtest::Result {
    let sweep =
        if std::env::var_os("ALL").is_some() { Sweep::default().force().kept() } else { Sweep::default() };
    tell("swept", &Cluster::shared().await?.sweep(sweep).await?.join(" "));
    Ok(())
}

#[tokio::test]
#[ignore = "a child process"]
async fn deletes_its_clusters() -> kindtest::Result {
    for cluster in Cluster::list().await? {
        cluster.delete().await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "a child process"]
async fn starts_from_a_config() -> kindtest::Result {
    let start = || {
        tokio::task::spawn(
            Cluster::builder().kind_config(std::env::var("CONFIG").unwrap()).start().into_future(),
        )
    };
    let (one, other) = tokio::try_join!(start(), start()).unwrap();
    let one = one?;
    assert_eq!(one.name(), other?.name());
    tell("cluster", one.name());
    Ok(())
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn floods_its_log(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create(JobBuilder::new("flood").shell(&std::env::var("SCRIPT").unwrap())).await?;
    // The kubelet rotates a log that grows, so the flood must not begin before its head has been read.
    job.log_line("first").await?;
    // The container may end before the command has, which kills it.
    drop(job.pods().first().await?.exec(["touch", "/tmp/go"]).await);
    let error = job.completed().within(Duration::from_mins(4)).await.unwrap_err();
    std::fs::write(std::env::var("LOG").unwrap(), job.logs().await?)?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    tell("peak", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim());
    Err(error)
}

/// Its cluster is made from the kind config `CONFIG`, if that is set. It asks for it exclusively if
/// `EXCLUSIVE` is set. If `RELEASE` is set, it keeps the namespace until that file exists.
#[tokio::test]
#[ignore = "a child process"]
async fn asks_for_a_namespace() -> kindtest::Result {
    let cluster = std::env::var("CONFIG").iter().fold(Cluster::builder(), ClusterBuilder::kind_config);
    let builder = TestNamespace::builder().cluster(cluster);
    let builder = if std::env::var_os("EXCLUSIVE").is_some() { builder.exclusive() } else { builder };
    let ns = builder.create().await?;
    tell("cluster", ns.cluster().name());
    tell("namespace", ns.name());
    await_file("RELEASE").await;
    Ok(())
}

#[rstest]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a child process"]
async fn needs_more_namespaces_and_a_child(ns: TestNamespace) -> kindtest::Result {
    tell("namespace", ns.name());
    await_file("GO").await;
    let _same_thread = TestNamespace::create().await?;
    let _in_a_task = tokio::spawn(async { TestNamespace::create().await }).await.unwrap()?;
    let _on_a_thread = std::thread::spawn(|| TestNamespace::builder().create_blocking()).join().unwrap()?;
    crate::passes(&mut crate::victim("asks_for_a_namespace")).await;
    assert_eq!(TestNamespace::builder().exclusive().create().await.unwrap_err().kind(), ErrorKind::Usage);
    ns.close().await
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn waits_a_tenth_of_a_second(ns: TestNamespace) -> kindtest::Result {
    ns.jobs().create_and_complete(case("succeeds")).within(Duration::from_millis(100)).await.map(drop)
}

/// `HANDLER` says whether it listens for SIGTERM itself, from `before` its first namespace or `during` it.
#[tokio::test]
#[ignore = "a child process"]
async fn outlives_its_namespace() -> kindtest::Result {
    let listen =
        |when| (std::env::var("HANDLER").unwrap() == when).then(|| signal(SignalKind::terminate()).unwrap());
    let before = listen("before");
    let ns = TestNamespace::create().await?;
    let mut own = before.or_else(|| listen("during"));
    ns.close().await?;
    tell("closed", "");
    let Some(own) = &mut own else { block() };
    own.recv().await;
    // kindtest still works, and would have ended the process by the time that this is done.
    TestNamespace::create().await?.close().await
}

#[tokio::test]
#[ignore = "a child process"]
async fn drains_a_node() -> kindtest::Result {
    let create = || TestNamespace::builder().exclusive().create();
    let (one, other) = (create().await?, create().await?);
    one.drain(&std::env::var("NODE").unwrap()).await?;
    tell("drained", "");
    await_file("RELEASE").await;
    tokio::try_join!(one.close(), other.close()).map(drop)
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn installs_a_chart(ns: TestNamespace) -> kindtest::Result {
    let chart = ns.helm(support::fixture_path("applications/shop-chart")).arg("--no-hooks");
    chart.set("role", std::env::var("ROLE").unwrap()).install().await?;
    tell("installed", "");
    if std::env::var_os("BLOCK").is_some() { block() } else { Ok(()) }
}

#[tokio::test]
#[ignore = "a child process"]
async fn opens_many_namespaces() -> kindtest::Result {
    let mut namespaces = Vec::new();
    for _ in 0..6 {
        namespaces.push(TestNamespace::create().await?);
    }
    Ok(())
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn creates_many_objects(ns: TestNamespace) -> kindtest::Result {
    let map = |number: u32| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("map-{number}")}});
    ns.apply((0..200).map(map).fold(Manifest::default(), Manifest::and)).await.map(drop)
}

#[test]
#[ignore = "a child process"]
fn does_nothing() {}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn waits_for_helm(ns: TestNamespace) -> kindtest::Result {
    let chart = ns.helm(support::fixture_path("charts/balancer")).arg("--description").arg(ns.name());
    let hooked =
        async { ns.services().named("front").created().await.map(|()| tell("namespace", ns.name())) };
    tokio::try_join!(chart.install(), hooked).map(drop)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a child process"]
async fn runs_sixteen_tests_at_once() {
    let all_running = std::sync::Arc::new(tokio::sync::Barrier::new(16));
    let mut tests = tokio::task::JoinSet::<kindtest::Result>::new();
    for all_running in std::iter::repeat_n(all_running, 16) {
        tests.spawn(async move {
            let ns = TestNamespace::create().await?;
            ns.jobs().create(JobBuilder::new("job").shell(FOREVER)).await?.log_line("up").await?;
            all_running.wait().await;
            ns.close().await
        });
    }
    while let Some(outcome) = tests.join_next().await {
        outcome.unwrap().unwrap();
    }
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn holds_for_ten_seconds_within_twenty(sim: TestNamespace) -> kindtest::Result {
    let web = sim.deployments().create(support::server("Deployment", "web", FOREVER, &json!({}))).await?;
    web.ready().await?;
    let began = std::time::Instant::now();
    let hold =
        tokio::spawn(web.stays_ready(Duration::from_secs(10)).within(Duration::from_secs(20)).into_future());
    // Both are sent in order, so the hold has begun when this is answered.
    web.stays_ready(Duration::ZERO).await?;
    tell("holding", "");
    hold.await.unwrap()?;
    tell("took", &began.elapsed().as_secs().to_string());
    Ok(())
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn applies_twenty_objects(ns: TestNamespace) -> kindtest::Result {
    let maps = (0..20).map(|number| support::objects::config_map(&format!("map-{number}")));
    ns.apply(maps.fold(Manifest::default(), Manifest::and)).await.map(drop)
}
