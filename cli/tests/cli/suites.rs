//! A user's own command as the test, and an operator's upgrade. `fixtures/suites/expected.tsv` has the verdicts.

use std::process::Command;

use rstest::rstest;
use support::child::{Child, Signal};
use support::{assert_says, cli, fixture_path};

use crate::{BINARY, exits, kindtest};

#[rstest]
#[case(r#"blue --simulate --operator ./operator --test "./steps scales-down" --crash-test --round crash:delete:configmaps:1"#)]
#[case(r#"blue --simulate --operator "./operator hasty" --test "./steps scales-down" --crash-test --round crash:patch:configmaps:2 --patience 1s"#)]
#[case(r#"blue --simulate --operator ./watcher --test "./steps blinks" --crash-test --round stale:patch:configmaps:2"#)]
#[case(r#"blue --simulate --operator ./watcher --test "./steps blinks" --crash-test --round missed:watch:configmaps:1 --patience 1s"#)]
#[case(r#"blue --simulate --earlier-operator ./operator --operator "./operator newer""#)]
#[case("blue --simulate --earlier-operator ./keeper --operator ./keeper")]
#[case(r#"blue --simulate --earlier-operator ./keeper --operator "./keeper renames""#)]
#[case(r#"blue --simulate --earlier-operator ./keeper --operator "./keeper forgets""#)]
#[case(r#"blue --simulate --earlier-operator ./keeper --operator "echo flag unknown; exit 2""#)]
#[case(r#"blue --simulate --test "./steps ignores-a-failure""#)]
#[case(r#"blue --simulate --test "./steps says-little""#)]
#[case("blue --simulate --test true")]
#[case(r#"blue --simulate --test "./steps cleans-up""#)]
#[case(r#"blue --test "./steps crashes""#)]
#[case(r#"blue --simulate --test "./steps breaks-and-mends""#)]
#[case(r#"blue --simulate --test "./steps scales-what-cannot-start""#)]
#[case(r#"blue --simulate --test "./steps replaces-a-job""#)]
#[case(r#"blue --simulate --test "./steps deletes""#)]
#[case(r#"blue --simulate --test "./steps deletes-what-is-held""#)]
#[case(r#"blue --simulate --test "./steps hangs-on-a-finalizer""#)]
#[case(r#"blue --simulate --test "./steps installs-a-webhook""#)]
#[case(r#"blue --simulate --test "./steps is-accepted""#)]
#[case(r#"blue --simulate --test "./steps misspells-a-flag""#)]
#[case(r#"blue --simulate --test "./steps misspells-a-file""#)]
#[case(r#"blue --simulate --test "./steps gives-up-on-a-step""#)]
#[case(r#"blue --simulate --test "./steps has-made-nothing""#)]
#[case(r#"blue --simulate --test "./steps hangs" --timeout 15s"#)]
#[case(r#"blue --simulate --test "./steps changes-its-context""#)]
#[case(r#"blue --simulate --test "./steps asks-in-every-way""#)]
#[case(r#"blue --simulate --test "./steps asks-for-what-is-not-so""#)]
#[case(r#"blue --test "./steps reads-a-log""#)]
#[case(r#"blue --simulate --test "./steps uses-a-token""#)]
#[case(r#"blue --simulate --test "./steps leaves-it-stuck""#)]
#[case(r#"blue --simulate --test "./steps assumes-default""#)]
#[tokio::test]
async fn is_judged_rightly(#[case] case: &str) {
    cli::check(cli::case(BINARY, "suites", case)).await;
}

fn test(command: &str) -> Command {
    let mut run = kindtest(&["run", "--simulate", "--test", command]);
    run.current_dir(fixture_path("suites"));
    run
}

