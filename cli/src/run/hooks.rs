//! Puts what `helm template` prints into the order in which `helm install` and `helm test` would run it.

use kindtest::kube::ResourceExt;
use kindtest::{Hook, Manifest, Result, RunsPods};

use crate::verdict::NotJudged;

#[derive(Clone)]
pub struct Object {
    pub manifest: Manifest,
    pub kind: String,
    pub runs_pods: RunsPods,
    name: String,
    pub hook: Option<Hook>,
}

/// Hooks run one at a time, and the objects of `main` together.
#[derive(Clone, Default)]
pub struct Steps {
    pub pre_install: Vec<Object>,
    pub main: Vec<Object>,
    pub post_install: Vec<Object>,
    pub tests: Vec<Object>,
}

impl Object {
    pub fn new(manifest: Manifest) -> Result<Self> {
        let object = manifest.objects()?.remove(0);

        Ok(Self {
            kind: object.types.clone().unwrap_or_default().kind,
            runs_pods: RunsPods::of(&object),
            name: object.name_any(),
            hook: Hook::of_manifest(&manifest)?,
            manifest,
        })
    }

    /// Such as `job migrate`.
    pub fn label(&self) -> String {
        format!("{} {}", self.kind.to_lowercase(), self.name)
    }

    pub fn runs_on(&self, event: &str) -> bool {
        self.hook.as_ref().is_some_and(|hook| hook.runs_on(event))
    }
}

impl Steps {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        [&self.pre_install, &self.main, &self.post_install, &self.tests].into_iter().flatten()
    }
}

pub fn order(objects: Vec<Object>, skipped: &mut Vec<NotJudged>) -> Steps {
    const EVENTS: [&str; 3] = ["pre-install", "post-install", "test"];
    let (mut main, mut hooks): (Vec<_>, Vec<_>) = objects.into_iter().partition(|it| it.hook.is_none());
    hooks.sort_by_key(|it| (it.hook.as_ref().map(Hook::weight), it.name.clone()));
    let [mut pre_install, post_install, tests] =
        EVENTS.map(|event| hooks.iter().filter(|it| it.runs_on(event)).cloned().collect::<Vec<_>>());
    if !pre_install.is_empty() {
        // Helm installs a chart's definitions before any hook.
        let definitions =
            main.extract_if(.., |it| matches!(it.kind.as_str(), "CustomResourceDefinition" | "Namespace"));
        pre_install = definitions.chain(pre_install).collect();
    }
    for hook in hooks.iter().filter(|hook| !EVENTS.iter().any(|event| hook.runs_on(event))) {
        let events = hook.hook.as_ref().map(Hook::events).unwrap_or_default().join(", ");
        skipped.push(NotJudged::new(hook.label(), format!("it is a hook for {events}")));
    }
    Steps { pre_install, main, post_install, tests }
}

#[cfg(test)]
mod tests {
    use kindtest::serde_json::json;

    use super::*;

    #[test]
    fn hooks_run_by_event_weight_and_name() {
        let object = |(kind, name, events, weight): (&str, &str, Option<&str>, Option<&str>)| {
            let annotations = [("helm.sh/hook", events), ("helm.sh/hook-weight", weight)];
            let annotations: std::collections::BTreeMap<_, _> =
                annotations.into_iter().filter(|it| it.1.is_some()).collect();
            let version = if kind == "Job" { "batch/v1" } else { "v1" };
            Object::new(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": annotations}}).into()).unwrap()
        };
        let objects = [
            ("Job", "test", Some("Test-Success"), None),
            ("Job", "ten", Some("pre-install"), Some("10")),
            ("Job", "both", Some("post-install, pre-install"), Some("2")),
            ("Secret", "its-secret", Some("pre-install"), Some("2")),
            ("Job", "negative", Some("pre-upgrade,pre-install"), Some("-1")),
            ("Job", "drain", Some("pre-delete"), None),
            ("Job", "main", None, None),
        ];
        let mut skipped = Vec::new();
        let steps = order(objects.map(object).into(), &mut skipped);
        let names: Vec<_> = steps.objects().map(|it| it.name.as_str()).collect();
        assert_eq!(names, ["negative", "both", "its-secret", "ten", "main", "both", "test"]);
        assert_eq!(
            skipped.iter().map(NotJudged::text).collect::<Vec<_>>(),
            ["job drain is not judged: it is a hook for pre-delete"]
        );
    }
}
