//! Objects outside a test's namespace, such as CRDs, which any number of tests may apply.
//!
//! The namespace of each such test is one of the object's owners. So it goes even if the tests are
//! killed. Joining and leaving both name the resource version that they have read, which orders them
//! across processes.

use serde_json::{Value, json};

use super::test_state::TestState;
use crate::Result;
use crate::api::{Api, Collection};
use crate::timeline::{Fields, Object};

/// The references to the namespaces of the tests that have applied an object. One that kindtest did
/// not create has none, whoever owns it.
pub(super) fn test_owners(object: &Value) -> impl Iterator<Item = &Value> {
    let is_kindtests = |entry: &Value| {
        entry["manager"].text().starts_with("kindtest")
            && entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].is_object()
    };
    let is_set_by_kindtest = object["metadata"]["managedFields"].items().iter().any(is_kindtests);
    object.owner_references().iter().filter(move |owner| is_set_by_kindtest && owner["kind"] == "Namespace")
}

/// `body`, owned also by the test and by the tests that own `existing`.
pub(crate) fn owned_by(test: &TestState, body: &Value, existing: &Value) -> Value {
    let (mut body, uid) = (body.clone(), &test.namespace_uid);
    let mut owners = body.owner_references().to_vec();
    owners.extend(test_owners(existing).filter(|owner| owner["uid"] != *uid).cloned());
    owners
        .push(json!({"apiVersion": "v1", "kind": "Namespace", "name": test.recorder.namespace, "uid": uid}));
    body["metadata"]["ownerReferences"] = owners.into();
    body
}

/// Applies `body` to an object of other tests. `None` if that has changed or gone meanwhile.
pub(super) async fn join(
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
    let mut body = owned_by(test, body, existing);
    for field in ["uid", "resourceVersion"] {
        body["metadata"][field] = existing["metadata"][field].clone();
    }
    match api.update(collection, existing, body).await {
        Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(None),
        updated => updated.map(Some),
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
        let mut is_shared = false;
        for owner in test_owners(&object).filter(|owner| owner["uid"] != namespace_uid) {
            let namespace = api.get(&Collection::of("Namespace", ""), owner["name"].text()).await?;
            is_shared |= namespace.is_some_and(|it| owner["uid"] == it.uid() && !it.is_terminating());
        }
        if !is_shared {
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