#[tokio::test]
async fn a_kind_is_the_tests_own_and_not_a_neighbours_of_that_name() {
    // The server lists groups by their names, so this one comes first.
    let mut neighbour = Child::start(&mut test(
        "sed s/suites/a-neighbour/ widget.yaml | kubectl apply -f - && \
         kubectl wait crd/widgets.a-neighbour.example.com --for condition=Established && exec sleep 600",
    ));
    neighbour.says("condition met").await;
    cli::check(cli::case(BINARY, "suites", r#"blue --simulate --test "./steps is-not-heard""#)).await;
    neighbour.signal(Signal::TERM);
    neighbour.finish().await;
}

#[tokio::test]
async fn two_runs_that_want_one_namespace_take_turns() {
    let command = "kubectl delete namespace suite-of-its-own --ignore-not-found; ./steps owns-a-namespace";
    let (mut one, mut other) = (test(command), test(&format!("{command} # another")));
    for output in <[_; 2]>::from(tokio::join!(exits(0, &mut one), exits(0, &mut other))) {
        assert_says(&output, &["successfully rolled out"]);
    }
}

#[tokio::test]
async fn what_it_does_in_default_is_simulated_and_undone() {
    exits(0, &mut test("./steps works-in-default")).await;
    let look = "kubectl -n default get sts,ds,pods,pvc -o name && kubectl get namespace default -o yaml";
    let left = exits(0, &mut test(look)).await;
    assert!(!left.contains("suites-") && !left.contains("kindtest/simulated"), "{left}");
}

#[tokio::test]
async fn its_kubeconfig_can_have_default_for_its_namespace() {
    let command = "./steps assumes-default && kubectl create configmap suite-at-home -o yaml";
    for _ in 0..2 {
        assert_says(&exits(0, test(command).arg("--namespace=default")).await, &["namespace: default"]);
    }
}

#[tokio::test]
async fn a_chart_gets_the_namespace_that_it_makes_once_another_run_has_left_it() {
    let run = |flags: &[&str]| {
        let mut run = kindtest(&["run", "own-namespace", "--simulate", "--allow-other-namespaces"]);
        Child::start(run.args(flags).current_dir(fixture_path("suites")))
    };
    let mut first = run(&["--test", "echo is holding; sleep 600"]);
    first.says("is holding").await;
    let mut second = run(&[]);
    second.says("waits for its turn").await;
    first.signal(Signal::TERM);
    let ((status, output), _) = tokio::join!(second.finish(), first.finish());
    assert!(status.success(), "{output}");
}

#[tokio::test]
async fn a_copy_waits_before_it_starts_and_lets_the_first_have_the_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let command = format!(
        "echo has begun; until test -e {}/go; do sleep 0.1; done; kubectl -n default create job of-a-copy --image example.com/a:1",
        folder.path().display()
    );
    let mut first = Child::start(&mut test(&command));
    first.says("has begun").await;
    let report = folder.path().join("report");
    let mut second = Child::start(test(&command).arg("--report-dir").arg(&report));
    second.says("the same test command").await;
    std::fs::write(folder.path().join("go"), "").unwrap();
    for (status, output) in <[_; 2]>::from(tokio::join!(first.finish(), second.finish())) {
        assert!(status.success(), "{output}");
    }
    assert_says(&std::fs::read_to_string(report.join("index.html")).unwrap(), &[r#""turn_waits":[{"#]);
}

#[tokio::test]
async fn what_several_requests_make_at_once_is_removed() {
    exits(0, &mut test("./steps races")).await;
    let sim = kindtest::TestNamespace::builder().simulated().create().await.unwrap();
    let kubeconfig = sim.cluster().kubeconfig().unwrap();
    let mut list = Command::new("kubectl");
    let left =
        exits(0, list.args(["get", "clusterroles", "-o", "name", "--kubeconfig"]).arg(kubeconfig)).await;
    assert!(left.contains("cluster-admin") && !left.contains("suite-that-races"), "{left}");
}

#[tokio::test]
async fn what_a_killed_run_has_made_makes_way() {
    let make = "kubectl create namespace suite-that-is-killed && kubectl create clusterrole suite-that-is-killed --verb get --resource pods";
    let (status, _) = Child::run(&mut test(&format!("{make} && kill -9 $PPID"))).await;
    assert_eq!(status.code(), None);
    exits(0, &mut test(make)).await;
}

#[tokio::test]
async fn its_steps_and_its_writes_are_in_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let command = "./steps owns-a-namespace | sed s/own/-/; kindtest ready -n suite-of-its-own";
    exits(0, test(command).arg("--report-dir").arg(folder.path())).await;
    let read = |file| std::fs::read_to_string(folder.path().join(file)).unwrap();
    assert_says(&read("junit.xml"), &[r#"name="step 1 (ready)""#, r#"name="the test""#]);
    assert_says(&read("report.json"), &[r#""request": "create clusterroles.rbac.authorization.k8s.io""#]);
    assert_says(&read("events.txt"), &["deployment web: ScalingReplicaSet"]);
}

#[rstest]
#[case(&["expect", "-"])]
#[case(&["ready"])]
#[case(&["rejects", "job.yaml"])]
#[case(&["settled"])]
#[tokio::test]
async fn a_step_outside_a_run_says_so(#[case] words: &[&str]) {
    assert_says(&exits(2, &mut kindtest(words)).await, &["kindtest run --test"]);
}
