//! Records whatever lies between a workload and its pods.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::Shared;
use crate::api::{Collection, Query};
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::kinds::Pods;
use crate::timeline::{EVENT, Kind, Object, POD, Record, RecordId, Timeline};
use crate::{Context, Result, kinds};

impl Shared {
    /// At least the dependents of each kind that leads from a workload to its pods.
    pub(super) fn dependents_of(&self, workload: &Record) -> Vec<Query> {
        let rules = kinds::rules(&workload.kind);
        let query = |kind: &Kind| {
            Collection::of(&kind.name, &self.namespace).all().labelled(rules.selector(&workload.latest, kind))
        };
        rules.pods_are().kinds().into_iter().map(query).collect()
    }

    /// In a test's namespace, starts to record the kinds that own this object, and a workload that
    /// this Event is about. So nothing is watched before it turns up, whoever makes it.
    pub(super) fn follow_owners(self: &Arc<Self>, kind: &Kind, object: &Value) {
        if !self.follows_owners.load(Ordering::Relaxed) {
            return;
        }
        let involved =
            (*kind == EVENT).then(|| Kind::of(&object["involvedObject"])).filter(kinds::is_workload);
        for kind in object.owner_references().iter().map(Kind::of).chain(involved) {
            if locked(&self.owner_kinds).insert(kind.clone()) {
                let recorder = self.clone();
                self.spawn(async move {
                    if let Ok(Some(collection)) = recorder.namespaced(&recorder.api.context, &kind).await {
                        recorder.follow(collection.all());
                    }
                });
            }
        }
    }

    async fn namespaced(&self, context: &Context, kind: &Kind) -> Result<Option<Collection>> {
        Ok(self.api.under(context).discover(kind, &self.namespace).await?.filter(|it| it.namespace.is_some()))
    }

    /// Brings an object's pods up to date, and whatever lies between. Only a test's recorder can do so
    /// for a kind that is not in the table.
    pub async fn catch_up_on_pods(self: &Arc<Self>, context: &Context, id: RecordId) -> Result {
        let (pods, queries) = {
            let timeline = self.timeline();
            (kinds::pods(timeline.get(id)), self.dependents_of(timeline.get(id)))
        };
        if pods == Pods::Unknown && self.whole {
            return self.catch_up_on_all_pods(context).await;
        }
        together::try_all(ALL, queries.iter().map(|query| self.catch_up(context, query))).await.map(drop)
    }

    /// Brings every pod of the namespace up to date, and follows their owners from now on.
    pub async fn catch_up_on_all_pods(self: &Arc<Self>, context: &Context) -> Result {
        self.follows_owners.store(true, Ordering::Relaxed);
        self.catch_up(context, &Collection::of("Pod", &self.namespace).all()).await?;
        self.catch_up_on_owners(context).await
    }

    /// Brings the owners of the recorded pods up to date, and theirs, to any depth.
    pub async fn catch_up_on_owners(self: &Arc<Self>, context: &Context) -> Result {
        let mut done = HashSet::from([POD.clone()]);
        loop {
            let owner_kinds = |timeline: &Timeline| -> HashSet<_> {
                let dependents = timeline.records().iter().filter(|record| done.contains(&record.kind));
                dependents
                    .flat_map(Object::owner_references)
                    .map(Kind::of)
                    .filter(|kind| !done.contains(kind))
                    .collect()
            };
            let Some(kind) = owner_kinds(&self.timeline()).into_iter().next() else { return Ok(()) };
            if let Some(collection) = self.namespaced(context, &kind).await? {
                self.catch_up(context, &collection.all()).await?;
            }
            done.insert(kind);
        }
    }
}
