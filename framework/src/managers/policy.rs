//! The API server takes up an admission policy about a second after storing it, and nothing says when.

use std::time::Duration;

use serde_json::{Value, json};

use super::scope::Scope;
use super::sharing;
use crate::api::{Api, Removal};
use crate::manifest::Document;
use crate::names::CANARY;
use crate::timeline::{Kind, Object};
use crate::{ErrorKind, Result, names};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [&str; 2] = ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];

pub(super) fn is_policy(document: &Document) -> bool {
    KINDS.contains(&&*document.kind().name)
}

/// It takes them up in order. So this adds one more, and returns when that refuses a dry run.
pub(super) async fn await_in_force(scope: &Scope, api: &Api) -> Result {
    let name = format!("kindtest-canary-{}", names::random(8));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    let constraints = json!({"resourceRules": [rule], "objectSelector": {"matchLabels": {CANARY: name}}});
    let specs = [
        json!({"matchConstraints": constraints, "validations": [{"expression": "false"}]}),
        json!({"policyName": name, "validationActions": ["Deny"]}),
    ];
    let mut created = Vec::new();
    let refuses = async {
        for (kind, spec) in KINDS.into_iter().zip(specs) {
            let body =
                json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
            let owned =
                scope.test.as_ref().map(|test| sharing::with_test_as_owner(test, &body, &Value::Null));
            let collection = api.locate(&Kind::new(API_VERSION, kind), "").await?;
            created.push((api.create(&collection, &owned.unwrap_or(body)).await?, collection));
        }
        let maps = crate::api::Collection::of("ConfigMap", &scope.namespace);
        let probe = maps.dry_run(&json!({"metadata": {"name": name, "labels": {CANARY: name}}}));
        // If the user's own policy refuses it first, that is in force too.
        let check = async || {
            Ok(matches!(api.once(&probe).await, Err(kube::Error::Api(it)) if it.code < 429).then_some(()))
        };
        api.context.poll("the admission policy to be in force", Duration::from_millis(50), check).await
    };
    let outcome = refuses.await;
    for (object, collection) in &created {
        drop(api.delete(collection, &name, Some(object.uid()), Removal::Background).await);
    }
    // The right to apply one's own policy is enough.
    outcome.or_else(|error| if error.kind() == ErrorKind::Forbidden { Ok(()) } else { Err(error) })
}
