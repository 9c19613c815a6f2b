//! The one delete path.

use super::{Goal, Subject};
use crate::api::{Collection, Removal};
use crate::timeline::{Fields, POD, Record, RecordId, STATEFULSET, Timeline};
use crate::verdict::Verdict;
use crate::wait::Terms;
use crate::{ErrorKind, Result};

impl Subject {
    /// Deletes the object and returns when it and its pods are gone.
    pub async fn delete(&self, terms: &Terms, gracefully: bool) -> Result {
        let uid = self.read(terms, Goal::present("to be deleted"), |_, record| record.uid.clone()).await?;
        let (api, attachment) = (self.scope.api.under(&terms.context), self.attach(&terms.context).await?);
        tracing::info!(object = self.label(), "deleting");
        if gracefully || !self.kind.owns_pods() {
            let how = match (gracefully, self.kind == POD) {
                (true, false) => Removal::Foreground,
                (false, true) => Removal::Quick,
                _ => Removal::Background,
            };
            api.delete(&attachment.collection, self.name(), Some(&uid), how).await?;
            return self.gone(terms).await;
        }

        // The garbage collector would give the pods their full grace period, and a shorter one sent
        // afterwards changes nothing. So they are orphaned and deleted from here.
        let mut dependents = Vec::new();
        if self.kind == STATEFULSET {
            for kind in ["ControllerRevision", "PersistentVolumeClaim"] {
                let query = Collection::of(kind, &self.scope.namespace).all();
                for item in api.list_metadata(&query).await.unwrap_or_default() {
                    let metadata = &item["metadata"];
                    if metadata["ownerReferences"].items().iter().any(|owner| owner["uid"] == uid) {
                        let (name, uid) =
                            (metadata["name"].text().to_owned(), metadata["uid"].text().to_owned());
                        dependents.push((query.collection.clone(), name, uid));
                    }
                }
            }
        }
        self.catch_up_on_pods(&terms.context).await?;
        let since = attachment.recorder.timeline().seq();
        api.delete(&attachment.collection, self.name(), Some(&uid), Removal::Orphan).await?;
        // Finalizers of its own may hold the object long after its pods are free.
        let released = |_: &Timeline, record: &Record, _| {
            let orphaning = record.latest["metadata"]["finalizers"].items().iter().any(|it| it == "orphan");
            Verdict::when(!record.exists() || (record.terminating.is_some() && !orphaning))
        };
        self.ask(terms, Goal::past("to let go of its pods"), released).await?;
        let own_pods = |timeline: &Timeline, record: &Record| {
            let was_own = |pod: &&Record| {
                pod.owner.as_ref() == Some(&uid)
                    || (pod.owner.is_none()
                        && pod.disowned.as_ref().is_some_and(|(_, when)| when.seq > since))
            };
            timeline.pods_of(record).filter(was_own).map(|pod| pod.id).collect::<Vec<_>>()
        };
        let pods = self.read(terms, Goal::present("to be deleted").of_pods(), own_pods).await?;
        self.delete_pods(terms, &pods).await?;
        for (collection, name, uid) in dependents {
            api.delete(&collection, &name, Some(&uid), Removal::Background).await?;
        }
        let gone = |timeline: &Timeline, record: &Record, _| {
            Verdict::when(!record.exists() && pods.iter().all(|pod| !timeline.get(*pod).exists()))
        };
        self.ask_of_remains(terms, Goal::past("to be gone with its pods").of_pods(), gone).await
    }

    pub async fn delete_pods(&self, terms: &Terms, pods: &[RecordId]) -> Result {
        let recorder = &self.attach(&terms.context).await?.recorder;
        let pods = pods.iter().filter_map(|id| recorder.timeline().get(*id).identity()).collect();
        self.scope.api.under(&terms.context).delete_pods(&self.scope.namespace, pods).await
    }

    /// Waits until the object is gone, and every pod that it controls.
    pub async fn gone(&self, terms: &Terms) -> Result {
        self.bind_replica(&terms.context).await?;
        let goal = Goal::present("to be gone");
        let goal = if self.kind.owns_pods() { goal.of_pods() } else { goal };
        self.ask_of_remains(terms, goal, |timeline, record, _| Verdict::when(is_gone(timeline, record))).await
    }

    pub async fn absent(&self, terms: &Terms) -> Result {
        self.bind_replica(&terms.context).await?;
        let goal = Goal::present("to be absent");
        let goal = if self.kind.owns_pods() { goal.of_pods() } else { goal };
        let judge = |timeline: &Timeline, _| {
            Verdict::when(self.records(timeline).iter().all(|it| is_gone(timeline, it)))
        };
        self.ask_timeline(terms, goal, judge).await
    }

    /// As `ask`, for a question that stays open after the object is deleted.
    async fn ask_of_remains(
        &self,
        terms: &Terms,
        goal: Goal,
        judge: impl Fn(&Timeline, &Record, std::time::Duration) -> Verdict + Send + Sync,
    ) -> Result {
        let judge = |timeline: &Timeline, now| match self.record(timeline) {
            Some(record) => judge(timeline, record, now),
            None => Verdict::never(ErrorKind::NeverSeen, "was never seen"),
        };
        self.ask_timeline(terms, goal, judge).await
    }
}

fn is_gone(timeline: &Timeline, record: &Record) -> bool {
    !record.exists() && timeline.live_pods_of(record).next().is_none()
}
