//! Turns and journal entries for the changes that a test's clients, programs and operators make outside its namespace.
//! They send the writes themselves.

use serde_json::{Value, json};

use super::making_way::clear;
use super::outside::{before_delete, is_of_installed_chart, take_turn_for_change};
use super::rivals::{set_operators_aside, unnamed_operators};
use super::turns::take_turn;
use crate::Result;
use crate::api::{Api, Collection};
use crate::isolation::impact::Surroundings;
use crate::isolation::sharing::Ownership;
use crate::isolation::undo::{self, Undo, Way};
use crate::isolation::{
    Claims, Dependencies, Located, Name, TestSession, exists_apart_from_tests, installs, sharing,
};
use crate::timeline::{Fields, Object};

/// Whether it goes with the test, and no other test shares it.
pub(crate) fn is_own(session: &TestSession, object: &Located) -> Result<bool> {
    let is_applied = session.journal().objects.contains_key(&object.key());
    let is_own_volume = object.object["spec"]["claimRef"]["namespace"] == *session.namespace;
    let is_made_by_client = session.journal().has_from_client(object);
    Ok(is_made_by_client
        || is_own_volume
        || (!is_applied && session.is_in_own_namespace(&Name::of(&object.collection, object.name()))?))
}

/// Whether it affects tests that do not name it, as a webhook or a default class does.
pub(crate) fn is_disturbing(object: &Value) -> bool {
    Surroundings::default().changed_by(object).is_some()
}

/// Returns once no other test has that name. What a client sends is not confined, so for an object that disturbs others
/// the test needs the whole cluster.
pub(crate) async fn before_creation(session: &TestSession, api: &Api, wanted: &Located) -> Result {
    let mut claims =
        if is_disturbing(&wanted.object) { Claims::to_cluster(wanted.key()) } else { Claims::default() };
    claims.names.insert(wanted.key(), session.sole_content());
    take_turn(session, api, claims).await
}

/// Neither the CRD nor the operator of an install that the test has not named may serve it.
pub(crate) async fn before_custom_resource(session: &TestSession, api: &Api, kind: &Collection) -> Result {
    let mut dependencies = Dependencies::default();
    dependencies.add(session, kind, &Value::Null);
    for reference in dependencies.references.values() {
        if let Err(error) = installs::check_named(session, &reference.name)
            && exists_apart_from_tests(&session.cluster, api, &reference.name).await?
        {
            return Err(error);
        }
    }
    let Some(rival) = unnamed_operators(session, api, &dependencies).await?.pop() else { return Ok(()) };
    take_turn(session, api, Claims::to_cluster(format!("the absence of {}", rival.key()))).await?;
    set_operators_aside(session, api, &dependencies).await
}

/// Removes the object if a dead or a kept test has made it, and returns whether it has. Call it with the turn on its name.
pub(crate) async fn clear_if_left(session: &TestSession, api: &Api, existing: Located) -> Result<bool> {
    let Ownership::Leftover(test) =
        Ownership::of(&session.cluster, api, &existing, &session.namespace).await?
    else {
        return Ok(false);
    };
    clear(session, api, existing, &test).await.map(|()| true)
}

/// Takes the turn. Returns the object's present state if the change will have to be put back.
pub(crate) async fn before_change(
    session: &TestSession,
    api: &Api,
    object: &Located,
    part: &str,
    foreseen: &Value,
) -> Result<Option<Located>> {
    let content = undo::content(foreseen, part);
    if content == undo::content(&object.object, part) {
        return Ok(None);
    } else if !sharing::makers(&session.cluster, object).is_empty() {
        return take_turn_for_change(session, api, object, json!([part, content])).await.map(|()| None);
    } else if !can_be_put_back(object) {
        return Ok(None);
    }
    take_turn(session, api, Claims::to_cluster(object.key())).await?;
    let present = api.get(&object.collection, object.name()).await?;
    Ok(present.map(|present| Located { collection: object.collection.clone(), object: present }))
}

/// An operator may write one object a thousand times, so the entry takes the place of an earlier one.
pub(crate) fn note_change(session: &TestSession, before: &Located, part: &str, after: &Value) -> Result {
    let name = Name::of(&before.collection, before.name());
    let undo = Undo::of_change(session.cluster.folder(), &name, part, &before.object, after);
    let is_of_the_same = |earlier: &&mut Undo| {
        earlier.name.key() == name.key() && matches!(&earlier.way, Way::Patch(_, earlier) if earlier == part)
    };
    let is_first = session.journal().changed_by_clients.insert(format!("{}{part}", name.key()));
    session.write_journal(|journal| match journal.undo.iter_mut().rfind(is_of_the_same) {
        Some(earlier) if !is_first => *earlier = undo,
        _ => journal.undo.push(undo),
    })
}

pub(crate) async fn before_deletion(session: &TestSession, api: &Api, object: &Located) -> Result {
    if is_own(session, object)? {
        return Ok(());
    }
    // A younger one may be the work of the test's pods, which must not outlast it.
    let is_older = object.object["metadata"]["creationTimestamp"].text() < session.journal().began.as_str();
    let is_made_by_tests = !sharing::makers(&session.cluster, object).is_empty();
    // The test may uninstall a chart that it has installed. Without their release, its objects would be orphans.
    if !is_older && !is_made_by_tests && is_of_installed_chart(session, object) {
        return Ok(());
    }
    let entries = session.journal().undo.len();
    before_delete(session, api, &object.collection, object.name()).await?;
    let is_installed = session.journal().undo.len() > entries;
    if is_installed || !is_older || !can_be_put_back(object) || is_made_by_tests {
        return Ok(());
    }
    take_turn(session, api, Claims::to_cluster(object.key())).await?;
    let Some(present) = api.get(&object.collection, object.name()).await? else { return Ok(()) };
    let undo =
        Undo::of_deletion(session.cluster.folder(), &Name::of(&object.collection, object.name()), &present);
    session.write_journal(|journal| journal.undo.push(undo))
}

/// What a controller owns is its business.
fn can_be_put_back(object: &Located) -> bool {
    object.owner_references().is_empty() && !object.is_terminating()
}
