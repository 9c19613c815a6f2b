//! Puts plain objects into the order in which `helm install` and `helm test` would run them, in case `helm template` has
//! printed them.

use super::findings::Finding;
use crate::helm::Hook;
use crate::isolation::DEFINITION;
use crate::manifest::Document;

const EVENTS: [&str; 3] = ["pre-install", "post-install", "test"];

/// Hooks run one at a time, and the objects of `main` together.
#[derive(Clone, Default)]
pub(super) struct Objects {
    pub pre_install: Vec<Document>,
    pub main: Vec<Document>,
    pub post_install: Vec<Document>,
    pub tests: Vec<Document>,
}

impl Objects {
    pub fn of(documents: &[Document]) -> Self {
        let [mut pre_install, post_install, tests] = EVENTS.map(|event| Hook::due(documents, event));
        let mut main: Vec<_> =
            documents.iter().filter(|document| Hook::of_document(document).is_none()).cloned().collect();
        // Whatever the order of the files, a kind is defined before its objects come.
        main.sort_by_key(|document| document.kind().name != DEFINITION);
        if !pre_install.is_empty() {
            // Helm installs a chart's definitions before any hook.
            let is_definition =
                |document: &mut Document| matches!(&*document.kind().name, DEFINITION | "Namespace");
            pre_install.splice(..0, main.extract_if(.., is_definition));
        }
        Self { pre_install, main, post_install, tests }
    }

    pub fn all(&self) -> impl Iterator<Item = &Document> {
        [&self.pre_install, &self.main, &self.post_install, &self.tests].into_iter().flatten()
    }
}

/// A finding for each hook that neither an install nor a test runs, nor any of the other events; and for each whose
/// pods are deleted before anybody has waited for them.
pub(super) fn idle_hooks(documents: &[Document], other_events: &[&str]) -> Vec<Finding> {
    let finding = |document: &Document| {
        let hook = Hook::of_document(document)?;
        let is_idle = !EVENTS.iter().chain(other_events).any(|event| hook.runs_on(event));
        let is_deleted_unseen = Hook::lasts(&document.kind()) && hook.is_deleted_on_success();
        let why = if is_idle {
            format!("it is a hook for {}", hook.events().join(", "))
        } else {
            is_deleted_unseen.then(|| "it is a hook that Helm deletes without waiting for it".to_owned())?
        };
        Some(Finding::not_judged(&document.label(), &why))
    };
    documents.iter().filter_map(finding).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Manifest;
    use crate::timeline::Object;

    #[test]
    fn hooks_run_by_event_weight_and_name() {
        let object = |(kind, name, events, weight): (&str, &str, Option<&str>, Option<&str>)| {
            let annotations = [("helm.sh/hook", events), ("helm.sh/hook-weight", weight)];
            let annotations: std::collections::BTreeMap<_, _> =
                annotations.into_iter().filter(|(_, value)| value.is_some()).collect();
            let version = if kind == "Job" { "batch/v1" } else { "v1" };
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": annotations}})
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
        let documents =
            objects.map(object).into_iter().fold(Manifest::default(), Manifest::and).documents().unwrap();
        let objects = Objects::of(&documents);
        let names: Vec<_> = objects.all().map(|document| document.body.name()).collect();
        assert_eq!(names, ["negative", "both", "its-secret", "ten", "main", "both", "test"]);
        let idle: Vec<_> = idle_hooks(&documents, &[]).iter().map(Finding::to_string).collect();
        assert_eq!(idle, ["job drain is not judged: it is a hook for pre-delete"]);
    }

    #[test]
    fn a_server_that_is_deleted_on_success_is_named_as_not_judged() {
        let hook = |kind: &str| {
            let annotations = "{helm.sh/hook: post-install, helm.sh/hook-delete-policy: hook-succeeded}";
            format!("{{apiVersion: {kind}, metadata: {{name: a, annotations: {annotations}}}}}")
        };
        let text = [hook("apps/v1, kind: Deployment"), hook("batch/v1, kind: Job")].join("\n---\n");
        let findings = idle_hooks(&crate::Manifest::text(text).documents().unwrap(), &[]);
        assert_eq!(findings.iter().map(Finding::subject).collect::<Vec<_>>(), ["deployment a"]);
    }
}
