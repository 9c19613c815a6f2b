//! Objects outside a test's namespace, such as CRDs, which any number of tests may apply.
//!
//! The namespace of each such test is one of the object's owners. So it goes even if the tests are
//! killed. Joining and leaving both name the resource version that they have read, which orders them
//! across processes.

use serde_json::{Value, json};

use crate::api::{Api, Collection};
use crate::names::WEBHOOKS_OF;
use crate::timeline::{Fields, Object};
use crate::waiting::TestState;
use crate::{Error, ErrorKind, Result};

/// The references to the namespaces of the tests that have applied an object. One that kindtest did
/// not create has none, whoever owns it.
pub(crate) fn test_owners(object: &Value) -> impl Iterator<Item = &Value> {
    let is_kindtests = |entry: &Value| {
        entry["manager"].text().starts_with("kindtest")
            && entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].is_object()
    };
    let is_set_by_kindtest = object["metadata"]["managedFields"].items().iter().any(is_kindtests);
    object.owner_references().iter().filter(move |owner| is_set_by_kindtest && owner["kind"] == "Namespace")
}

/// `body`, owned also by the test and by the tests that own `existing`.
pub(crate) fn with_test_as_owner(test: &TestState, body: &Value, existing: &Value) -> Value {
    let (mut body, uid) = (body.clone(), &test.namespace_uid);
    let mut owners = body.owner_references().to_vec();
    owners.extend(test_owners(existing).filter(|owner| owner["uid"] != *uid).cloned());
    owners
        .push(json!({"apiVersion": "v1", "kind": "Namespace", "name": test.recorder.namespace, "uid": uid}));
    body["metadata"]["ownerReferences"] = owners.into();
    body
}

/// Applies `body` to an object of other tests. `None` if that has changed or gone meanwhile.
pub(crate) async fn join(
    api: &Api,
    test: &TestState,
    collection: &Collection,
    existing: &Value,
    body: &Value,
) -> Result<Option<Value>> {
    if existing.is_terminating() {
        api.await_gone(collection, existing.name(), existing.uid()).await?;
        return Ok(None);
    }
    let mut body = with_test_as_owner(test, body, existing);
    leave_usable(&live_owners(api, existing, &test.namespace_uid).await?, existing, &mut body)?;
    for field in ["uid", "resourceVersion"] {
        body["metadata"][field] = existing["metadata"][field].clone();
    }
    match api.update(collection, existing, body).await {
        Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(None),
        updated => updated.map(Some),
    }
}

/// The namespaces of the other tests that have applied it and still live.
async fn live_owners(api: &Api, object: &Value, own_uid: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for owner in test_owners(object).filter(|owner| owner["uid"] != own_uid) {
        let namespace = api.get(&Collection::of("Namespace", ""), owner["name"].text()).await?;
        names.extend(
            namespace
                .filter(|it| owner["uid"] == it.uid() && !it.is_terminating())
                .map(|it| it.name().to_owned()),
        );
    }
    Ok(names)
}

/// An object may point into the namespaces of the `others`. A binding can keep their subjects, but a
/// webhook has only one server.
fn leave_usable(others: &[String], existing: &Value, body: &mut Value) -> Result {
    let is_theirs = |namespace: &Value| others.iter().any(|other| namespace == other);
    let subjects = existing["subjects"].items().iter().filter(|it| is_theirs(&it["namespace"]));
    for subject in subjects {
        if !body["subjects"].items().contains(subject) {
            body["subjects"] = [body["subjects"].items(), std::slice::from_ref(subject)].concat().into();
        }
    }
    let webhooks = existing["webhooks"].items().iter().chain([&existing["spec"]["conversion"]["webhook"]]);
    let servers = webhooks.map(|it| &it["clientConfig"]["service"]["namespace"]);
    match servers.chain([&existing["metadata"]["labels"][WEBHOOKS_OF]]).find(|it| is_theirs(it)) {
        Some(other) => {
            let why = format!("{} uses a webhook of the test in namespace {}", existing.name(), other.text());
            Err(Error::new(ErrorKind::Usage, why)
                .advise("make both tests `exclusive()`, or give the object a name of its own in each"))
        }
        None => Ok(()),
    }
}

/// Takes the test off the object's owners if another live test is among them. Otherwise returns the
/// object, which is then the test's to delete.
pub(crate) async fn leave(
    api: &Api,
    namespace_uid: &str,
    collection: &Collection,
    name: &str,
    uid: &str,
) -> Result<Option<Value>> {
    loop {
        let Some(object) = api.get(collection, name).await?.filter(|object| object.uid() == uid) else {
            return Ok(None);
        };
        if live_owners(api, &object, namespace_uid).await?.is_empty() {
            return Ok(Some(object));
        }
        let others: Vec<_> =
            object.owner_references().iter().filter(|owner| owner["uid"] != namespace_uid).collect();
        let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"], "ownerReferences": others}});
        match api.patch(collection, name, "", &patch).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            patched => return patched.map(|_| None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_keeps_the_subjects_of_live_tests() {
        let binding = |namespaces: &[&str]| json!({"subjects": namespaces.iter().map(|it| json!({"namespace": it})).collect::<Value>()});
        let mut body = binding(&["own"]);
        leave_usable(&["live".to_owned()], &binding(&["dead", "live"]), &mut body).unwrap();
        assert_eq!(body, binding(&["own", "live"]));
    }

    #[rstest::rstest]
    #[case(json!({"webhooks": [{"clientConfig": {"service": {"namespace": "a"}}}]}))]
    #[case(json!({"spec": {"conversion": {"webhook": {"clientConfig": {"service": {"namespace": "a"}}}}}}))]
    #[case(json!({"metadata": {"labels": {WEBHOOKS_OF: "a"}}}))]
    fn a_live_tests_webhook_is_not_taken_over(#[case] existing: Value) {
        let is_refused = |other: &str| leave_usable(&[other.to_owned()], &existing, &mut json!({})).is_err();
        assert!(is_refused("a") && !is_refused("b"));
    }
}
