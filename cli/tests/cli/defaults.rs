//! What is known to be broken fails with no flag, and no secret is shown. `fixtures/defaults/expected.tsv` has the verdicts.

use rstest::rstest;
use support::cli;
use support::objects::*;

use crate::{BINARY, exits, kindtest};

#[rstest]
#[case("misspelled-secret-chart --simulate")]
#[case("service-wrong-selector --simulate")]
#[case("webhook-calls-no-service --simulate")]
#[case("cronjob-missing-secret --simulate")]
#[case("liveness-wrong-path")]
#[case("server-crashes-under-test")]
#[case("privileged --simulate --expect expect/not-privileged.yaml")]
#[case("custom-resource-not-ready --simulate --timeout 20s")]
#[case("api-waits-for-slow-database")]
#[case("password-and-typo-chart --simulate --set password=tr0ub4dor-and-3")]
#[case("password-in-url-chart --simulate --json --set password=tr0ub4dor-and-3")]
#[case("orchard --simulate")]
#[case("template-class-absent --simulate")]
#[case("resource-stalled --simulate --timeout 45s --expect expect/resource-stalled.yaml")]
#[case("service-wrong-selector --simulate --allow service/front")]
#[case("service-wrong-selector --simulate --allow service/frnt")]
#[case("service-wrong-selector --simulate --allow front")]
#[case("cronjob-missing-secret")]
#[case("cronjob-missing-secret --simulate --allow cronjob/* --patience 1s")]
#[case("misspelled-secret-chart --simulate --allow secret/db-logn")]
#[case("custom-resource-not-ready --simulate --allow database/*")]
#[case("service-wrong-selector --simulate --kind-config clusters/admission-plugins.yaml")]
#[case("service-wrong-selector --simulate --kind-config clusters/node-labels.yaml")]
#[case("ports-beside-an-operator --simulate")]
#[case("webhook-port-chart --simulate")]
#[case("slow-starter")]
#[case("default-condition --simulate")]
#[case("cronjob-invalid-image")]
#[case("target-ports --patience 8s")]
#[case("references --simulate --allow-other-namespaces")]
#[case("references --simulate --allow-other-namespaces --test true")]
#[case("wrong-metric --simulate")]
#[case("services-elsewhere --simulate --allow-other-namespaces")]
#[case(r#"ingress-alone --simulate --test "kubectl create serviceaccount web""#)]
#[case(r#"ingress-alone --simulate --test "kubectl create service clusterip web --tcp 81""#)]
#[case(r#"ingress-alone --simulate --test "kubectl create service clusterip web --tcp 80""#)]
#[case(r#"ingress-alone --simulate --test "kubectl create service clusterip web --tcp 80 && kubectl delete service web""#)]
#[case(r#"ingress-alone --simulate --test "kubectl get pods" ingress-beside/monitor.yaml"#)]
#[case(r#"ingress-alone --simulate --test "kubectl get pods" ingress-beside/website.yaml"#)]
#[tokio::test]
async fn is_judged_rightly(#[case] case: &str) {
    cli::check(cli::case(BINARY, "defaults", case)).await;
}

#[rstest]
#[case::in_its_command("TOKEN=Hunter2Hunter2 sh -c 'echo has $TOKEN; exit 1'")]
#[case::in_a_secret_that_it_writes(
    "v=Hunter2; kubectl create secret generic db --from-literal=p=$v$v; echo has $v$v; exit 1"
)]
#[tokio::test]
async fn an_operators_secret_is_shown_nowhere(#[case] operator: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (input, report) = (folder.path().join("blue.json"), folder.path().join("out"));
    std::fs::write(&input, config_map("blue").to_string()).unwrap();
    let mut command =
        kindtest(&["run", "--simulate", "--quiet-time=1m", "--operator", operator, "--report-dir"]);
    let output = exits(1, command.arg(&report).arg(input)).await;
    assert_says(&output, &["has [secret]"]);
    let files = ["junit.xml", "report.json", "index.html"]
        .map(|name| std::fs::read_to_string(report.join(name)).unwrap());
    for text in files.iter().chain([&output]) {
        assert!(!text.contains("Hunter2Hunter2"), "{text}");
    }
}

#[tokio::test]
async fn a_mutating_policy_is_in_force_for_the_next_object() {
    let (_turn, home) = (support::alone(), tempfile::tempdir().unwrap());
    let expected = home.path().join("blue.json");
    std::fs::write(
        &expected,
        merged(config_map("blue"), json!({"data": {"mode": null, "state": "done"}})).to_string(),
    )
    .unwrap();
    let command = |arguments: &[&str]| {
        let mut command = kindtest(arguments);
        command
            .env("KINDTEST_HOME", home.path().join("state"))
            .current_dir(support::fixture_path("defaults/clusters"));
        command
    };
    let mut run = command(&[
        "run",
        "policy-then-object.yaml",
        "--kind-config=mutating-policies.yaml",
        "--timeout=30s",
        "--expect",
    ]);
    let (status, output) = support::child::Child::run(run.arg(expected)).await;
    exits(0, &mut command(&["down"])).await;
    assert!(status.success(), "{output}");
}
