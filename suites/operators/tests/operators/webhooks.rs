use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use kindtest::Webhook;
use kindtest::prelude::*;
use kube::api::{DynamicObject, ListParams};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, Operation};
use rstest::rstest;
use serde_json::Value;
use support::assert_says;
use support::child::{self, Child, Signal, tell};
use support::proxy::{Fault, Proxy};

use crate::{config_map, create_gadget, define};

fn no_bad_names(request: AdmissionRequest<DynamicObject>) -> std::future::Ready<AdmissionResponse> {
    let (response, AdmissionRequest { name, .. }) = (AdmissionResponse::from(&request), request);
    std::future::ready(if name.starts_with("bad") {
        response.deny("it cannot have that name")
    } else {
        response
    })
}

async fn configurations(cluster: &Cluster, namespace: &str) -> kindtest::Result<usize> {
    let of_test = ListParams::default().labels(&format!("kindtest/webhooks-of={namespace}"));
    Ok(kube::Api::<ValidatingWebhookConfiguration>::all(cluster.client()?).list(&of_test).await?.items.len())
}

#[rstest]
#[tokio::test]
async fn a_webhook_is_in_force_at_once_and_for_its_own_namespace_alone(
    ns: TestNamespace,
) -> kindtest::Result {
    let (other, cluster, name) = (TestNamespace::create().await?, ns.cluster().clone(), ns.name().to_owned());
    ns.webhook(Webhook::validating("v1", "ConfigMap", no_bad_names)).await?;
    assert_says(&ns.rejects(config_map("bad")).await?, &["it cannot have that name"]);
    other.apply(config_map("bad")).await?;

    let add_data = async |request: AdmissionRequest<DynamicObject>| {
        let patch =
            serde_json::from_value(json!([{"op": "add", "path": "/data", "value": {"added": "yes"}}]));
        AdmissionResponse::from(&request).with_patch(patch.unwrap()).unwrap()
    };
    ns.webhook(Webhook::mutating("v1", "ConfigMap", add_data)).await?;
    ns.objects::<ConfigMap>().create(config_map("good")).await?.matches("data: {added: 'yes'}").await?;

    let everywhere =
        ns.webhook(Webhook::validating("rbac.authorization.k8s.io/v1", "ClusterRole", no_bad_names)).await;
    assert_says(&everywhere.unwrap_err(), &["would disturb other tests", "exclusive()"]);
    assert_eq!(configurations(&cluster, &name).await?, 1);
    ns.close().await?;
    assert_eq!(configurations(&cluster, &name).await?, 0);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_handler_that_panics_is_no_refusal(ns: TestNamespace) -> kindtest::Result {
    ns.webhook(Webhook::validating("v1", "Secret", async |_| panic!("on purpose"))).await?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}});
    assert_says(&ns.rejects(secret).await.unwrap_err(), &["a webhook panicked", "on purpose"]);
    assert_eq!(ns.close().await.unwrap_err().kind(), ErrorKind::Teardown);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_definition_of_the_tests_own_is_converted(ns: TestNamespace) -> kindtest::Result {
    let group = define(&ns).await?;
    let convert = |mut gadget: Value, wanted: &str| {
        let [from, to] = if wanted.ends_with("/v2") { ["size", "length"] } else { ["length", "size"] };
        gadget["spec"] = json!({to: gadget["spec"][from]});
        Ok(gadget)
    };
    create_gadget(&ns, &group).await?;
    let (other, webhook) =
        (TestNamespace::create().await?, Webhook::conversion(&format!("gadgets.{group}"), convert));
    assert_says(&other.webhook(webhook.clone()).await.unwrap_err(), &["would disturb other tests"]);
    ns.webhook(webhook).await?;
    let joined = other.apply(support::fixture("gadgets.yaml").var("GROUP", &group)).await;
    assert_says(&joined.unwrap_err(), &["uses a webhook of the test in namespace"]);
    let converted = ns.dynamic(&format!("{group}/v2"), "Gadget").named("blue").object().await?;
    assert_eq!(converted.data["spec"], json!({"length": 1}));
    Ok(())
}

/// Denies everything, and gives the path that it was called at as the reason.
const SERVER: &str = r#"
import http.server, json, ssl, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review["request"]["uid"], "allowed": False, "status": {"message": self.path}}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
host, _, port = sys.argv[1].rpartition(":")
server, tls = http.server.HTTPServer((host, int(port)), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[2], sys.argv[3])
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

const SHIPPED: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: shipped}
webhooks:
  - name: all.example.com
    clientConfig: {service: {namespace: operator-system, name: webhook, path: /validate}}
    rules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: [CREATE]}]
    objectSelector: {matchExpressions: [{key: checked, operator: Exists}]}
    admissionReviewVersions: [v1]
    sideEffects: None
";

#[rstest]
#[tokio::test]
async fn a_server_of_ones_own_gets_the_shipped_configuration(ns: TestNamespace) -> kindtest::Result {
    let server = ns.webhook_server().await?;
    assert!(!server.address().ip().is_unspecified());
    let program = Program::new(["python3", "-c", SERVER, &server.address().to_string()]);
    ns.operator("webhook").start_program(program.arg(server.cert_file()).arg(server.key_file())).await?;
    server.register(Manifest::text(SHIPPED)).await?;
    let checked = |api_version: &str, kind: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": ns.name(), "labels": {"checked": ""}}});
    assert_says(&ns.rejects(checked("v1", "ConfigMap")).await?, &["/validate"]);
    // Its wildcard does not reach what belongs to everybody.
    ns.apply(checked("rbac.authorization.k8s.io/v1", "ClusterRole")).await.map(drop)
}

