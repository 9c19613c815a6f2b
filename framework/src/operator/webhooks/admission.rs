//! Registers admission webhooks for one test alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::conversion;
use super::endpoint::Endpoint;
use super::server::{self, Handler};
use crate::api::Collection;
use crate::base::names::{self, CANARY, MANAGED, WEBHOOKS_OF};
use crate::base::settings;
use crate::state::{Scope, TestState};
use crate::timeline::Fields;
use crate::wait::Terms;
use crate::writing::Mode;
use crate::{Error, ErrorKind, Manifest, Result, writing};

const REACHING: Duration = Duration::from_secs(10);

static REGISTERED: AtomicU32 = AtomicU32::new(0);

/// Creates a configuration of that kind, and returns once the API server calls its webhooks.
pub(super) async fn register(
    test: &Arc<TestState>,
    terms: &Terms,
    endpoint: &Endpoint,
    kind: &str,
    mut webhooks: Vec<Value>,
) -> Result {
    let (namespace, token) = (test.namespace(), names::random(8));
    for webhook in &mut webhooks {
        // An object selector would also spare every request that has no object with labels, such as an exec.
        let is_no_canary = format!(
            "object == null || !has(object.metadata) || !has(object.metadata.labels) || !('{CANARY}' in object.metadata.labels)"
        );
        let condition = json!({"name": "kindtest-no-canary", "expression": is_no_canary});
        webhook["matchConditions"] = [webhook["matchConditions"].items(), &[condition]].concat().into();
    }
    // The API server takes a configuration whole, so when it calls this one it has the others too.
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    webhooks.push(json!({
        "name": "canary.kindtest.invalid", "rules": [rule], "objectSelector": {"matchLabels": {CANARY: token}},
        "clientConfig": server::serve(test, endpoint, denying(token.clone()))?,
        "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 3,
    }));
    for webhook in &mut webhooks {
        confine(test, terms, webhook).await?;
    }
    // The API server calls mutating webhooks in the order of their configurations' names.
    let number = REGISTERED.fetch_add(1, Ordering::Relaxed);
    let metadata =
        json!({"name": format!("{namespace}-{number:08}-{token}"), "labels": {WEBHOOKS_OF: namespace}});
    let configuration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": webhooks});
    writing::send(&Scope::of_test(test), terms, Manifest::from(configuration).documents()?, &Mode::Apply)
        .await?;

    let probe = Collection::of("ConfigMap", namespace)
        .dry_run(&json!({"metadata": {"generateName": "canary-", "labels": {CANARY: token}}}));
    let began = Instant::now();
    let check = async || match test.api.once(&probe).await {
        Err(kube::Error::Api(status)) if status.message.ends_with(&token) => Ok(Some(())),
        Err(kube::Error::Api(status)) if began.elapsed() > settings::scaled(REACHING) => {
            let error = Error::new(ErrorKind::Cluster, "the API server does not reach this process")
                .detail(&status.message);
            Err(error
                .advise("let the cluster's network through the firewall, or set KINDTEST_WEBHOOK_ADDRESS"))
        }
        _ => Ok(None),
    };
    terms.context.poll("the webhook to be in force", Duration::from_millis(10), check).await
}

fn denying(token: String) -> Handler {
    Arc::new(move |review| {
        let response =
            json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": token}});
        Box::pin(std::future::ready(Ok(
            json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}),
        )))
    })
}

fn narrow(selector: &mut Value, expression: Value) {
    selector["matchExpressions"] = [selector["matchExpressions"].items(), &[expression]].concat().into();
}

/// Keeps a webhook away from other tests' objects.
async fn confine(test: &TestState, terms: &Terms, webhook: &mut Value) -> Result {
    let resources = webhook["rules"].items().iter().flat_map(|rule| rule["resources"].items());
    let (namespaces, others): (Vec<_>, Vec<_>) =
        resources.partition(|it| it.text().split('/').next() == Some("namespaces"));
    let (is_for_namespaces, is_for_others) = (!namespaces.is_empty(), !others.is_empty());
    // A Namespace is matched by its own labels. Those of tests are spared, or a dead webhook would keep them from starting.
    let expression = if is_for_namespaces && !is_for_others {
        let (key, value) = MANAGED;
        json!({"key": key, "operator": "NotIn", "values": [value]})
    } else if is_for_namespaces && test.is_exclusive() {
        let error = Error::new(ErrorKind::Usage, "a webhook is for Namespaces and for other kinds too");
        return Err(error.advise("give the rule for Namespaces a webhook of its own"));
    } else {
        json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [test.namespace()]})
    };
    narrow(&mut webhook["namespaceSelector"], expression);
    if test.is_exclusive() {
        return Ok(());
    }
    // No namespace selector applies to a cluster-scoped object. So a rule may name such a kind only if this test alone
    // has its CRD, and any other rule is limited to namespaced objects.
    let api = test.api.under(&terms.context);
    let known = api.resources().await?;
    for rule in webhook.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten() {
        let texts = |field: &str| rule[field].items().iter().map(Fields::text).collect::<Vec<_>>();
        let mut has_own_definition = false;
        let resources = texts("resources");
        let pairs: Vec<_> = texts("apiGroups")
            .into_iter()
            .flat_map(|group| resources.iter().map(move |it| (group, *it)))
            .collect();
        for (group, resource) in pairs {
            let plural = resource.split('/').next().unwrap_or_default();
            if rule["scope"] != "Namespaced"
                && known.iter().any(|it| !it.is_namespaced && it.kind.group() == group && it.plural == plural)
            {
                conversion::require_own(
                    test,
                    &api,
                    &format!("{plural}.{group}"),
                    &format!("a webhook on the cluster-scoped {plural}"),
                )
                .await?;
                has_own_definition = true;
            }
        }
        let has_wildcard =
            [texts("apiGroups"), texts("resources")].concat().iter().any(|it| it.starts_with('*'));
        if rule["scope"] == "Cluster" && has_wildcard {
            let error =
                Error::new(ErrorKind::Usage, "a webhook for any cluster-scoped kind would judge other tests");
            return Err(error.advise("make the test exclusive, or name the kinds"));
        } else if rule["scope"] != "Cluster" && (!has_own_definition || has_wildcard) {
            rule["scope"] = "Namespaced".into();
        }
    }
    Ok(())
}
