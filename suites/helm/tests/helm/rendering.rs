//! What comes before Helm's requests: a user's post-renderer, and the archives of dependencies.

use std::os::unix::fs::PermissionsExt;

use support::objects::*;

use crate::{exits, kindtest};

/// Like kustomize, it drops the comments. It fails on a CRD, which an install never shows it.
const RENDERER: &str = r#"#!/bin/sh
text=$(cat)
case $text in *CustomResourceDefinition*) echo "it was shown a CRD" >&2; exit 1 ;; esac
printf '%s\n' "$text" | sed -e '/^#/d' -e "s/busybox:1.37/$1/"
"#;

fn with_renderer(chart: Chart) -> Chart {
    let chart = chart.file("plugins/retag/render", &RENDERER);
    std::fs::set_permissions(chart.0.path().join("plugins/retag/render"), PermissionsExt::from_mode(0o755))
        .unwrap();
    chart
}

#[rstest]
#[tokio::test]
async fn a_post_renderer_works_beside_crds_and_simulation(sim: TestNamespace) -> kindtest::Result {
    let chart = with_renderer(Chart::new("shop"))
        .object("crds/widgets.yaml", definition(&sim, &["a"]))
        .object("templates/widget.yaml", widget(&sim))
        .object("templates/agent.yaml", workload("DaemonSet", "agent", FOREVER, json!({})));
    let renderer = chart.on(&sim).arg("--post-renderer").arg(chart.0.path().join("plugins/retag/render"));
    renderer.arg("--post-renderer-args=other:2").install().await?;
    sim.daemonsets()
        .named("agent")
        .matches("spec: {template: {spec: {containers: [{image: 'other:2'}]}}}")
        .await
}

#[rstest]
#[case::a_plugin("retag", 1, "InvalidImageName")]
#[case::a_program_that_fails("false", 2, "the post-renderer has failed")]
#[tokio::test]
async fn a_post_renderer_may_be(#[case] renderer: &str, #[case] code: i32, #[case] text: &str) {
    let command = json!({"platformCommand": [{"command": "${HELM_PLUGIN_DIR}/render"}]});
    let plugin = json!({"apiVersion": "v1", "type": "postrenderer/v1", "name": "retag", "version": "1.0.0", "runtime": "subprocess", "runtimeConfig": command});
    let chart = with_renderer(Chart::new("shop"))
        .file("plugins/retag/plugin.yaml", &plugin)
        .object("templates/web.yaml", workload("Deployment", "web", FOREVER, json!({})));
    let mut run =
        kindtest(&["run", "--simulate", "--post-renderer", renderer, "--post-renderer-args", "Bad"]);
    let output =
        exits(code, run.arg(chart.0.path()).env("HELM_PLUGINS", chart.0.path().join("plugins"))).await;
    assert_says(&output, &[text]);
}

#[rstest]
#[case::that_satisfies_a_range("1.x", "2.0.0", "deployment old")]
#[case::that_is_too_old("^2.0", "2.0.0", "deployment new")]
#[case::whose_folder_has_changed("1.0.0", "1.0.0", "deployment new")]
#[tokio::test]
async fn an_archive_is_rebuilt_only_if_it_must_be(
    #[case] wanted: &str,
    #[case] at_hand: &str,
    #[case] text: &str,
) {
    let cache = |version: &str, name| {
        Chart::new("cache")
            .file("Chart.yaml", &json!({"apiVersion": "v2", "name": "cache", "version": version}))
            .object("templates/cache.yaml", workload("Deployment", name, FOREVER, json!({})))
    };
    let description = |version: &str, source: &Chart| {
        let dependency = json!({"name": "cache", "version": version, "repository": format!("file://{}", source.0.path().display())});
        json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]})
    };
    let (old, new) = (cache("1.0.0", "old"), cache(at_hand, "new"));
    let chart = Chart::new("shop").file("Chart.yaml", &description("1.0.0", &old));
    duct::cmd!("helm", "dependency", "build", chart.0.path()).stdout_null().run().unwrap();
    let chart = chart.file("Chart.yaml", &description(wanted, &new));
    assert_says(&exits(0, kindtest(&["run", "--simulate"]).arg(chart.0.path())).await, &[text]);
    assert!(chart.0.path().join("charts/cache-1.0.0.tgz").exists());
}
