//! `kindtest charts`, on a repository as chart-testing knows it.

use std::fs;
use std::process::Command;

use serde_json::Value;
use support::objects::*;

use crate::{commit, exits, git, kindtest};

/// Its `origin/main` has the charts `shop`, with two files of values, `blog`, `common` and `wiki`.
struct Repository(tempfile::TempDir);

impl Repository {
    fn new(settings: &str) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.write("ct.yaml", settings);
        for name in ["shop", "blog", "wiki"] {
            repository.describe(name, json!({}));
            let server = workload(
                "Deployment",
                name,
                FOREVER,
                with_pod(json!({"serviceAccountName": "{{ .Values.account }}"})),
            );
            repository.write(&format!("charts/{name}/templates/server.yaml"), &format!("{server:#}"));
        }
        repository.describe("common", json!({"type": "library"}));
        repository.write("charts/shop/ci/plain-values.yaml", "account: default");
        repository.write("charts/shop/ci/other-values.yaml", "unused: 1");
        repository.write("charts/blog/.helmignore", "*.md");
        commit(repository.0.path());
        git(repository.0.path(), &["update-ref", "refs/remotes/origin/main", "HEAD"]);
        repository
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    fn describe(&self, name: &str, more: Value) {
        let description = merged(json!({"apiVersion": "v2", "name": name, "version": "1.0.0"}), more);
        self.write(&format!("charts/{name}/Chart.yaml"), &description.to_string());
    }

    fn charts(&self, arguments: &[&str]) -> Command {
        let mut command = kindtest(&["charts", "--simulate", "--patience=3s", "--report-dir=out"]);
        command.args(arguments).current_dir(self.0.path());
        command
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join("out").join(file)).unwrap()
    }

    /// Such as `blog passed`.
    fn runs(&self) -> Vec<String> {
        let summary: Value = serde_json::from_str(&self.read("summary.json")).unwrap();
        let line = |run: &Value| format!("{} {}", run["folder"], run["outcome"]).replace('"', "");
        summary["runs"].as_array().unwrap().iter().map(line).collect()
    }
}

#[tokio::test]
async fn only_the_charts_that_have_changed_are_run() {
    let repository =
        Repository::new("{use-helmignore: true, excluded-charts: [wiki], validate-maintainers: false}");
    repository.write("charts/blog/README.md", "ignored");
    repository.write("charts/wiki/values.yaml", "account: absent");
    assert_says(&exits(0, &mut repository.charts(&[])).await, &["no chart has changed since origin/main"]);
    assert_eq!(repository.runs(), [""; 0]);

    repository.write("charts/shop/values.yaml", "account: absent");
    assert_says(&exits(1, &mut repository.charts(&[])).await, &["1 of 2 runs passed", "absent"]);
    assert_eq!(repository.runs(), ["shop-other-values failed", "shop-plain-values passed"]);
    assert_eq!(repository.read("junit.xml").matches("<testsuite ").count(), 2);
    assert_says(&repository.read("index.html"), &[r#"href="shop-other-values/index.html""#]);
}

#[tokio::test]
async fn a_chart_changes_with_its_local_dependency_and_with_what_its_link_leads_to() {
    let repository = Repository::new("");
    let (top, common) = (
        repository.0.path(),
        json!({"name": "common", "version": "1.0.0", "repository": "file://../common"}),
    );
    repository.describe("blog", json!({"dependencies": [common]}));
    repository.write("shared/values.yaml", "unused: 1");
    std::os::unix::fs::symlink("../../shared/values.yaml", top.join("charts/wiki/values.yaml")).unwrap();
    commit(top);
    git(top, &["update-ref", "refs/remotes/origin/main", "HEAD"]);

    repository.write("charts/common/values.yaml", "unused: 1");
    repository.write("shared/values.yaml", "unused: 2");
    exits(0, &mut repository.charts(&[])).await;
    assert_eq!(repository.runs(), ["blog passed", "common passed", "wiki passed"]);
}

#[tokio::test]
async fn a_chart_that_cannot_be_built_stops_no_other() {
    let repository = Repository::new("{exclude-deprecated: true, helm-extra-set-args: --set account=absent}");
    repository.describe("wiki", json!({"deprecated": true}));
    repository.describe(
        "shop",
        json!({"dependencies": [{"name": "lost", "version": "1.0.0", "repository": "file://../lost"}]}),
    );
    let output = exits(2, &mut repository.charts(&["--all"])).await;
    assert_says(
        &output,
        &[
            "FAIL blog: helm install",
            "SKIP common",
            "FAIL shop: ",
            "SKIP wiki",
            "0 of 2 runs passed, 2 not judged",
        ],
    );
}

#[tokio::test]
async fn an_upgrade_keeps_the_earlier_values_unless_the_version_may_break() {
    let repository = Repository::new("upgrade: true");
    repository.describe("blog", json!({"version": "2.0.0"}));
    let server = repository.0.path().join("charts/shop/templates/server.yaml");
    let needy = fs::read_to_string(&server)
        .unwrap()
        .replace(".Values.account", "required `name one` .Values.account");
    fs::write(server, needy).unwrap();
    fs::remove_file(repository.0.path().join("charts/shop/ci/other-values.yaml")).unwrap();

    assert_says(
        &exits(1, &mut repository.charts(&[])).await,
        &["2.0.0 need not be compatible with 1.0.0", "name one"],
    );
    let runs = [
        "blog passed",
        "blog-fresh passed",
        "shop-other-values failed",
        "shop-plain-values passed",
        "shop-plain-values-fresh passed",
    ];
    assert_eq!(repository.runs(), runs);
    let output = exits(0, &mut repository.charts(&["charts/shop", "--skip-missing-values"])).await;
    assert_says(&output, &["its file of values is gone", "2 of 2 runs passed"]);
}

#[rstest]
#[case("chart-dirs: [stable]", &[], "there is no chart in the folder stable")]
#[case("target-branch: master", &[], "cannot find where this work has left origin/master")]
#[case("", &["charts/absent"], "charts/absent is no folder with a Chart.yaml")]
#[case("", &["--config=absent.yaml"], "absent.yaml")]
#[tokio::test]
async fn a_mistake_does_not_pass_on_nothing(
    #[case] settings: &str,
    #[case] arguments: &[&str],
    #[case] why: &str,
) {
    assert_says(&exits(2, &mut Repository::new(settings).charts(arguments)).await, &[why]);
}
