//! The one delete path.

use serde_json::Value;

use crate::api::{Api, Collection, Removal};
use crate::kinds::{Deletion, Owned, Pods};
use crate::timeline::{Object, POD, Record, RecordId, Timeline};
use crate::verdict::goal::{Aim, Goal, Reads};
use crate::verdict::{Verdict, deletion};
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter};
use crate::{ErrorKind, Result, kinds};

/// Deletes the object, and returns when it and its pods are gone. Those get one second.
pub(crate) async fn delete(subject: &Subject, terms: &Terms) -> Result {
    let uid = &uid(subject, terms).await?;
    let (api, namespace) = (&subject.scope.api.under(&terms.context), &subject.scope.namespace);
    let mut dependents = Vec::new();
    match kinds::rules(&subject.kind).deletion() {
        Deletion::Quick => return remove(subject, terms, uid, Removal::Quick).await,
        Deletion::WithPodsAnd(kinds) => {
            for collection in kinds.iter().map(|kind| Collection::of(kind, namespace)) {
                let items = api.list_metadata(&collection.clone().all()).await.unwrap_or_default();
                dependents.extend(items.into_iter().map(|item| (collection.clone(), item)));
            }
        }
        Deletion::WithEverything if may_delete_pods(subject, api, uid).await? => {
            dependents = api.everything(namespace).await?;
        }
        Deletion::WithEverything | Deletion::Background => {
            return remove(subject, terms, uid, Removal::Background).await;
        }
    }
    let path = kinds::rules(&subject.kind).pods_are().kinds();
    dependents.retain(|(collection, it)| !path.contains(&&collection.kind) && is_sole_owner(uid, it));

    subject.catch_up_on_pods(&terms.context, Reads::Pods).await?;
    let (mut pods, since) = (Vec::new(), subject.source(&terms.context).await?.recorder.timeline().seq());
    orphan(subject, terms, since, &mut pods).await?;
    delete_pods(subject, terms, &pods).await?;
    for (collection, dependent) in dependents {
        api.delete(&collection, dependent.name(), Some(dependent.uid()), Removal::Background).await?;
    }
    let goal = Goal::past("to be gone with its pods").of_pods().aiming_at(Aim::Deletion);
    Waiter::new(subject, terms, goal)
        .until(|it, _| deletion::all_gone(pods.iter().map(|pod| it.timeline.get(*pod)).chain(it.workload)))
        .await
}

/// Deletes the object as production would: pods get their own grace period, and dependents go first.
pub(crate) async fn delete_gracefully(subject: &Subject, terms: &Terms) -> Result {
    let how = if subject.kind == POD { Removal::Background } else { Removal::Foreground };
    remove(subject, terms, &uid(subject, terms).await?, how).await
}

async fn uid(subject: &Subject, terms: &Terms) -> Result<String> {
    let uid = Waiter::new(subject, terms, Goal::present("to be deleted"))
        .read(|_, record| record.uid.clone())
        .await?;
    tracing::info!(object = subject.label(), "deleting");
    Ok(uid)
}

async fn remove(subject: &Subject, terms: &Terms, uid: &str, how: Removal) -> Result {
    let collection = &subject.source(&terms.context).await?.collection;
    let api = subject.scope.api.under(&terms.context);
    api.delete(collection, subject.name(), Some(uid), how).await?;
    api.nudging(collection, subject.name(), uid, Box::pin(gone(subject, terms))).await
}

fn is_sole_owner(uid: &str, dependent: &Value) -> bool {
    dependent.is_owned_by(uid) && dependent.owner_references().len() == 1
}

