//! Charts as they are shipped and maintained.

use std::fs;
use std::path::Path;

use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;
use support::{assert_says, fixture_path};

use crate::{BINARY, commit, exits, git, kindtest};

#[rstest]
#[case("daemonset-beside-deployment-chart --simulate")]
#[case("pinned-namespace-chart --timeout 60s")]
#[case("pinned-namespace-chart --simulate --timeout 30s")]
#[case("certificate-hook-chart --simulate")]
#[case("certificate-hook-chart --simulate --set verbs={get}")]
#[case("unbuilt-dependency-chart")]
#[case("kustomize-helm-charts")]
#[case("matrix-chart --simulate --each-values matrix-chart/ci")]
#[case("matrix-chart --simulate --upgrade-from matrix-chart")]
#[case("matrix-chart --simulate --upgrade-from earlier-chart")]
#[tokio::test]
async fn is_judged_rightly(#[case] case: &str) {
    support::cli::check(support::cli::case(BINARY, "shipped", case)).await;
}

fn shipped(arguments: &[&str]) -> std::process::Command {
    let mut command = kindtest(&["run", "--simulate", "--patience=3s"]);
    command.current_dir(fixture_path("shipped")).args(arguments);
    command
}

fn copy(chart: &str, to: &Path) {
    duct::cmd!("cp", "-R", fixture_path("shipped").join(chart), to).run().unwrap();
}

/// Writes a chart with those objects.
fn chart_of(folder: &Path, objects: &[Value]) {
    fs::create_dir_all(folder.join("templates")).unwrap();
    let name = folder.file_name().unwrap().to_str();
    fs::write(
        folder.join("Chart.yaml"),
        json!({"apiVersion": "v2", "name": name, "version": "1.0.0"}).to_string(),
    )
    .unwrap();
    let documents: Vec<_> = objects.iter().map(|it| format!("---\n{it:#}\n")).collect();
    fs::write(folder.join("templates/all.yaml"), documents.concat()).unwrap();
}

fn site(label: &str, secrets: &[&str]) -> Value {
    let from: Value = secrets.iter().map(|name| json!({"secretRef": {"name": name}})).collect();
    let pod = json!({"containers": [{"name": "main", "image": "busybox:1.37", "envFrom": from}]});
    let template = json!({"metadata": {"labels": {"app": label}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": label}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "site"}, "spec": spec})
}

#[rstest]
#[case(&["login"], 1, "has removed secret login, which deployment site needs")]
#[case(&[], 0, "was upgraded")]
#[tokio::test]
async fn an_upgrade_may_remove_only_what_no_pod_needs(
    #[case] needs: &[&str],
    #[case] code: i32,
    #[case] text: &str,
) {
    let folder = tempfile::tempdir().unwrap();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}});
    chart_of(&folder.path().join("old"), &[secret, site("a", &["login"])]);
    chart_of(&folder.path().join("new"), &[site("a", needs)]);
    let output = exits(code, shipped(&["new", "--upgrade-from", "old"]).current_dir(folder.path())).await;
    assert_says(&output, &[text]);
}

/// A hook that may create Secrets, with its rights.
fn generator() -> Vec<Value> {
    let hook = json!({"name": "generator", "annotations": {"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "-2"}});
    let rbac = "rbac.authorization.k8s.io/v1";
    let rules = json!([
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["tls", "other", "login", "My_TLS"]},
    ]);
    let (role, account) =
        (json!({"kind": "Role", "name": "generator"}), json!({"kind": "ServiceAccount", "name": "default"}));
    vec![
        json!({"apiVersion": rbac, "kind": "Role", "metadata": hook, "rules": rules}),
        json!({"apiVersion": rbac, "kind": "RoleBinding", "metadata": hook, "roleRef": role, "subjects": [account]}),
        hook_that_needs("generator", &[]),
    ]
}

fn hook_that_needs(name: &str, secrets: &[&str]) -> Value {
    let mut pod = site("hook", secrets)["spec"]["template"]["spec"].take();
    pod["restartPolicy"] = "Never".into();
    let metadata = json!({"name": name, "annotations": {"helm.sh/hook": "pre-install"}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}})
}

fn login(key: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {key: "eA=="}})
}

fn site_that_mounts(secret: &str) -> Value {
    let container = json!({"name": "main", "image": "busybox:1.37", "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]});
    site_with(
        &json!({"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": secret}}]}),
    )
}

fn site_with(pod: &Value) -> Value {
    let mut site = site("a", &[]);
    site["spec"]["template"]["spec"].as_object_mut().unwrap().extend(pod.as_object().unwrap().clone());
    site
}

