//! Signals, crashes, kept namespaces and finalizers.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use futures::FutureExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kindtest::prelude::*;
use rstest::rstest;
use support::child::{Child, Signal, told};
use support::proxy::{Fault, Proxy};
use support::{FOREVER, assert_emptied, assert_says, node, pod_names};

use crate::{Machine, passes, under, victim};

/// All at once, since this test needs the machine to itself: teardown after a signal has only 8 s.
#[tokio::test]
async fn a_signal_tears_down_every_namespace_and_is_raised_again() {
    let (_alone, cluster) = (support::alone(), &Cluster::shared().await.unwrap());
    let blocked = async |mut command: Command, signals: &[Signal]| {
        let mut child = Child::start(&mut command);
        let namespace = child.says("namespace=").await;
        for signal in signals {
            child.signal(*signal);
        }
        assert_eq!(child.finish().await.0.signal(), signals.last().map(|signal| signal.as_raw()));
        vec![namespace]
    };
    let waiting = async {
        let mut child = Child::start(&mut victim("waits_and_then_asks_for_more"));
        let namespaces = vec![child.says("second=").await, child.says("both=").await];
        child.signal(Signal::TERM);
        let (status, output) = child.finish().await;
        assert_eq!((status.signal(), told(&output, "further").as_str()), (Some(15), "Err(Cancelled)"));
        namespaces
    };
    let emptied = async |namespaces: Vec<String>| {
        for namespace in namespaces {
            assert_emptied(cluster, &namespace).await;
        }
    };
    tokio::join!(
        blocked(victim("blocks"), &[Signal::HUP]).then(emptied),
        blocked(under(&["nohup"], &victim("blocks")), &[Signal::HUP, Signal::INT]).then(emptied),
        // It passes a signal on twice: to its child, and to their process group.
        blocked(under(&["timeout", "600"], &victim("blocks")), &[Signal::TERM]).then(emptied),
        waiting.then(emptied),
    );
}

#[rstest]
#[case("before", None)]
#[case("during", None)]
#[case("never", Some(15))]
#[tokio::test]
async fn after_the_last_namespace_sigterm_is_the_programs_own(
    #[case] handler: &str,
    #[case] dies_of: Option<i32>,
) {
    let mut child = Child::start(victim("outlives_its_namespace").env("HANDLER", handler));
    child.says("closed=").await;
    child.signal(Signal::TERM);
    let (status, output) = child.finish().await;
    assert_eq!((status.signal(), status.success()), (dies_of, dies_of.is_none()), "{output}");
}

#[rstest]
#[tokio::test]
async fn the_watchdogs_variable_does_not_keep_a_test_from_running(
    #[values("", "kindtest-0123456789", "/dev/null", "/absent/kindtest-0123456789.watchdog")] value: &str,
) {
    passes(victim("does_nothing").env("KINDTEST_WATCHDOG_FOR", value)).await;
}

#[tokio::test]
async fn a_signal_ends_even_a_blocked_teardown_before_nextest_would() {
    let (_alone, machine) = (support::alone(), Machine::new().await);
    let mut child = Child::start(machine.victim("is_held_by_a_finalizer").env("ENDING", "block"));
    child.says("namespace=").await;
    child.signal(Signal::TERM);
    let before_sigkill = Context::new().with_deadline(std::time::Instant::now() + Duration::from_secs(10));
    assert_eq!(before_sigkill.run("its end", child.finish()).await.unwrap().0.signal(), Some(15));
    passes(machine.victim("sweeps").env("ALL", "1")).await;
}

#[tokio::test]
async fn after_a_signal_pods_do_not_wait_for_a_hook() {
    let (_alone, cluster) = (support::alone(), Cluster::shared().await.unwrap());
    let mut child = Child::start(&mut victim("blocks_in_a_hook"));
    let namespace = child.says("namespace=").await;
    child.signal(Signal::TERM);
    assert_eq!(child.finish().await.0.signal(), Some(15));
    assert_emptied(&cluster, &namespace).await;
}

