//! A test's writes to single objects outside its namespace.

use kube::api::Patch;
use serde_json::{Value, json};

use super::making_way::{make_way, overwrites};
use super::prepare::prepare_for_patch;
use super::turns::take_turn;
use crate::Result;
use crate::api::{Api, Collection, if_allowed};
use crate::base::names::{self, INSTALLED};
use crate::cleanup::pending;
use crate::cluster::{installed_digest, is_of_release};
use crate::isolation::sharing;
use crate::isolation::undo::{self, Undo};
use crate::isolation::{Claims, DEFINITION, Located, Name, Planned, Role, TestSession, Write};
use crate::timeline::{Fields, Object};

/// What to create for `body`.
pub(crate) fn as_own(session: &TestSession, body: &Value) -> Value {
    as_shared(session, body, &Value::Null)
}

fn as_shared(session: &TestSession, body: &Value, existing: &Value) -> Value {
    let mut body = body.clone();
    session.adapt(&mut body);
    if session.role != Role::Install {
        sharing::add_owner(&mut body, &session.namespace, &session.journal().namespace_uid, existing);
    }
    body
}

/// Applies `body` to an object that exists. `None` if that has changed or gone meanwhile, so that it has to be
/// read again.
pub(crate) async fn update(
    session: &TestSession,
    api: &Api,
    it: &Located,
    body: &Value,
) -> Result<Option<Value>> {
    let name = Name::of(&it.collection, it.name());
    let is_made_by_tests = !sharing::makers(&session.cluster, it).is_empty();
    if it.is_terminating() {
        make_way(session, api, &Planned { name, body, write: Write::Apply }).await.map(|_| None)
    } else if session.role == Role::Install {
        install_over(session, api, it, body, is_made_by_tests).await
    } else if is_made_by_tests && sharing::test_owners(&it.object).next().is_some() {
        join(session, api, it, body).await
    } else if is_made_by_tests || session.is_in_own_namespace(&name)? {
        let mut body = body.clone();
        session.adapt(&mut body);
        // An apply drops what it does not repeat, and a test's namespace is known and steered by these.
        for field in ["labels", "annotations"]
            .into_iter()
            .filter(|_| it.object["metadata"]["labels"][names::OWNER].is_string())
        {
            let mut all = it.object["metadata"][field].pairs();
            all.extend(body["metadata"][field].pairs());
            body["metadata"][field] = json!(all);
        }
        api.update(&it.collection, &it.object, body).await.map(Some)
    } else if overwrites(session, api, it, body).await? {
        overwrite(session, api, it, "", Patch::Apply(body)).await
    } else {
        Ok(Some(it.object.clone()))
    }
}

async fn join(session: &TestSession, api: &Api, it: &Located, body: &Value) -> Result<Option<Value>> {
    let (mut body, uid) = (as_shared(session, body, &it.object), session.journal().namespace_uid.clone());
    let others = sharing::other_owners(session.cluster.folder(), api, &it.object, &uid).await?;
    sharing::leave_usable(&others, &it.object, &mut body)?;
    for field in ["uid", "resourceVersion"] {
        body["metadata"][field] = it.object["metadata"][field].clone();
    }
    match api.update(&it.collection, &it.object, body).await {
        Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(None),
        updated => updated.inspect(|_| session.journal().add(it)).map(Some),
    }
}

/// An object that tests have made is taken from them first, so that it outlasts them.
async fn install_over(
    session: &TestSession,
    api: &Api,
    it: &Located,
    body: &Value,
    is_made_by_tests: bool,
) -> Result<Option<Value>> {
    if !is_made_by_tests {
        return api.update(&it.collection, &it.object, as_own(session, body)).await.map(Some);
    }
    let tests: Vec<_> = sharing::test_owners(&it.object).collect();
    let owners: Vec<_> = it.owner_references().iter().filter(|owner| !tests.contains(owner)).collect();
    let version = &it.object["metadata"]["resourceVersion"];
    let metadata =
        json!({"resourceVersion": version, "ownerReferences": owners, "annotations": {INSTALLED: "true"}});
    match api.patch(&it.collection, it.name(), "", &json!({"metadata": metadata})).await {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
        _ => Ok(None),
    }
}

/// Changes an object that no test has made, with the cluster to itself, and notes how to put it back.
async fn overwrite(
    session: &TestSession,
    api: &Api,
    it: &Located,
    subresource: &str,
    patch: Patch<&Value>,
) -> Result<Option<Value>> {
    let (collection, name, folder) =
        (&it.collection, Name::of(&it.collection, it.name()), session.cluster.folder());
    take_turn(session, api, Claims::to_cluster(name.key())).await?;
    let Some(before) = api.get(collection, it.name()).await? else { return Ok(None) };
    let foreseen = api.try_patch(collection, it.name(), subresource, &patch).await?;
    session.write_journal(|it| {
        it.undo.push(Undo::of_change(folder, &name, subresource, &before, &foreseen));
    })?;
    let after = match patch {
        Patch::Apply(body) => api.update(collection, &before, body.clone()).await?,
        patch => api.send_patch(collection, it.name(), subresource, &patch).await?,
    };
    // An apply may also have dropped fields, which its dry run does not show.
    session.write_journal(|it| it.undo.push(Undo::of_change(folder, &name, subresource, &before, &after)))?;
    Ok(Some(after))
}