#[rstest]
#[case::a_key(login("a"), login("b"), r#"the key "a" of secret login"#)]
#[case::an_account(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "own"}}), login("a"), "serviceaccount own")]
#[tokio::test]
async fn an_upgrade_may_not_remove(#[case] old: Value, #[case] new: Value, #[case] what: &str) {
    let variable = json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "login", "key": "a"}}});
    let site = site_with(&match old["kind"].as_str() {
        Some("Secret") => {
            json!({"containers": [{"name": "main", "image": "busybox:1.37", "env": [variable]}]})
        }
        _ => json!({"serviceAccountName": "own"}),
    });
    let folder = tempfile::tempdir().unwrap();
    chart_of(&folder.path().join("old"), &[old, site.clone()]);
    chart_of(&folder.path().join("new"), &[new, site]);
    let output = exits(1, shipped(&["new", "--upgrade-from", "old"]).current_dir(folder.path())).await;
    assert_says(&output, &[&format!("has removed {what}")]);
}

#[rstest]
#[case::what_was_assumed_stays(vec![site("a", &["tls"])], Some(site("a", &["tls"])), 0)]
#[case::for_a_new_need(vec![site("a", &["tls"])], Some(site("a", &["other"])), 1)]
#[case::for_what_is_removed(vec![login("a"), site("a", &["login"])], Some(site("a", &["login"])), 1)]
#[case::for_what_the_chart_makes_later(vec![login("a"), hook_that_needs("migrate", &["login"])], None, 1)]
#[case::for_an_impossible_name(vec![site_that_mounts("My_TLS")], None, 1)]
#[tokio::test]
async fn a_hooks_right_does_not_count(
    #[case] objects: Vec<Value>,
    #[case] upgrade: Option<Value>,
    #[case] code: i32,
) {
    let folder = tempfile::tempdir().unwrap();
    chart_of(&folder.path().join("old"), &[generator(), objects].concat());
    chart_of(&folder.path().join("new"), upgrade.as_slice());
    let arguments: &[&str] = if upgrade.is_some() { &["new", "--upgrade-from", "old"] } else { &["old"] };
    // Nobody can install the new chart afresh, so only the upgrade's own line tells.
    let output = exits(1, shipped(arguments).current_dir(folder.path())).await;
    assert_eq!(output.contains("PASS the earlier version"), upgrade.is_some(), "{output}");
    assert_eq!(output.contains("PASS upgrade: "), code == 0, "{output}");
}

#[rstest]
#[case("post-install,post-upgrade", &["shop", "--upgrade-from", "shop"])]
#[case("pre-install,post-install", &["shop"])]
#[case("pre-install,post-install", &["shop/templates"])]
#[tokio::test]
async fn a_hook_that_is_left_from_its_last_run_has_not_passed(
    #[case] events: &str,
    #[case] arguments: &[&str],
) {
    let (folder, mut hook) = (tempfile::tempdir().unwrap(), hook_that_needs("migrate", &[]));
    hook["metadata"]["annotations"] =
        json!({"helm.sh/hook": events, "helm.sh/hook-delete-policy": "hook-failed"});
    chart_of(&folder.path().join("shop"), &[site("a", &[]), hook]);
    let output = shipped(arguments).current_dir(folder.path()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    // Helm 3 says so itself.
    assert!(
        !output.status.success() && (text.contains("has not run again") || text.contains("already exists")),
        "{text}"
    );
}

#[tokio::test]
async fn an_autoscaler_that_is_a_hook_counts() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "site"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "site", "annotations": {"helm.sh/hook": "post-install"}},
        "spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3},
    });
    let folder = tempfile::tempdir().unwrap();
    chart_of(&folder.path().join("shop"), &[site("a", &[]), autoscaler]);
    assert_says(&exits(0, shipped(&["shop"]).current_dir(folder.path())).await, &["(3/3 ready"]);
}

#[rstest]
#[case::the_creator_is_renamed("other", &[], 1)]
#[case::it_stays("operator", &[], 0)]
#[case::the_chart_had_it("operator", &[login("a")], 1)]
#[tokio::test]
async fn an_upgrade_assumes_only_what_its_own_pods_may_make(
    #[case] creator: &str,
    #[case] shipped_before: &[Value],
    #[case] code: i32,
) {
    let operator = |name: &str| {
        let mut operator = site(name, &[]);
        operator["metadata"]["name"] = name.into();
        operator
    };
    let (folder, rights) = (tempfile::tempdir().unwrap(), &generator()[..2]);
    chart_of(
        &folder.path().join("old"),
        &[rights, shipped_before, &[operator("operator"), site("a", &[])]].concat(),
    );
    let mut renamed = operator(creator);
    renamed["spec"]["replicas"] = i32::from(creator == "operator").into();
    chart_of(&folder.path().join("new"), &[renamed, site("a", &["login"])]);
    // A fresh install lacks the rights.
    let output = exits(1, shipped(&["new", "--upgrade-from", "old"]).current_dir(folder.path())).await;
    assert_says(&output, &[if code == 0 { "PASS upgrade: " } else { "FAIL upgrade: " }]);
}

