//! What the tests apply.

use kindtest::prelude::*;
use serde_json::Value;

pub fn with(mut object: Value, more: &Value) -> Value {
    json_patch::merge(&mut object, more);
    object
}

pub fn held(object: Value) -> Value {
    with(object, &json!({"metadata": {"finalizers": ["example.com/held"]}}))
}

pub fn within(object: Value, namespace: &str) -> Value {
    with(object, &json!({"metadata": {"namespace": namespace}}))
}

pub fn as_hook(object: Value, events: &str) -> Value {
    with(object, &json!({"metadata": {"annotations": {"helm.sh/hook": events}}}))
}

pub fn all(objects: &[&Value]) -> Manifest {
    objects.iter().fold(Manifest::default(), |all, it| all.and((*it).clone())).allow_other_namespaces()
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub fn role(name: &str, verb: &str) -> Value {
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": [verb]});
    json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]})
}

/// The CRD of Widgets in the group `NAME.example.com`, which are stored in the last of those versions.
pub fn definition(name: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        |it| json!({"name": it, "served": true, "storage": Some(it) == versions.last(), "schema": schema});
    let (group, names) = (format!("{name}.example.com"), json!({"kind": "Widget", "plural": "widgets"}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions.iter().map(version).collect::<Value>()},
    })
}

pub fn widget(name: &str) -> Value {
    json!({"apiVersion": format!("{name}.example.com/v1"), "kind": "Widget", "metadata": {"name": "blue"}})
}

/// An object that the interceptors of that name refuse.
pub fn marked(object: Value, name: &str) -> Value {
    with(object, &json!({"metadata": {"labels": {"refused-by": name}}}))
}

fn rule(plural: &str) -> Value {
    json!({"apiGroups": ["", "rbac.authorization.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "DELETE"], "resources": [plural]})
}

/// A webhook with nothing behind its Service, so it refuses whatever it is called for.
pub fn dead_webhook(name: &str, plural: &str, namespace: &str) -> Value {
    let webhook = json!({
        "name": "guard.example.com", "rules": [rule(plural)], "objectSelector": {"matchLabels": {"refused-by": name}},
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "guard", "namespace": namespace}},
    });
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [webhook]})
}

/// A policy that refuses the same, and its binding.
pub fn policy(name: &str, plural: &str) -> [Value; 2] {
    let constraints =
        json!({"resourceRules": [rule(plural)], "objectSelector": {"matchLabels": {"refused-by": name}}});
    let specs = [
        ("", json!({"matchConstraints": constraints, "validations": [{"expression": "false"}]})),
        ("Binding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ];
    specs.map(|(ending, spec)| {
        let kind = format!("ValidatingAdmissionPolicy{ending}");
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    })
}

pub fn dead_api_service(name: &str, namespace: &str) -> Value {
    let group = format!("api.{name}.example.com");
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": true,
        "service": {"name": "guard", "namespace": namespace},
    });
    json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{group}")}, "spec": spec})
}

/// A chart in a temporary folder.
pub struct Chart(tempfile::TempDir);

impl Chart {
    pub fn new(templates: &[&Value], definitions: &[&Value]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")
            .unwrap();
        for (name, objects) in [("templates", templates), ("crds", definitions)] {
            std::fs::create_dir(folder.path().join(name)).unwrap();
            for (number, object) in objects.iter().enumerate() {
                // Spread over lines, so that no braces meet.
                std::fs::write(folder.path().join(format!("{name}/{number}.yaml")), format!("{object:#}\n"))
                    .unwrap();
            }
        }
        Self(folder)
    }

    pub fn on(&self, ns: &TestNamespace) -> kindtest::Chart {
        ns.helm(self.0.path()).name("shop")
    }
}
