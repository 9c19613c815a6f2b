//! What the workloads of a run may do. One that may make an object excuses a reference that leads nowhere yet.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::state::RunState;
use crate::api::Collection;
use crate::base::sync::locked;
use crate::timeline::{Fields, Object, POD};

/// A verb, an API group and a resource.
pub(super) type Right = (&'static str, &'static str, &'static str);

/// Whether its operator, or a pod that it has or has installed, has one of these rights in that namespace.
pub(super) async fn any_has(state: &RunState<'_>, rights: &'static [Right], namespace: &str) -> bool {
    if state.options.operator.is_some() {
        return true;
    }
    let (accounts, namespace) = (accounts(state), namespace.to_owned());
    let ask = state.namespace.wait(async move |scope, terms| {
        for (home, account) in &accounts {
            for (verb, group, resource) in rights {
                let spec = json!({
                    "user": format!("system:serviceaccount:{home}:{account}"),
                    "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{home}")],
                    "resourceAttributes": {"verb": verb, "group": group, "resource": resource, "namespace": namespace},
                });
                let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
                let call = Collection::of("SubjectAccessReview", "").dry_run(&review);
                if scope.api.under(&terms.context).json::<Value>(&call).await?["status"]["allowed"] == true {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    });
    ask.await.unwrap_or(false)
}

/// Namespaces and names.
fn accounts(state: &RunState<'_>) -> BTreeSet<(String, String)> {
    let test = &state.namespace.test;
    let mut recorders = vec![test.recorder.clone()];
    recorders.extend(locked(&test.included_logs).iter().map(|logs| logs.recorder.clone()));
    let subjects = state.applied.iter().flat_map(|applied| &applied.subjects);
    recorders.extend(subjects.filter_map(|subject| Some(subject.known_source()?.recorder.clone())));
    let mut accounts = BTreeSet::new();
    for recorder in recorders {
        // A Job that has ended has had its chance.
        let timeline = recorder.timeline();
        let running = timeline.of_kind(&POD).filter(|pod| pod.is_active());
        accounts.extend(running.map(|pod| {
            (pod.namespace().to_owned(), pod.latest["spec"]["serviceAccountName"].text().to_owned())
        }));
    }
    accounts
}
