//! Readies the cluster for a write: takes all the turns that it needs at once, and clears what is in its way.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::making_way::{Found, make_way};
use super::rivals::{set_operators_aside, unnamed_operators};
use super::turns::take_turn;
use crate::Result;
use crate::api::{AT_ONCE, Api, Collection, Removal, if_allowed};
use crate::base::names::OWNER;
use crate::host::user_id;
use crate::isolation::journal::Entry;
use crate::isolation::references::{self, Reference};
use crate::isolation::undo::Undo;
use crate::isolation::{
    Claims, Dependencies, Journal, Name, Plan, Planned, Role, TestSession, Write, lock_table,
};
use crate::timeline::Object;

/// Call it before any of the objects is written. For each that is not to be written, since it exists as wanted and is
/// not the test's, this returns the object.
pub(crate) async fn prepare(
    session: &TestSession,
    api: &Api,
    objects: &[(&Value, Write)],
) -> Result<Vec<Option<Value>>> {
    let plan = Plan::of(session, api, objects).await?;
    let mut existing = vec![None; objects.len()];
    if plan.claims.is_empty() {
        return Ok(existing);
    }
    let mut new_names: Vec<_> =
        plan.claims.names.keys().filter(|key| !session.turns.holds(key)).cloned().collect();
    take_turn(session, api, plan.claims.clone()).await?;
    let mut found = make_way_for_all(session, api, &plan).await?;
    if let Some(first) = found.iter().position(|found| matches!(found, Found::InTheWay(_))) {
        // To wait for the cluster with names in hand could block the test that gets the cluster first.
        session.turns.give_back(&new_names)?;
        let mut claims = Claims::to_cluster(plan.outside[first].1.name.key());
        claims.add(&plan.claims);
        take_turn(session, api, claims).await?;
        found = make_way_for_all(session, api, &plan).await?;
    }
    let rivals = unnamed_operators(session, api, &plan.dependencies).await?;
    if let Some(rival) = rivals.first() {
        session.turns.give_back(&new_names)?;
        let mut claims = Claims::to_cluster(format!("the absence of {}", rival.key()));
        claims.add(&plan.claims);
        take_turn(session, api, claims).await?;
        Box::pin(set_operators_aside(session, api, &plan.dependencies)).await?;
        found = make_way_for_all(session, api, &plan).await?;
    }
    clear_leftovers(session, api, &plan.dependencies, &plan.claims).await?;

    let (mut untouched, mut labels) = (Vec::new(), Vec::new());
    session.write_journal(|journal| {
        for ((index, Planned { name, write, .. }), found) in plan.outside.iter().zip(found) {
            let is_by_helm = matches!(write, Write::Helm { .. });
            match found {
                Found::Room => {
                    let new = Entry { is_by_helm, ..Entry::new(name.clone()) };
                    let entry = journal.objects.entry(name.key()).or_insert(new);
                    entry.is_disturbing |= plan.disturbing.contains(&name.key());
                }
                Found::InTheWay(object) if is_by_helm => {
                    journal.undo.push(Undo::of_deletion(session.cluster.folder(), name, &object));
                }
                Found::InTheWay(_) => {}
                Found::Foreign(object) => {
                    untouched.push(name.key());
                    labels.push(name.kind.label(&name.name));
                    existing[*index] = Some(object);
                }
            }
        }
    })?;
    if !labels.is_empty() {
        session.turns.supply(labels)?;
    }
    new_names.retain(|key| untouched.contains(key));
    session.turns.give_back(&new_names).map(|()| existing)
}

/// Readies the cluster for what a patch brings into an object.
pub(super) async fn prepare_for_patch(
    session: &TestSession,
    api: &Api,
    collection: &Collection,
    patch: &Value,
) -> Result {
    let mut dependencies = Dependencies::default();
    dependencies.add(session, collection, patch);
    // The object exists, so it has those already.
    dependencies.references.retain(|_, reference| !reference.is_needed_at_once);
    let mut claims = Claims::default();
    dependencies.claim(session, api, &mut claims).await?;
    if claims.is_empty() || session.role == Role::Install {
        return Ok(());
    }
    take_turn(session, api, claims.clone()).await?;
    clear_leftovers(session, api, &dependencies, &claims).await
}

async fn make_way_for_all(session: &TestSession, api: &Api, plan: &Plan<'_>) -> Result<Vec<Found>> {
    let ways: Vec<_> =
        plan.outside.iter().map(|(_, object)| Box::pin(make_way(session, api, object))).collect();
    stream::iter(ways).buffered(AT_ONCE).try_collect().await
}

/// Removes what tests that are over have left under those names and on those ports. Call it with the turns in hand.
async fn clear_leftovers(
    session: &TestSession,
    api: &Api,
    dependencies: &Dependencies,
    claims: &Claims,
) -> Result {
    for (key, Reference { name, .. }) in &dependencies.references {
        if claims.refers_to.contains(key) && is_left_by_another(session, name) {
            let planned = Planned { name: name.clone(), body: &Value::Null, write: Write::Create };
            Box::pin(make_way(session, api, &planned)).await?;
        }
    }
    if !dependencies.service_addresses.is_empty() {
        free_addresses(session, api, &dependencies.service_addresses).await?;
    }
    Ok(())
}

fn is_left_by_another(session: &TestSession, name: &Name) -> bool {
    let folder = session.cluster.folder();
    let lists_it = |test: &String| {
        Journal::read(folder, test).ok().flatten().is_some_and(|it| it.objects.contains_key(&name.key()))
    };
    Journal::namespaces(folder).any(|test| !lock_table::is_live(folder, &test) && lists_it(&test))
}

/// A Service outlasts its test until Kubernetes has emptied the namespace, or for as long as that is kept.
async fn free_addresses(session: &TestSession, api: &Api, wanted: &[String]) -> Result {
    let services = Collection::new(Collection::of("Service", "").kind, "services", None);
    for service in if_allowed(api.list(&services.clone().all()).await)? {
        let has_one = references::service_addresses(&services, &service).iter().any(|it| wanted.contains(it));
        if has_one && !lock_table::is_live(session.cluster.folder(), service.namespace()) {
            let home =
                api.get(&Collection::of("Namespace", ""), service.namespace()).await?.unwrap_or_default();
            if home["metadata"]["labels"][OWNER] == user_id()? {
                let services = services.of_listed(&service);
                api.delete(&services, service.name(), Some(service.uid()), Removal::Background).await?;
            }
        }
    }
    Ok(())
}
