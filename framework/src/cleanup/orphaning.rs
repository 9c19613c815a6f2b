//! Deletes a workload whose pods are to get another grace period than their own.
//!
//! The garbage collector would give them their own, and the kubelet ignores a shorter one that is sent later. So the
//! workload is deleted as an orphan, and what it owned by kindtest.

use serde_json::Value;

use crate::api::{Api, Collection, Removal};
use crate::kinds::Owned;
use crate::timeline::{Object, POD, Record, RecordId, Timeline};
use crate::verdict::deletion;
use crate::verdict::goal::{Aim, Goal, Reads};
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter};
use crate::{ErrorKind, Result, kinds};

/// Returns its pods, whose deletion has begun. `None` if nothing was deleted, for lack of the right to delete those.
pub(super) async fn delete(
    subject: &Subject,
    terms: &Terms,
    uid: &str,
    of_pods: Removal,
) -> Result<Option<Vec<RecordId>>> {
    let (api, namespace) = (&subject.scope.api.under(&terms.context), &subject.scope.namespace);
    if !may_delete_pods(subject, api, uid).await? {
        return Ok(None);
    }
    let path = kinds::rules(&subject.kind).pods_are().kinds();
    let mut dependents = api.everything(namespace).await?;
    dependents.retain(|(collection, object)| !path.contains(&&collection.kind) && is_sole_owner(uid, object));

    subject.catch_up_on_pods(&terms.context, Reads::Pods).await?;
    let since = subject.source(&terms.context).await?.recorder.timeline().seq();
    let mut pods = Vec::new();
    orphan(subject, terms, since, &mut pods).await?;
    delete_pods(subject, terms, &pods, of_pods).await?;
    for (collection, dependent) in dependents {
        api.delete(&collection, dependent.name(), Some(dependent.uid()), Removal::Background).await?;
    }
    Ok(Some(pods))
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

pub(super) async fn delete_pods(subject: &Subject, terms: &Terms, pods: &[RecordId], how: Removal) -> Result {
    let recorder = &subject.source(&terms.context).await?.recorder;
    let pods = pods.iter().filter_map(|id| recorder.timeline().get(*id).identity()).collect();
    subject.scope.api.under(&terms.context).delete_pods(&subject.scope.namespace, pods, how).await
}