#[rstest]
#[tokio::test]
#[ignore = "a child process"]
async fn serves_until_it_is_killed(ns: TestNamespace) -> kindtest::Result {
    ns.webhook(Webhook::validating("v1", "ConfigMap", no_bad_names)).await?;
    tell("namespace", ns.name());
    std::future::pending().await
}

#[tokio::test]
#[ignore = "a child process"]
async fn sweeps() -> kindtest::Result {
    Cluster::shared().await?.sweep(kindtest::Sweep::default()).await.map(drop)
}

#[rstest]
#[tokio::test]
async fn a_killed_tests_webhook_is_swept(ns: TestNamespace) -> kindtest::Result {
    // State of its own, so that no other test sweeps it first.
    let (home, address) = (tempfile::tempdir()?, ns.webhook_server().await?.address().ip().to_string());
    let apart = |test: &str| {
        let mut command = child::test(test);
        command
            .env("KINDTEST_HOME", home.path())
            .env("KINDTEST_KUBECONFIG", ns.cluster().kubeconfig().unwrap());
        command
    };
    assert_says(
        &Child::run(&mut apart("webhooks::serves_until_it_is_killed")).await.1,
        &["set KINDTEST_WEBHOOK_ADDRESS"],
    );
    let mut child =
        Child::start(apart("webhooks::serves_until_it_is_killed").env("KINDTEST_WEBHOOK_ADDRESS", address));
    let namespace = child.says("namespace=").await;
    child.signal(Signal::KILL);
    child.finish().await;
    assert_eq!(configurations(ns.cluster(), &namespace).await?, 1);
    assert!(Child::run(&mut apart("webhooks::sweeps")).await.0.success());
    assert_eq!(configurations(ns.cluster(), &namespace).await?, 0);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_webhook_never_sees_kindtests_own_probe(ns: TestNamespace) -> kindtest::Result {
    let deny = async |request| AdmissionResponse::from(&request).deny("no");
    ns.webhook(Webhook::mutating("v1", "ConfigMap", deny).operations([Operation::Update, Operation::Create]))
        .await?;
    ns.webhook(Webhook::validating("v1", "Secret", no_bad_names).operations([Operation::Update])).await?;
    ns.rejects(config_map("any")).await?;
    let secret = ns
        .dynamic("v1", "Secret")
        .create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bad"}}))
        .await?;
    secret.rejects_patch(json!({"stringData": {"a": "b"}})).await.map(drop)
}

#[tokio::test]
async fn an_exclusive_test_hooks_what_is_cluster_scoped() -> kindtest::Result {
    let ns = TestNamespace::builder().simulated().exclusive().create().await?;
    for (api_version, kind) in [("v1", "Namespace"), ("rbac.authorization.k8s.io/v1", "ClusterRole")] {
        ns.webhook(Webhook::validating(api_version, kind, no_bad_names)).await?;
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "bad"}});
        assert_says(&ns.rejects(object).await?, &["it cannot have that name"]);
    }
    Ok(())
}

/// Refuses a ServiceAccount named `bad` in that namespace.
fn policy(ns: &TestNamespace) -> Manifest {
    let policy = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: '${NAME}'}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: '${NAME}'}}
    resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [serviceaccounts], operations: [CREATE]}]
  validations: [{expression: object.metadata.name != 'bad', message: not that name}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: '${NAME}'}
spec: {policyName: '${NAME}', validationActions: [Deny]}
";
    Manifest::text(policy).var("NAME", ns.name())
}

async fn assert_in_force(ns: &TestNamespace) -> kindtest::Result {
    let bad = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "bad"}});
    assert_says(&ns.rejects(bad).await?, &["not that name"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_policy_is_in_force_once_it_is_applied_though_a_quota_refuses_config_maps(
    ns: TestNamespace,
) -> kindtest::Result {
    let spec = json!({"hard": {"configmaps": "0"}});
    ns.apply(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": spec}),
    )
    .await?;
    ns.apply(policy(&ns)).await?;
    assert_in_force(&ns).await
}

#[rstest]
#[case::no_dry_run("POST /api/v1/namespaces/", 0)]
#[case::no_canary("POST /apis/admissionregistration.k8s.io/", 2)]
#[tokio::test]
async fn a_policy_is_in_force_though_its_canary_is_forbidden(
    ns: TestNamespace,
    #[case] forbidden: &'static str,
    #[case] the_users_own: usize,
) -> kindtest::Result {
    let proxy = Proxy::to(ns.cluster());
    let limited = proxy.namespace().await;
    let mut seen = 0;
    proxy.inject(move |request| {
        seen += usize::from(request.starts_with(forbidden));
        (request.starts_with(forbidden) && seen > the_users_own).then_some(Fault::Status(403))
    });
    limited.apply(policy(&limited)).await?;
    proxy.heal();
    assert_in_force(&limited).await
}

#[tokio::test]
#[tracing_test::traced_test]
async fn a_call_that_does_nothing_warns_once() -> kindtest::Result {
    let ns = TestNamespace::builder().simulated().create().await?;
    let applied = ns.apply(config_map("settings")).await?;
    for _ in 0..2 {
        drop(Webhook::conversion("gadgets.example.com", |it, _| Ok(it)).operations([Operation::Delete]));
        assert!(applied.trigger_cronjobs().await?.all().is_empty());
    }
    logs_assert(|lines: &[&str]| {
        let count = |text| lines.iter().filter(|line| line.contains(text)).count();
        let counts = ["`operations` does nothing", "has no CronJob to trigger"].map(count);
        if counts == [1, 1] { Ok(()) } else { Err(format!("{counts:?}")) }
    });
    Ok(())
}