#[tokio::test]
async fn a_submodule_is_taken_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let subchart = folder.path().join("shop/charts/site");
    chart_of(&folder.path().join("shop"), &[]);
    chart_of(&subchart, &[site("a", &[])]);
    commit(&subchart);
    commit(folder.path());
    chart_of(&subchart, &[site("b", &[])]);
    commit(&subchart);
    let mut command = shipped(&["shop", "--upgrade-from-ref", "HEAD"]);
    assert_says(&exits(1, command.current_dir(folder.path())).await, &["immutable"]);
    fs::remove_dir_all(subchart.join(".git")).unwrap();
    assert_says(&exits(2, &mut command).await, &["submodule shop/charts/site is not checked out"]);
}

#[tokio::test]
async fn a_linked_file_of_values_is_taken_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    chart_of(&folder.path().join("shop"), &[site("{{ .Values.app }}", &[])]);
    fs::write(folder.path().join("common.yaml"), "app: a").unwrap();
    std::os::unix::fs::symlink("../common.yaml", folder.path().join("shop/ci.yaml")).unwrap();
    commit(folder.path());
    fs::write(folder.path().join("common.yaml"), "app: b").unwrap();
    let mut command = shipped(&["shop", "--upgrade-from-ref", "HEAD", "--values", "shop/ci.yaml"]);
    assert_says(&exits(1, command.current_dir(folder.path())).await, &["immutable"]);
}

fn files_in(folder: &Path) -> String {
    duct::cmd!("find", folder).pipe(duct::cmd!("sort")).read().unwrap()
}

#[tokio::test]
async fn assumptions_are_named_everywhere_and_can_be_refused() {
    let folder = tempfile::tempdir().unwrap();
    exits(0, shipped(&["certificate-hook-chart", "--report-dir"]).arg(folder.path())).await;
    for file in ["report.json", "junit.xml"] {
        assert_says(
            &fs::read_to_string(folder.path().join(file)).unwrap(),
            &["secret server-tls is assumed"],
        );
    }
    assert_says(&exits(1, &mut shipped(&["certificate-hook-chart", "--no-assume"])).await, &["server-tls"]);
}

