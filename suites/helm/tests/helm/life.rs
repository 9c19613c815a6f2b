//! A chart's whole life: what an upgrade destroys, and the uninstall. `fixtures/releases/expected.tsv` has the verdicts.

use std::process::Command;

use k8s_openapi::api::core::v1::Namespace;
use kindtest::{Finding, Outcome, Run};
use serde_json::Value;
use support::objects::*;

use crate::{BINARY, exits, kindtest};

#[rstest]
#[case("install-hook-broken-chart --simulate --upgrade-from earlier-chart")]
#[case("earlier-chart --simulate --upgrade-from broken-base-chart")]
#[case("crd-moved --simulate --upgrade-from before/crd-moved")]
#[case("claim-renamed --simulate --upgrade-from before/claim-renamed")]
#[case("claim-renamed --simulate --upgrade-from before/claim-renamed --allow persistentvolumeclaim/uploads")]
#[case("workload-becomes-hook --simulate --upgrade-from before/workload-becomes-hook")]
#[case("password-regenerated --simulate --upgrade-from before/password-regenerated")]
#[case("claim-template-label --simulate --upgrade-from before/claim-template-label")]
#[case("claim-as-hook --simulate --timeout 45s --upgrade-from before/claim-as-hook")]
#[case("resource-unready-chart --simulate --timeout 45s")]
#[case("delete-hook-broken-chart --simulate")]
#[case("hook-role-left --simulate")]
#[case("stale-archive-chart --simulate")]
#[case("values-left-out-chart --simulate --each-values values-left-out-chart/ci")]
#[case("old-api-version-chart --simulate --each-values old-api-version-chart/ci")]
#[case("replicas-on-distinct-nodes --simulate")]
#[case("replicas-on-distinct-nodes --simulate --nodes 1")]
#[case("home-namespace-chart --simulate")]
#[case("home-namespace-chart --simulate --namespace reports-mesh-system")]
#[case("secret-from-certificate --simulate")]
#[case("crd-moved --simulate --upgrade-from absent-chart")]
#[case("earlier-chart --simulate --namespace kube-public")]
#[case("earlier-chart --simulate --namespace Mesh")]
#[case("earlier-chart --simulate --nodes 0")]
#[case("secret-from-certificate --simulate --no-assume --patience 1s")]
#[case("password-regenerated --upgrade-from before/password-regenerated --allow secret/db-login")]
#[tokio::test]
async fn is_judged_rightly(#[case] case: &str) {
    support::cli::check(support::cli::case(BINARY, "releases", case)).await;
}

fn simulated(chart: &Chart) -> Command {
    let mut command = kindtest(&["run", "--simulate", "--patience=3s"]);
    command.arg(chart.0.path());
    command
}

fn web(more: Value) -> Chart {
    Chart::new("shop").object("templates/web.yaml", workload("Deployment", "web", FOREVER, more))
}

fn database(name: &str, annotations: &Value) -> Chart {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim = json!({"metadata": {"name": "data", "annotations": annotations}, "spec": spec});
    let mount = with_container(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    let set = workload(
        "StatefulSet",
        name,
        FOREVER,
        merged(mount, json!({"spec": {"volumeClaimTemplates": [claim]}})),
    );
    Chart::new("shop").object("templates/db.yaml", set)
}

#[rstest]
#[case(json!({}), 1, "leaves persistentvolumeclaim data-db-0 to no workload: statefulset db had its data there")]
#[case(json!({"helm.sh/resource-policy": "keep"}), 0, "warning persistentvolumeclaim data-db-0: it is marked to be kept, but")]
#[tokio::test]
async fn a_renamed_statefulset_loses_its_claims(
    #[case] annotations: Value,
    #[case] code: i32,
    #[case] text: &str,
) {
    let (old, new) = (database("db", &annotations), database("database", &annotations));
    assert_says(&exits(code, simulated(&new).arg("--upgrade-from").arg(old.0.path())).await, &[text]);
}

#[tokio::test]
async fn an_upgrade_may_not_delete_a_namespace() {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: '{{ .Release.Namespace }}-jobs'} }";
    let (old, new) = (web(json!({})).file("templates/jobs.yaml", &namespace), web(json!({})));
    let output = exits(1, simulated(&new).arg("--upgrade-from").arg(old.0.path())).await;
    assert_says(&output, &["the upgrade has deleted namespace", "--allow namespace/", "PASS fresh"]);
}

