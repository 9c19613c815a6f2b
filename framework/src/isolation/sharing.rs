//! The tests that own an object outside their namespaces.
//!
//! The namespace of each test that has applied it is one of its owners. Joining and leaving both name the resource
//! version that they have read, which orders them across processes and machines. Helm marks its objects itself.

use serde_json::{Value, json};

use super::journal::{Journal, looks_like_hook};
use super::lock_table;
use super::object::Located;
use crate::api::{Api, Collection};
use crate::base::names::{HELM_NAMESPACE, INSTALLED, KEPT, OWNER, WEBHOOKS_OF};
use crate::cluster::{Folder, NamespaceLock};
use crate::host::user_id;
use crate::timeline::{Fields, Object};
use crate::{Cluster, Error, ErrorKind, Result};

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

/// Makes `body` owned also by that namespace, and by the tests that own `existing`.
pub(crate) fn add_owner(body: &mut Value, namespace: &str, uid: &str, existing: &Value) {
    let mut owners = body.owner_references().to_vec();
    owners.extend(test_owners(existing).filter(|owner| owner["uid"] != uid).cloned());
    owners.push(json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": uid}));
    body["metadata"]["ownerReferences"] = owners.into();
}

/// Whose an existing object is. A test is named by its namespace.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// No test has made it.
    Foreign,
    /// A live test's, which takes turns with this one.
    Live(String),
    /// That of a test which takes no turns here: it is being swept, or runs on another machine.
    Remote(String),
    /// A dead or kept test's.
    Leftover(String),
}

impl Ownership {
    /// `own` is the namespace of the test that asks.
    pub async fn of(cluster: &Cluster, api: &Api, it: &Located, own: &str) -> Result<Self> {
        let (folder, makers) = (cluster.folder(), makers(cluster, it));
        if let Some(live) = makers.iter().find(|namespace| lock_table::is_live(folder, namespace)) {
            return Ok(Self::Live(live.clone()));
        }
        for name in &makers {
            let namespace = api.get(&Collection::of("Namespace", ""), name).await?;
            let labels = namespace.as_ref().map(|it| &it["metadata"]["labels"]);
            let is_anothers = labels.is_some_and(|it| user_id().is_ok_and(|own| it[OWNER] != own));
            if is_anothers
                || (NamespaceLock::is_held(folder, name) && labels.is_none_or(|it| it[KEPT] != "true"))
            {
                return Ok(Self::Remote(name.clone()));
            }
        }
        let by_client =
            || Journal::clients_test(folder, it, own).filter(|test| !lock_table::is_live(folder, test));
        Ok(makers.into_iter().next().or_else(by_client).map_or(Self::Foreign, Self::Leftover))
    }
}

/// The namespaces of the tests that have made or applied it.
pub(crate) fn makers(cluster: &Cluster, it: &Located) -> Vec<String> {
    if it.annotation(INSTALLED).is_some() {
        return Vec::new();
    }
    let mut makers: Vec<_> = test_owners(&it.object).map(|owner| owner["name"].text().to_owned()).collect();
    let is_a_tests = |name: &&str| {
        crate::base::names::slug(name, 63) == **name
            && !name.is_empty()
            && cluster.tools_folder(name).exists()
    };
    makers.extend(it.annotation(HELM_NAMESPACE).filter(is_a_tests).map(str::to_owned));
    if makers.is_empty() && looks_like_hook(it) {
        // Helm does not mark a hook with its release.
        let lists_it = |namespace: &String| {
            let journal = Journal::read(cluster.folder(), namespace).ok().flatten();
            journal.is_some_and(|journal| journal.has_hook(it))
        };
        makers.extend(Journal::namespaces(cluster.folder()).filter(lists_it));
    }
    makers
}

/// The namespaces of the other tests that have applied it, and still live or are kept.
pub(crate) async fn other_owners(
    folder: &Folder,
    api: &Api,
    object: &Value,
    own_uid: &str,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for owner in test_owners(object).filter(|owner| owner["uid"] != own_uid) {
        let name = owner["name"].text();
        let is_open = |it: Value| owner["uid"] == it.uid() && !it.is_terminating();
        if lock_table::is_live(folder, name)
            || api.get(&Collection::of("Namespace", ""), name).await?.is_some_and(is_open)
        {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

/// The namespace of a binding's subject, if that is a ServiceAccount or a namespace's group of them.
pub(crate) fn namespace_of(subject: &Value) -> Option<&str> {
    let in_name = || crate::manifest::account(subject["name"].text()).map(|(_, namespace, _)| namespace);
    subject["namespace"].as_str().filter(|it| !it.is_empty()).or_else(in_name)
}

/// An object may point into the namespaces of the `others`. A binding can keep their subjects, but a
/// webhook has only one server.
pub(crate) fn leave_usable(others: &[String], existing: &Value, body: &mut Value) -> Result {
    let is_theirs = |namespace: &str| others.iter().any(|other| namespace == other);
    let subjects = existing["subjects"].items().iter().filter(|it| namespace_of(it).is_some_and(is_theirs));
    for subject in subjects {
        if !body["subjects"].items().contains(subject) {
            body["subjects"] = [body["subjects"].items(), std::slice::from_ref(subject)].concat().into();
        }
    }
    let webhooks = existing["webhooks"].items().iter().chain([&existing["spec"]["conversion"]["webhook"]]);
    let servers = webhooks.map(|it| &it["clientConfig"]["service"]["namespace"]);
    match servers.chain([&existing["metadata"]["labels"][WEBHOOKS_OF]]).find(|it| is_theirs(it.text())) {
        Some(other) => {
            let why = format!("{} uses a webhook of the test in namespace {}", existing.name(), other.text());
            Err(Error::new(ErrorKind::Usage, why)
                .advise("make both tests `exclusive()`, or give the object a name of its own in each"))
        }
        None => Ok(()),
    }
}

/// Takes the test off the object's owners if another test is among them. Otherwise returns the
/// object's metadata, and it is then the test's to delete.
pub(crate) async fn leave(
    folder: &Folder,
    api: &Api,
    namespace_uid: &str,
    it: &Located,
) -> Result<Option<Value>> {
    loop {
        let object = api.get_metadata(&it.collection, it.name()).await?;
        let is_still_it = |object: &Value| object.uid() == it.uid() && object.annotation(INSTALLED).is_none();
        let Some(object) = object.filter(is_still_it) else { return Ok(None) };
        if other_owners(folder, api, &object, namespace_uid).await?.is_empty() {
            return Ok(Some(object));
        }
        let others: Vec<_> =
            object.owner_references().iter().filter(|owner| owner["uid"] != namespace_uid).collect();
        let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"], "ownerReferences": others}});
        match api.patch(&it.collection, it.name(), "", &patch).await {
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