#[tokio::test]
async fn each_file_of_values_has_a_line_a_suite_and_a_report() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = shipped(&["--each-values", "matrix-chart/ci", "matrix-chart", "--report-dir"]);
    let output = exits(1, command.arg(folder.path())).await;
    assert_says(
        &output,
        &["FAIL account-values: helm install", "PASS two-values: ", "2 of 3 files of values passed"],
    );

    let read = |file: &str| fs::read_to_string(folder.path().join(file)).unwrap();
    assert_eq!(read("junit.xml").matches("<testsuite ").count(), 3);
    assert_says(&read("index.html"), &[r#"href="two-values/index.html""#]);
    let outcome = |file: &str| serde_json::from_str::<Value>(&read(file)).unwrap()["outcome"].take();
    let files = ["summary.json", "account-values/report.json", "two-values/report.json"];
    assert_eq!(files.map(outcome), ["failed", "failed", "passed"]);
}

#[rstest]
#[case(&["matrix-chart", "--each-values", "earlier-chart/templates"], "holds no *-values.yaml")]
#[case(&["matrix-chart", "--each-values", "absent.yaml"], "there is no file absent.yaml")]
#[case(&["../cases/succeeds.yaml", "--upgrade-from", "matrix-chart"], "are for one folder with a Chart.yaml")]
#[case(&["matrix-chart", "--install", "absent.yaml"], "absent.yaml")]
#[tokio::test]
async fn bad_usage_is_refused(#[case] arguments: &[&str], #[case] why: &str) {
    assert_says(&exits(2, &mut shipped(arguments)).await, &[why]);
}

#[tokio::test]
async fn an_upgrade_from_a_revision_says_what_has_changed() {
    let repository = tempfile::tempdir().unwrap();
    let git = |words: &[&str]| git(repository.path(), words);
    let (chart, report) = (repository.path().join("shop"), repository.path().join("report"));
    git(&["init", "--quiet"]);
    git(&["commit", "--allow-empty", "--message=nothing"]);
    copy("matrix-chart", &chart);
    git(&["add", "."]);
    git(&["commit", "--message=a chart"]);
    let template = chart.join("templates/all.yaml");
    fs::write(&template, fs::read_to_string(&template).unwrap().replace("busybox:1.37", "busybox:2"))
        .unwrap();

    let from = |revision| shipped(&[chart.to_str().unwrap(), "--upgrade-from-ref", revision]);
    let output = exits(0, from("HEAD").arg("--report-dir").arg(&report)).await;
    assert_says(
        &output,
        &[
            "release shop was upgraded",
            "deployment site: as few as 1 of its pods were ready",
            "deployment site has restarted, because of spec.template.spec.containers[main].image",
        ],
    );
    let page = fs::read_to_string(report.join("upgrade/index.html")).unwrap();
    assert_says(
        &page,
        &["deployment site: spec.template.spec.containers[main].image: busybox:1.37 -> busybox:2"],
    );
    assert_says(&exits(0, &mut from("HEAD~")).await, &["the chart is new since then"]);
    assert_says(&exits(2, &mut from("absent")).await, &["shallow clone"]);
    git(&["diff", "--cached", "--exit-code"]);
}

/// Serves a folder's files to whoever has the password, and returns the URL.
fn serve(folder: &Path) -> String {
    use std::io::{BufRead, BufReader, Write};
    let (listener, folder) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), folder.to_owned());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let is_known = head.iter().any(|line| line == "Authorization: Basic YTpi");
            let body =
                fs::read(folder.join(&head[0].split(' ').nth(1).unwrap()[1..])).ok().filter(|_| is_known);
            let (status, body) = body.map_or(("401 No", Vec::new()), |body| ("200 OK", body));
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.into_bytes(), body].concat()).unwrap();
        }
    });
    url
}

#[tokio::test]
async fn the_users_repository_serves_a_dependency_and_an_earlier_version() {
    let folder = tempfile::tempdir().unwrap();
    let [served, settings, chart] = ["served", "settings", "shop"].map(|name| folder.path().join(name));
    duct::cmd!("helm", "package", fixture_path("shipped/matrix-chart"), "--destination", &served)
        .stdout_null()
        .run()
        .unwrap();
    duct::cmd!("helm", "repo", "index", &served).run().unwrap();
    let url = serve(&served);
    let repository = json!({"name": "mine", "url": url, "username": "a", "password": "b"});
    let dependency = json!({"name": "matrix-chart", "version": "1.x", "repository": url});
    for (file, content) in [
        (settings.join("repositories.yaml"), json!({"repositories": [repository]})),
        (
            chart.join("Chart.yaml"),
            json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]}),
        ),
    ] {
        fs::create_dir(file.parent().unwrap()).unwrap();
        fs::write(file, content.to_string()).unwrap();
    }

    let before = files_in(folder.path());
    let mut command = shipped(&[chart.to_str().unwrap(), "--upgrade-from", "mine/matrix-chart"]);
    let output = exits(0, command.env("HELM_CONFIG_HOME", &settings).env("HELM_CACHE_HOME", &settings)).await;
    assert_says(&output, &["release shop was upgraded", "PASS deployment site"]);
    assert_eq!(files_in(folder.path()), before);

    let keys = json!({"chart-repos": [format!("mine={url}")], "helm-repo-extra-args": ["mine=--username a --password b"]});
    fs::write(folder.path().join("ct.yaml"), keys.to_string()).unwrap();
    let mut command = kindtest(&["charts", "shop", "--simulate"]);
    // A chart that is named wins over it.
    command.env("CT_ALL", "true");
    let output = exits(0, command.current_dir(folder.path())).await;
    assert_says(&output, &["PASS deployment site"]);
}

#[tokio::test]
async fn a_chart_that_runs_nothing_does_not_pass() {
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, "enabled: false").unwrap();
    let output =
        exits(2, kindtest(&["run", "--simulate", "../charts/late", "--values"]).arg(values.path())).await;
    assert_says(
        &output,
        &["no workload to wait for", "pod farewell is not judged: it is a hook for pre-delete"],
    );
}

#[tokio::test]
async fn a_chart_that_needs_its_hooks_passes_without_helms_wait() {
    let output =
        exits(0, &mut kindtest(&["run", "--simulate", "../charts/late", "--no-wait", "--hold", "1s"])).await;
    assert_says(&output, &["PASS deployment late has stayed ready"]);
}