/// Sends a merge patch of either sort. Tests that share the object wait for each other first, unless they send the same one.
pub(crate) async fn patch(
    session: &TestSession,
    api: &Api,
    collection: &Collection,
    name: &str,
    subresource: &str,
    patch: Patch<&Value>,
) -> Result<Value> {
    let (Patch::Merge(body) | Patch::Strategic(body)) = patch else {
        unreachable!("an apply goes through `update`")
    };
    Box::pin(prepare_for_patch(session, api, collection, body)).await?;
    if let Some(it) = read_unless_own(session, api, collection, name).await? {
        let is_made_by_tests = !sharing::makers(&session.cluster, &it).is_empty();
        // What a controller owns is its business, and what is being deleted cannot be put back.
        if is_made_by_tests || (it.owner_references().is_empty() && !it.is_terminating()) {
            let foreseen = api.try_patch(collection, name, subresource, &patch).await?;
            if undo::content(&foreseen, subresource) == undo::content(&it.object, subresource)
                && !is_made_by_tests
            {
                return Ok(foreseen);
            } else if is_made_by_tests {
                take_turn_for_change(session, api, &it, json!([subresource, body])).await?;
            } else if let Some(after) = overwrite(session, api, &it, subresource, patch.clone()).await? {
                return Ok(after);
            }
        }
    }
    api.send_patch(collection, name, subresource, &patch).await
}

/// Call it before the test deletes an object. One that was installed is put back at the test's end.
pub(crate) async fn before_delete(
    session: &TestSession,
    api: &Api,
    collection: &Collection,
    name: &str,
) -> Result {
    let Some(it) = read_unless_own(session, api, collection, name).await? else { return Ok(()) };
    let folder = session.cluster.folder();
    if !sharing::makers(&session.cluster, &it).is_empty() {
        take_turn_for_change(session, api, &it, "deleted".into()).await?;
    } else if is_installed(session, &it) {
        take_turn(session, api, Claims::to_cluster(it.key())).await?;
        // They are put back in the opposite order.
        for Located { collection, object } in
            installed_contents(session, api, &it).await?.into_iter().chain([it])
        {
            if let Some(before) = api.get(&collection, object.name()).await? {
                let undo = Undo::of_deletion(folder, &Name::of(&collection, object.name()), &before);
                session.write_journal(|it| it.undo.push(undo))?;
            }
        }
    }
    Ok(())
}

/// The installed objects that go with a Namespace or a CRD.
async fn installed_contents(session: &TestSession, api: &Api, it: &Located) -> Result<Vec<Located>> {
    let instances = it.is_a(DEFINITION).then(|| pending::instances_of(&it.object, None)).flatten();
    let mut contents = match instances {
        Some(instances) => pending::list(api, &instances).await?,
        None if it.is_a("Namespace") => {
            api.everything(it.name()).await?.into_iter().map(Located::from).collect()
        }
        None => Vec::new(),
    };
    contents.retain(|it| is_installed(session, it));
    Ok(contents)
}

fn is_installed(session: &TestSession, it: &Located) -> bool {
    let label = it.collection.kind.label(it.name());
    installed_digest(session.cluster.folder(), &label, it.collection.namespace.as_deref()).is_some()
        || is_of_installed_chart(session, it)
}

pub(super) fn is_of_installed_chart(session: &TestSession, it: &Located) -> bool {
    let label = it.collection.kind.label(it.name());
    is_of_release(session.cluster.folder(), &label, it.collection.namespace.as_deref())
}

/// Returns once no other test shares the object, and keeps them from it.
pub(crate) async fn keep_to_itself(
    session: &TestSession,
    api: &Api,
    collection: &Collection,
    name: &str,
) -> Result {
    let names = [(Name::of(collection, name).key(), session.sole_content())].into();
    take_turn(session, api, Claims { names, ..Claims::default() }).await
}

/// `None` too if it is in a namespace that the test has made, and is not one that it has applied there.
async fn read_unless_own(
    session: &TestSession,
    api: &Api,
    collection: &Collection,
    name: &str,
) -> Result<Option<Located>> {
    let wanted = Name::of(collection, name);
    let is_applied = session.journal().objects.contains_key(&wanted.key());
    if !session.is_outside(collection) || (!is_applied && session.is_in_own_namespace(&wanted)?) {
        return Ok(None);
    }
    let object = if_allowed(api.get(collection, name).await)?;
    let object = object.map(|object| Located { collection: collection.clone(), object });
    Ok(object.filter(|object| !session.journal().has_from_client(object)))
}

pub(super) async fn take_turn_for_change(
    session: &TestSession,
    api: &Api,
    it: &Located,
    change: Value,
) -> Result {
    let before = session.turns.content_of(&it.key()).unwrap_or_else(|| session.sole_content());
    let names = [(it.key(), names::fingerprint(json!([before, change])))].into();
    take_turn(session, api, Claims { names, ..Claims::default() }).await
}