/// An orphan that could not be deleted would run on for ever, so the rights are tried first. No
/// dependent has its owner's UID, so these requests delete nothing.
async fn may_delete_pods(subject: &Subject, api: &Api, uid: &str) -> Result<bool> {
    let attempt = async {
        subject.catch_up_on_pods(&api.context, Reads::Pods).await?;
        for kind in kinds::rules(&subject.kind).pods_are().kinds() {
            api.delete(
                &Collection::of(&kind.name, &subject.scope.namespace),
                subject.name(),
                Some(uid),
                Removal::Background,
            )
            .await?;
        }
        Ok::<_, crate::Error>(())
    };
    match attempt.await {
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Deletes a workload as an orphan, and so whatever lies between it and its pods. Adds those to `pods`.
/// `since` is from before any of this began.
async fn orphan(subject: &Subject, terms: &Terms, since: u64, pods: &mut Vec<RecordId>) -> Result {
    let (source, api) = (subject.source(&terms.context).await?, subject.scope.api.under(&terms.context));
    let (mut unwanted, mut uid) = (Vec::new(), String::new());
    {
        let timeline = source.recorder.timeline();
        if let Some(record) = subject.record(&timeline) {
            let between = kinds::pods(record)
                .family(&timeline, record, Owned::Now)
                .into_iter()
                .filter(|it| it.kind != POD);
            unwanted.extend(
                [record]
                    .into_iter()
                    .chain(between)
                    .map(|it| (it.kind.clone(), it.name.clone(), it.uid.clone())),
            );
            uid.clone_from(&record.uid);
        }
    }
    // All at once, since another workload with the same selector adopts an orphan unless that is being deleted.
    for (kind, name, uid) in &unwanted {
        api.delete(&Collection::of(&kind.name, &subject.scope.namespace), name, Some(uid), Removal::Orphan)
            .await?;
    }
    let goal = Goal::past("to let go of its pods").aiming_at(Aim::Deletion);
    Waiter::new(subject, terms, goal).on_object(|_, record, _| deletion::has_orphaned(record)).await?;

    let orphans = |timeline: &Timeline, record: &Record| {
        let family = kinds::pods(record).family(timeline, record, Owned::Ever).into_iter();
        let is_its = |it: &&Record| {
            deletion::was_owned_until(it, &uid, since) || unwanted.iter().any(|unwanted| unwanted.2 == it.uid)
        };
        let (own_pods, between): (Vec<_>, Vec<_>) = family.filter(is_its).partition(|it| it.kind == POD);
        pods.extend(own_pods.iter().map(|pod| pod.id));
        between
            .into_iter()
            .map(|it| Subject::recorded(&subject.scope, &source.recorder, it))
            .collect::<Vec<_>>()
    };
    for dependent in
        Waiter::new(subject, terms, Goal::present("to be deleted").of_pods()).read(orphans).await?
    {
        Box::pin(orphan(&dependent, terms, since, pods)).await?;
    }
    Ok(())
}

pub(crate) async fn delete_pods(subject: &Subject, terms: &Terms, pods: &[RecordId]) -> Result {
    let recorder = &subject.source(&terms.context).await?.recorder;
    let pods = pods.iter().filter_map(|id| recorder.timeline().get(*id).identity()).collect();
    subject.scope.api.under(&terms.context).delete_pods(&subject.scope.namespace, pods, Removal::Quick).await
}

/// Waits until the object is gone, and every pod that it controls.
pub(crate) async fn gone(subject: &Subject, terms: &Terms) -> Result {
    let waiter = awaiting_end(subject, terms, "to be gone").await?;
    waiter.until(|it, _| if it.records.is_empty() { Verdict::never_seen() } else { it.is_gone() }).await
}

pub(crate) async fn absent(subject: &Subject, terms: &Terms) -> Result {
    subject.check_name()?;
    awaiting_end(subject, terms, "to be absent").await?.until(|it, _| it.is_gone()).await
}

async fn awaiting_end<'a>(subject: &'a Subject, terms: &'a Terms, goal: &str) -> Result<Waiter<'a>> {
    subject.bind_even_if_terminating(&terms.context).await?;
    let rules = kinds::rules(&subject.kind);
    let reads = if rules.pods_are() == Pods::Unknown { Reads::Nothing } else { rules.deletion().reads() };
    Ok(Waiter::new(subject, terms, Goal::present(goal).reading(reads).aiming_at(Aim::Deletion)))
}
