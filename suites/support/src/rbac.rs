//! Clients with few rights.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;
use kindtest::TestNamespace;
use serde_json::{Value, json};

/// A client whose user has only these rules, in the test's namespace.
pub async fn client_with(ns: &TestNamespace, rules: Value) -> kube::Client {
    let (api_version, user) = ("rbac.authorization.k8s.io/v1", format!("user-of-{}", ns.name()));
    let mut rules = rules.as_array().unwrap().clone();
    rules.push(json!({"apiGroups": ["example.com"], "resources": ["markers"], "verbs": ["get"]}));
    ns.apply(json!({"apiVersion": api_version, "kind": "Role", "metadata": {"name": "few"}, "rules": rules}))
        .await
        .unwrap();
    let binding = json!({
        "apiVersion": api_version, "kind": "RoleBinding", "metadata": {"name": "few"},
        "roleRef": {"kind": "Role", "name": "few"}, "subjects": [{"kind": "User", "name": user}],
    });
    ns.apply(binding).await.unwrap();
    let mut config = ns.cluster().config().clone();
    config.auth_info.impersonate = Some(user);
    let client = kube::Client::try_from(config).unwrap();

    let review = serde_json::from_value(json!({"spec": {"namespace": ns.name()}})).unwrap();
    let reviews = kube::Api::<SelfSubjectRulesReview>::all(client.clone());
    let in_force = async || {
        let granted = reviews.create(&kube::api::PostParams::default(), &review).await?;
        Ok(serde_json::to_string(&granted)?.contains("markers").then_some(()))
    };
    ns.context().poll_until("the Role to be in force", Duration::from_millis(20), in_force).await.unwrap();
    client
}
