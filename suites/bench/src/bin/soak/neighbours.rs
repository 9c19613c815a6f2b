//! The bodies of the tests that reach beyond their namespace. Each would give a wrong verdict, or make others give
//! one, if they met.

use k8s_openapi::api::rbac::v1::ClusterRole;
use kindtest::prelude::*;
use kube::api::PostParams;
use serde_json::Value;
use support::fixture_path;

use crate::draw::Draw;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

fn role(name: &str, verbs: &[&str]) -> Value {
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": verbs});
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]})
}

pub fn installed() -> Value {
    role("soak-installed", &["get"])
}

async fn verbs(ns: &TestNamespace, role: &str) -> kindtest::Result<Value> {
    Ok(json!(ns.objects::<ClusterRole>().named(role).object().await?)["rules"][0]["verbs"].take())
}

async fn linger(draw: Draw) {
    tokio::time::sleep(Duration::from_secs_f64(draw.share.1)).await;
}

pub async fn share(ns: &TestNamespace, draw: Draw) -> kindtest::Result {
    let name = format!("soak-{}", draw.share.0);
    let manifest = Manifest::file(fixture_path("shared-objects.yaml"))?
        .var("NAME", &name)
        .var("SIZE", if draw.is_broken { -1 } else { 1 });
    let part = ns.apply(manifest).await?.all().remove(2);
    tokio::time::sleep(Duration::from_secs_f64(draw.share.1)).await;
    part.patch(json!({"spec": {"size": 2}})).await?;
    let role = ns.objects::<ClusterRole>().named(&name);
    role.patch(json!({"metadata": {"labels": {"still": "there"}}})).await
}

/// A broken one lacks a verb that its rivals have.
pub async fn rival(ns: &TestNamespace, draw: Draw) -> kindtest::Result {
    let name = format!("soak-rival-{}", draw.share.0);
    let own: &[_] = match (draw.is_broken, draw.number % 2) {
        (true, _) => &["get"],
        (false, 0) => &["get", "delete"],
        (false, _) => &["get", "delete", "list"],
    };
    ns.apply(role(&name, own)).await?;
    linger(draw).await;
    assert_eq!(verbs(ns, "soak-installed").await?, json!(["get"]));
    let seen = verbs(ns, &name).await?;
    assert!(draw.is_broken || seen == json!(own), "it has {seen}");
    if seen[1] == "delete" { Ok(()) } else { Err(kindtest::Error::other(draw.line())) }
}

fn rule(group: &str, plural: &str) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [plural]})
}

/// A broken one ignores that its server is dead, and so refuses nothing.
pub async fn webhook(ns: &TestNamespace, draw: Draw) -> kindtest::Result {
    let webhook = json!({
        "name": "guard.example.com", "rules": [rule("", "pods")], "failurePolicy": if draw.is_broken { "Ignore" } else { "Fail" },
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "guard", "namespace": ns.name()}},
    });
    let metadata = json!({"name": format!("soak-webhook-{}", draw.share.0)});
    ns.apply(json!({"apiVersion": ADMISSION, "kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook]})).await?;
    linger(draw).await;
    let pod = Manifest::from(PodBuilder::new("pod"));
    if draw.is_broken {
        return ns.rejects(pod).await.map(drop);
    }
    let (pods, pod) = (
        support::raw::<k8s_openapi::api::core::v1::Pod>(ns),
        serde_json::from_value(json!(pod.objects()?[0]))?,
    );
    let options = PostParams { dry_run: true, field_manager: None };
    let is_refused = async || {
        Ok(pods.create(&options, &pod).await.err().filter(|it| it.to_string().contains(ns.name())).map(drop))
    };
    ns.context()
        .with_timeout(Duration::from_mins(1))
        .poll_until("a refusal", Duration::from_millis(50), is_refused)
        .await
}

/// A broken one lets everything pass.
pub async fn policy(ns: &TestNamespace, draw: Draw) -> kindtest::Result {
    let name = format!("soak-policy-{}", draw.share.0);
    let object = |kind: &str, spec| json!({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let validation = json!({"expression": draw.is_broken.to_string()});
    let policy =
        json!({"matchConstraints": {"resourceRules": [rule("batch", "jobs")]}, "validations": [validation]});
    let binding = object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": name, "validationActions": ["Deny"]}),
    );
    ns.apply(Manifest::from(object("ValidatingAdmissionPolicy", policy)).and(binding)).await?;
    linger(draw).await;
    ns.rejects(JobBuilder::new("job")).await.map(drop)
}

pub async fn fixed_release(ns: &TestNamespace) -> kindtest::Result {
    let chart = ns.helm(fixture_path("applications/shop-chart")).arg("--no-hooks");
    chart.set("role", "soak-fixed").install().await.map(drop)
}

pub async fn overwrite(ns: &TestNamespace, draw: Draw) -> kindtest::Result {
    let own = ["get", ns.name()];
    ns.apply(role("soak-installed", &own)).await?;
    linger(draw).await;
    assert_eq!(verbs(ns, "soak-installed").await?, json!(own));
    Ok(())
}

pub async fn hold(ns: &TestNamespace) -> kindtest::Result {
    let shared = Manifest::file(fixture_path("shared-objects.yaml"))?.var("NAME", "soak-held").var("SIZE", 1);
    let mut definition = json!(shared.objects()?[1]);
    definition["metadata"]["finalizers"] = json!(["example.com/held"]);
    ns.apply(definition).await.map(drop)
}