#[tokio::test]
async fn the_delete_hooks_have_verdicts_and_the_report_has_what_was_uninstalled() -> kindtest::Result {
    let hook = |name, event| as_hook(json_of(JobBuilder::new(name)), event);
    let chart = web(json!({}))
        .object("templates/settings.yaml", config_map("settings"))
        .object("templates/drain.yaml", hook("drain", "pre-delete"))
        .object("templates/purge.yaml", hook("purge", "post-delete"));
    let report = tempfile::tempdir()?;
    let findings = Run::new([chart.0.path()]).simulate().report_dir(report.path()).await?;
    let passed: Vec<_> =
        findings.all().filter(|it| it.outcome() == Outcome::Passed).map(Finding::subject).collect();
    assert!(passed.contains(&"job drain") && passed.contains(&"job purge"), "{findings:?}");
    assert_eq!(findings.tally(), "5 of 5 passed");
    assert_says(&std::fs::read_to_string(findings.report().unwrap())?, &[r#""name": "settings""#]);
    Ok(())
}

/// Were the grace period sat out, the uninstall could not end within the run's timeout.
#[tokio::test]
async fn an_uninstall_gives_pods_no_grace_period_and_leaves_none_elsewhere() -> kindtest::Result {
    let elsewhere = TestNamespace::create().await?;
    let deaf = with_pod(json!({"terminationGracePeriodSeconds": 600}));
    let agent = merged(
        workload("Deployment", "agent", "sleep 600", deaf.clone()),
        json!({"metadata": {"namespace": elsewhere.name()}}),
    );
    let chart = Chart::new("shop")
        .object("templates/web.yaml", workload("Deployment", "web", "sleep 600", deaf))
        .object("templates/agent.yaml", agent);
    Run::new([chart.0.path()]).await?;
    assert_eq!(support::pod_names(elsewhere.cluster(), elsewhere.name()).await, [""; 0]);
    Ok(())
}

#[rstest]
#[case::with_real_pods(&[], 1, "configmap held cannot be uninstalled: nothing clears its finalizer example.com/hold")]
#[case::simulated(&["--simulate"], 0, "SKIP the deletion of configmap held")]
#[tokio::test]
async fn what_a_finalizer_holds_is_not_uninstalled(
    #[case] flags: &[&str],
    #[case] code: i32,
    #[case] text: &str,
) {
    let held = merged(config_map("held"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let chart = web(json!({})).object("templates/held.yaml", held);
    assert_says(&exits(code, kindtest(&["run"]).args(flags).arg(chart.0.path())).await, &[text]);
}

/// Only Helm 3 waits for its address.
#[tokio::test]
async fn a_simulated_load_balancer_holds_nothing_up() {
    let spec = json!({"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
    exits(0, &mut simulated(&web(json!({})).object("templates/service.yaml", service))).await;
}

#[tokio::test]
async fn simulated_replicas_spread_over_three_zones() {
    let apart = json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {}});
    let pod =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}});
    let replicas = |count| web(merged(with_pod(pod.clone()), json!({"spec": {"replicas": count}})));
    exits(0, &mut simulated(&replicas(3))).await;
    assert_says(&exits(1, simulated(&replicas(4)).arg("--nodes=4")).await, &["anti-affinity"]);
}

#[tokio::test]
async fn runs_that_want_one_namespace_take_turns_even_with_one_that_was_kept() -> kindtest::Result {
    let (chart, name) = (web(json!({})), format!("home-{}", fastrand::u32(..)));
    let output = exits(0, simulated(&chart).args(["--keep", "--namespace", &name])).await;
    assert_says(&output, &["SKIP the uninstall"]);
    exits(0, simulated(&chart).args(["--namespace", &name, "--upgrade-from"]).arg(chart.0.path())).await;

    let own = TestNamespace::builder().simulated().exact_name(&name).create().await?;
    own.deployments().all().absent().await?;
    assert!(Api::<Namespace>::all(own.client()).get(&name).await?.metadata.deletion_timestamp.is_none());
    Ok(())
}
