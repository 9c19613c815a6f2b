//! Objects and charts for tests of verdicts that are easy to get wrong, and all that such a test imports.
#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    clippy::return_self_not_must_use,
    reason = "these are parts of tests"
)]

pub use kindtest::Webhook;
pub use kindtest::k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};

pub use kindtest::kube::api::{Patch, PatchParams, PostParams};
pub use kindtest::kube::core::admission::AdmissionResponse;
pub use kindtest::kube::{self, Api};
pub use kindtest::prelude::*;
pub use kindtest::serde_json::{self, Value};
pub use rstest::rstest;

pub use crate::{UNPULLABLE, assert_says};

pub const SECOND: Duration = Duration::from_secs(1);
pub const FOREVER: &str = "trap 'exit 143' TERM; sleep 600 & wait";

/// A Deployment, StatefulSet or DaemonSet of one container. `more` is merged into it.
pub fn workload(kind: &str, name: &str, script: &str, more: Value) -> Value {
    let container = json!({"name": "main", "image": "busybox:1.37", "command": ["sh", "-c", script]});
    let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
    merged(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}), more)
}

/// Lists are merged item by item.
pub fn merged(base: Value, more: Value) -> Value {
    match (base, more) {
        (Value::Object(mut base), Value::Object(more)) => {
            for (key, value) in more {
                let old = base.remove(&key).unwrap_or_default();
                base.insert(key, merged(old, value));
            }
            base.into()
        }
        (Value::Array(base), Value::Array(more)) => {
            let mut base = base.into_iter();
            more.into_iter().map(|it| merged(base.next().unwrap_or_default(), it)).collect()
        }
        (_, more) => more,
    }
}

pub fn with_pod(fields: impl Into<Value>) -> Value {
    let fields = fields.into();
    json!({"spec": {"template": {"spec": fields}}})
}

pub fn with_container(fields: impl Into<Value>) -> Value {
    let fields = fields.into();
    with_pod(json!({"containers": [fields]}))
}

pub fn as_hook(object: Value, events: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {"helm.sh/hook": events}}}))
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"mode": "slow"}})
}

pub fn group(ns: &TestNamespace) -> String {
    format!("{}.example.com", ns.name())
}

pub fn definition_name(ns: &TestNamespace) -> String {
    format!("widgets.{}", group(ns))
}

/// The CRD of Widgets, whose `spec` has those fields.
pub fn definition(ns: &TestNamespace, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|it| (*it, json!({"type": "string"}))).collect();
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": status}});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": definition_name(ns)},
        "spec": {"group": group(ns), "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]},
    })
}

pub fn widget(ns: &TestNamespace) -> Value {
    json!({"apiVersion": format!("{}/v1", group(ns)), "kind": "Widget", "metadata": {"name": "blue"}, "spec": {"a": "1"}})
}

/// A chart in a temporary folder, which goes when this is dropped.
pub struct Chart(pub tempfile::TempDir);

impl Chart {
    pub fn new(name: &str) -> Self {
        Self(tempfile::tempdir().unwrap())
            .file("Chart.yaml", &json!({"apiVersion": "v2", "name": name, "version": "1.0.0"}))
    }

    pub fn file(self, path: &str, text: &impl ToString) -> Self {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.to_string()).unwrap();
        self
    }

    /// Spread over lines, so that no braces meet.
    pub fn object(self, path: &str, object: impl Into<Value>) -> Self {
        self.file(path, &format!("{:#}\n", object.into()))
    }

    pub fn on(&self, ns: &TestNamespace) -> kindtest::Chart {
        ns.helm(self.0.path()).name("shop")
    }
}

/// Registers one shipped webhook, whose server hangs up at once. So whatever it is called for is refused.
pub async fn register_dead_webhook(ns: &TestNamespace, rule: Value) -> kindtest::Result {
    let server = ns.webhook_server().await?;
    let listener = std::net::TcpListener::bind(server.address())?;
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let webhook = json!({
        "name": "guard.example.com", "rules": [rule], "failurePolicy": "Fail", "sideEffects": "None", "timeoutSeconds": 3,
        "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "guard", "namespace": "guard"}},
    });
    let kind = "ValidatingWebhookConfiguration";
    server
        .register(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}, "webhooks": [webhook]}))
        .await
}

/// Requires that verdict both on real pods and on simulated ones.
pub async fn compare(
    expected: &str,
    seen: impl AsyncFn(&TestNamespace) -> kindtest::Result<Value>,
) -> kindtest::Result {
    let (real, simulated) =
        (TestNamespace::create().await?, TestNamespace::builder().simulated().create().await?);
    assert_eq!(tokio::try_join!(seen(&real), seen(&simulated))?, (expected.into(), expected.into()));
    Ok(())
}

pub fn verdict<T>(outcome: kindtest::Result<T>) -> Value {
    outcome.map_or_else(|error| format!("{:?}", error.kind()), |_| "passed".to_owned()).into()
}

pub async fn serve(ns: &TestNamespace, address: &str, spec: Value) -> kindtest::Result<ServiceHandle> {
    let script = format!("echo hi > /tmp/index.html; exec httpd -f -h /tmp -p {address}");
    let own = json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    ns.apply(workload(
        "Deployment",
        "web",
        &script,
        with_container(json!({"env": [own], "readinessProbe": probe})),
    ))
    .await?
    .ready()
    .await?;
    let spec = merged(json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}), spec);
    ns.services()
        .create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}))
        .await
}

/// Whether a client inside the cluster gets an answer from that URL.
pub async fn answers_inside(ns: &TestNamespace, url: &str) -> kindtest::Result<bool> {
    let script =
        format!("for try in 1 2 3 4 5 6 7 8; do wget -T 3 -qO- {url} && exit; sleep 1; done; exit 1");
    let client = ns.pods().create(PodBuilder::new("client").shell(&script)).await?;
    Ok(client.succeeded().await.is_ok())
}

pub fn json_of(object: impl Into<Manifest>) -> Value {
    json!(object.into().objects().unwrap()[0])
}
