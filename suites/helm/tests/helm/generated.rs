//! Charts with hooks, drawn from seeds. A chart and what `helm template` makes of it get the same verdict, and
//! neither passes where plain Helm fails.

use std::path::Path;

use fastrand::Rng;
use futures::StreamExt;
use kindtest::prelude::*;
use serde_json::Value;
use support::child::Child;

use crate::kindtest;

/// An object of the chart.
struct Part {
    kind: &'static str,
    name: String,
    annotations: Value,
}

impl Part {
    fn of_release(kind: &'static str, name: &str) -> Self {
        Self { kind, name: name.to_owned(), annotations: json!({}) }
    }

    fn hook(rng: &mut Rng, number: usize) -> Self {
        let events = [
            "pre-install",
            "pre-install",
            "post-install",
            "test",
            "pre-install,post-install",
            "post-install, test",
            "Pre-Install",
            "TEST",
            "test-success",
            "pre-upgrade",
            "pre-install,crd-install",
        ];
        let policies =
            ["hook-succeeded", "before-hook-creation, Hook-Succeeded", "before-hook-creation", "hook-failed"];
        let mut annotations = json!({"helm.sh/hook": rng.choice(events)});
        if rng.bool() {
            annotations["helm.sh/hook-weight"] = json!(rng.choice(["-5", "0", "2", "10", "heavy"]));
        }
        if rng.bool() {
            annotations["helm.sh/hook-delete-policy"] = json!(rng.choice(policies));
        }
        let kind = rng.choice(["ConfigMap", "ConfigMap", "Job", "Job", "Pod", "Deployment"]).unwrap();
        Self { kind, name: format!("{}-{number}", rng.lowercase()), annotations }
    }

    fn is_hook(&self) -> bool {
        self.annotations["helm.sh/hook"].is_string()
    }

    /// Whether nothing waits for it to start, so that it would race the deletion of a hook that it needs.
    fn starts_unawaited(&self) -> bool {
        (self.kind == "Deployment") == self.is_hook()
    }

    fn object(&self, rng: &mut Rng, parts: &[Self]) -> Value {
        let maps =
            parts.iter().filter(|it| it.kind == "ConfigMap" && !(it.is_hook() && self.starts_unawaited()));
        let needed = rng.choice(maps.collect::<Vec<_>>()).filter(|_| rng.u8(..3) == 0);
        let sources: Value = needed.iter().map(|it| json!({"configMapRef": {"name": it.name}})).collect();
        let is_broken = rng.u8(..12) == 0;
        let container = json!({"name": "main", "image": if is_broken { "NOT VALID" } else { "app:1" }, "envFrom": sources});
        let policy = if self.kind == "Deployment" || (self.kind == "Pod" && rng.u8(..8) == 0) {
            "Always"
        } else {
            "Never"
        };
        let pod = json!({"restartPolicy": policy, "containers": [container]});
        let labels = json!({"app": self.name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let (version, field, content) = match self.kind {
            "ConfigMap" => ("v1", "data", json!({"A": "b"})),
            "Pod" => ("v1", "spec", pod),
            "Job" => ("batch/v1", "spec", json!({"template": template})),
            _ => ("apps/v1", "spec", json!({"selector": {"matchLabels": labels}, "template": template})),
        };
        let metadata = json!({"name": self.name, "annotations": self.annotations});
        json!({"apiVersion": version, "kind": self.kind, "metadata": metadata, field: content})
    }
}

fn write_chart(seed: u64, folder: &Path) {
    let rng = &mut Rng::with_seed(seed);
    let mut parts = vec![Part::of_release("Deployment", "web"), Part::of_release("ConfigMap", "settings")];
    parts.extend(rng.bool().then(|| Part::of_release("Job", "migrate")));
    parts.extend((0..rng.usize(2..6)).map(|number| Part::hook(rng, number)));
    std::fs::create_dir(folder.join("templates")).unwrap();
    std::fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: drawn, version: 1.0.0}").unwrap();
    for part in &parts {
        let text = format!("{:#}\n", part.object(rng, &parts));
        std::fs::write(folder.join(format!("templates/{}.yaml", part.name)), text).unwrap();
    }
}

async fn run_plain_helm(chart: &Path) -> kindtest::Result {
    let sim = TestNamespace::builder().simulated().create().await?;
    sim.script([], PodScript::new().for_batch_pods().exit(0));
    sim.run(Program::new(["helm", "install", "--wait", "drawn"]).arg(chart)).await?;
    sim.run(["helm", "test", "drawn"]).await.map(drop)
}

/// Returns whether the chart has passed, or else how the verdicts differ.
async fn compare(seed: u64) -> Result<bool, String> {
    let chart = tempfile::tempdir().unwrap();
    write_chart(seed, chart.path());
    let rendered = tempfile::NamedTempFile::new().unwrap();
    duct::cmd!("helm", "template", chart.path()).stdout_path(rendered.path()).stderr_null().run().unwrap();
    let run = async |path| Child::run(kindtest(&["run", "--simulate"]).arg(path)).await;
    let (of_chart, of_rendered) = tokio::join!(run(chart.path()), run(rendered.path()));
    if of_chart.0 != of_rendered.0 {
        return Err(format!("seed {seed}, as a chart:\n{}\nrendered:\n{}", of_chart.1, of_rendered.1));
    }
    if of_chart.0.success() {
        run_plain_helm(chart.path()).await.map_err(|error| format!("seed {seed} passed, but {error}"))?;
    }
    Ok(of_chart.0.success())
}

#[tokio::test]
async fn hooks_run_as_under_helm() {
    let outcomes: Vec<_> =
        futures::stream::iter(support::seeds(4)).map(compare).buffer_unordered(3).collect().await;
    let faults: Vec<_> = outcomes.iter().filter_map(|it| it.clone().err()).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    let passed = outcomes.iter().filter(|it| **it == Ok(true)).count();
    println!("{passed} of {} charts pass", outcomes.len());
    assert!(0 < passed && passed < outcomes.len(), "these seeds prove only one of the two verdicts");
}