#[tokio::test]
async fn after_a_signal_pods_do_not_wait_for_a_slow_search() {
    let (_alone, machine) = (support::alone(), Machine::new().await);
    let proxy = Proxy::to(&machine.cluster);
    let mut command = machine.victim("blocks_after_handing_out_its_kubeconfig");
    let mut child = Child::start(command.env("KINDTEST_KUBECONFIG", proxy.kubeconfig()));
    child.says("namespace=").await;
    proxy.harm(&["GET", "/clusterroles"], usize::MAX, Fault::Hang);
    child.signal(Signal::TERM);
    child.finish().await;
    let requests = proxy.requests();
    proxy.heal();
    passes(machine.victim("sweeps").env("KINDTEST_KUBECONFIG", proxy.kubeconfig())).await;
    assert!(requests.iter().any(|it| it.contains("/clusterroles")), "{requests:#?}");
    assert!(requests.iter().any(|it| it.starts_with("DELETE") && it.contains("/pods")), "{requests:#?}");
}

#[tokio::test]
async fn a_second_signal_does_not_wait_for_teardown() {
    let (_alone, machine) = (support::alone(), Machine::new().await);
    let mut child = Child::start(machine.victim("is_held_by_a_finalizer").env("ENDING", "block"));
    let namespace = child.says("namespace=").await;
    child.signal(Signal::TERM);
    let maps = kube::Api::<ConfigMap>::namespaced(machine.cluster.client().unwrap(), &namespace);
    let has_begun = async || Ok(maps.get("held").await?.metadata.deletion_timestamp);
    Context::new().poll_until("teardown", Duration::from_millis(10), has_begun).await.unwrap();
    child.signal(Signal::INT);
    assert_eq!(child.finish().await.0.signal(), Some(2));
    passes(machine.victim("sweeps").env("ALL", "1")).await;
    assert_emptied(&machine.cluster, &namespace).await;
}

#[rstest]
#[case::killed("blocks", Some(Signal::KILL), "asks_for_a_namespace")]
#[case::aborted("aborts", None, "sweeps")]
#[case::with_the_handler_off("blocks", Some(Signal::TERM), "sweeps")]
#[tokio::test]
async fn what_a_dead_test_left_is_removed(
    #[case] test: &str,
    #[case] signal: Option<Signal>,
    #[case] next: &str,
) {
    let machine = Machine::new().await;
    let mut child = Child::start(machine.victim(test).env("KINDTEST_SIGNALS", "off"));
    let namespace = child.says("namespace=").await;
    signal.inspect(|signal| child.signal(*signal));
    child.finish().await;
    assert_eq!(node::containers(&machine.cluster, &namespace).len(), 2);
    assert_says(&machine.passes(next).await, &[&namespace]);
    assert_emptied(&machine.cluster, &namespace).await;
    assert_eq!(machine.namespace_locks(), 0);
}

#[tokio::test]
async fn a_sweep_spares_the_living_the_kept_and_other_machines() {
    let (ours, theirs) = (Machine::new().await, Machine::new().await);
    let (mut living, mut foreign) =
        (Child::start(&mut ours.victim("blocks")), Child::start(&mut theirs.victim("aborts")));
    let kept = passes(ours.victim("ends_as_told").env("ENDING", "pass").env("KINDTEST_KEEP", "always")).await;
    let spared =
        [living.says("namespace=").await, told(&kept, "namespace"), foreign.says("namespace=").await];
    foreign.finish().await;
    assert_eq!(told(&ours.passes("sweeps").await, "swept"), "");
    for namespace in &spared {
        assert_eq!(node::containers(&ours.cluster, namespace).len(), 2, "{namespace}");
    }
    assert_eq!(told(&passes(ours.victim("sweeps").env("ALL", "1")).await, "swept"), spared[1]);
    drop(living);
    tokio::join!(ours.passes("sweeps"), theirs.passes("sweeps"));
}

