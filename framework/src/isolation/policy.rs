//! The API server takes up an admission policy about a second after storing it, and nothing says when.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::sharing;
use crate::api::{Api, Collection, Removal};
use crate::base::names::{self, CANARY};
use crate::base::settings;
use crate::timeline::{Kind, Object};
use crate::{ErrorKind, Result};

pub(crate) static VALIDATING: Kind =
    Kind::known("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
const MUTATING: &str = "MutatingAdmissionPolicy";
/// The server reads its policies anew each second. This is the wait where the canary cannot be seen.
const REFRESHED: Duration = Duration::from_secs(3);

/// For a policy or a binding, the kind of the policy. The server takes up each kind by itself.
pub(crate) fn policy_of(kind: &Kind) -> Option<Kind> {
    let name = kind.name.trim_end_matches("Binding");
    (name == VALIDATING.name || name == MUTATING).then(|| Kind::new(&kind.api_version, name))
}

/// It takes them up, and lets go of them, in order. So this adds one more, and returns when that refuses or changes a dry run in
/// the namespace. `owner` is the name and UID of a test's namespace, with which the canary goes if this process dies.
pub(crate) async fn await_in_force(
    api: &Api,
    namespace: &str,
    owner: Option<(&str, &str)>,
    policy: &Kind,
) -> Result {
    let name = format!("kindtest-canary-{}", names::random(8));
    let what = "the admission policy to be in force";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    let constraints = json!({"resourceRules": [rule], "objectSelector": {"matchLabels": {CANARY: name}}});
    let mutation = json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": "Object{immutable: true}"}});
    let specs = if policy.name == MUTATING {
        [
            json!({"matchConstraints": constraints, "reinvocationPolicy": "Never", "mutations": [mutation]}),
            json!({"policyName": name}),
        ]
    } else {
        [
            json!({"matchConstraints": constraints, "validations": [{"expression": "false"}]}),
            json!({"policyName": name, "validationActions": ["Deny"]}),
        ]
    };
    let kinds = [policy.clone(), Kind::new(&policy.api_version, &format!("{}Binding", policy.name))];
    let (mut created, refreshed) = (Vec::new(), settings::scaled(REFRESHED));
    let refuses = async {
        for (kind, spec) in kinds.iter().zip(specs) {
            let mut body = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "spec": spec});
            if let Some((owner, uid)) = owner {
                sharing::add_owner(&mut body, owner, uid, &Value::Null);
            }
            let collection = api.locate(kind, "").await?;
            created.push((api.create(&collection, &body).await?, collection));
        }
        let maps = Collection::of("ConfigMap", namespace);
        let probe = maps.dry_run(&json!({"metadata": {"name": name, "labels": {CANARY: name}}}));
        let since = Instant::now();
        let check = async || {
            Ok(match api.once(&probe).await {
                Err(kube::Error::Api(it)) if it.message.contains(&format!("Policy '{name}'")) => Some(()),
                Ok(reply) if serde_json::from_slice::<Value>(&reply)?["immutable"] == true => Some(()),
                // Another policy, a webhook or a missing right may refuse it first, and so hide the canary.
                Err(kube::Error::Api(it)) if it.code != 429 && since.elapsed() > refreshed => Some(()),
                // If its owner has gone, the garbage collector may remove it before the server has taken it up.
                Ok(_) if since.elapsed() > refreshed => is_any_gone(api, &created).await?.then_some(()),
                _ => None,
            })
        };
        api.context.poll(what, Duration::from_millis(50), check).await
    };
    let outcome = refuses.await;
    for (object, collection) in &created {
        drop(api.delete(collection, &name, Some(object.uid()), Removal::Background).await);
    }
    match outcome {
        // The right to apply one's own policy is enough.
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            api.context.bound(what, tokio::time::sleep(refreshed)).await
        }
        outcome => outcome,
    }
}

async fn is_any_gone(api: &Api, objects: &[(Value, Collection)]) -> Result<bool> {
    for (object, collection) in objects {
        if api.get(collection, object.name()).await?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}