#[rstest]
#[case("pass", false)]
#[case("error", true)]
#[case("panic", true)]
#[tokio::test]
async fn keep_failed_keeps_only_what_failed(#[case] ending: &str, #[case] is_kept: bool) {
    let machine = Machine::new().await;
    let (status, output) =
        Child::run(machine.victim("ends_as_told").env("ENDING", ending).env("KINDTEST_KEEP", "failed")).await;
    let namespace = told(&output, "namespace");
    assert_eq!(status.success(), !is_kept, "{output}");
    assert_eq!(pod_names(&machine.cluster, &namespace).await.len(), usize::from(is_kept));
    if is_kept {
        let look = output.split_once("look:").unwrap().1.lines().next().unwrap();
        assert_says(&duct::cmd!("sh", "-c", look).read().unwrap(), &["job.batch/endless"]);
        passes(machine.victim("sweeps").env("ALL", "1")).await;
    }
}

/// Both at once, so that the 30 s pass only once.
#[tokio::test]
async fn a_finalizer_fails_the_test_and_force_strips_it() {
    tokio::join!(held_by_a_finalizer("pass", &[]), held_by_a_finalizer("panic", &["on purpose"]));
}

async fn held_by_a_finalizer(ending: &str, also: &[&str]) {
    let machine = Machine::new().await;
    let (status, output) = Child::run(
        machine.victim("is_held_by_a_finalizer").env("ENDING", ending).env("KINDTEST_TIMEOUT_SCALE", "1"),
    )
    .await;
    assert_eq!(status.code(), Some(101), "{output}");
    assert_says(&output, also);
    assert_says(
        &output,
        &[
            "could not be emptied in 3",
            "pod stuck-finalizer-",
            "held by finalizer example.com/hold",
            "configmap held is held by finalizer example.com/map",
        ],
    );
    passes(machine.victim("sweeps").env("ALL", "1")).await;
    let namespaces = kindtest::Manager::<Namespace>::new(machine.cluster.client().unwrap(), "");
    namespaces.named(&told(&output, "namespace")).absent().await.unwrap();
}

#[rstest]
#[case::already_terminating(600)]
#[case::deleted_by_force(0)]
#[tokio::test]
async fn a_pod_that_the_test_deleted_itself_does_not_outlive_it(
    ns: TestNamespace,
    #[case] grace: u32,
) -> kindtest::Result {
    ns.pods()
        .create(PodBuilder::new("pod").shell(FOREVER).pod_spec(json!({"terminationGracePeriodSeconds": 600})))
        .await?
        .started()
        .await?;
    support::raw::<k8s_openapi::api::core::v1::Pod>(&ns)
        .delete("pod", &kube::api::DeleteParams::default().grace_period(grace))
        .await?;
    let (cluster, name) = (ns.cluster().clone(), ns.name().to_owned());
    ns.close().await?;
    let filter = format!(
        r#"labels."io.kubernetes.pod.namespace"=={name},labels."io.kubernetes.container.name"==main"#
    );
    assert_eq!(node::running(&node::nodes(cluster.name())[0], &filter), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn helm_dies_with_its_test_and_its_hook_is_swept() {
    let machine = Machine::new().await;
    let mut child = Child::start(&mut machine.victim("waits_for_helm"));
    let namespace = child.says("namespace=").await;
    let is_running = || duct::cmd!("pgrep", "-f", format!("^helm .*{namespace}")).stdout_null().run().is_ok();
    assert!(is_running());
    child.signal(Signal::KILL);
    child.finish().await;
    crate::until("Helm to end", || !is_running()).await;
    machine.passes("sweeps").await;
    let roles = kindtest::Manager::dynamic(
        machine.cluster.client().unwrap(),
        "",
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
    );
    roles.named(&format!("{namespace}-hook")).absent().await.unwrap();
}

#[tokio::test]
async fn sixteen_tests_fit_into_the_descriptors_that_macos_allows() {
    let machine = Machine::new().await;
    let mut command = machine.victim("runs_sixteen_tests_at_once");
    passes(&mut under(
        &["sh", "-c", r#"ulimit -Sn 256 && exec "$@""#, "sh"],
        command.env("KINDTEST_PARALLEL", "16"),
    ))
    .await;
}
