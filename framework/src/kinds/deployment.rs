//! A Deployment is judged by its newest ReplicaSet. Its own condition `Available` holds all through a
//! broken upgrade, because the old pods stay.

use std::time::Duration;

use serde_json::Value;

use super::replicaset::{REPLICASET, ReplicaSet};
use super::{Entry, Pods, Rules};
use crate::ErrorKind;
use crate::timeline::{Event, Fields, Kind, Object, Record, Stage, Timeline};
use crate::verdict::goal::{Aim, Goal, Question};
use crate::verdict::pending::Cause;
use crate::verdict::replicas::{self, Replicas};
use crate::verdict::stuck::Obstacle;
use crate::verdict::{Verdict, quantity};

pub(crate) static DEPLOYMENT: Kind = Kind::known("apps/v1", "Deployment");
pub(super) static ENTRY: Entry = Entry { kind: &DEPLOYMENT, plural: "deployments", rules: &Deployment };
static PODS: Pods = Pods::Through(&REPLICASET);

/// Generation 1 is the first template and 2 is at best a second one, so only a later one can return to the first.
const EARLIEST_ROLLBACK: u64 = 3;

struct Deployment;

impl Rules for Deployment {
    fn pods_are(&self) -> Pods {
        PODS
    }

    fn goal(&self, _: &Value) -> Option<(Stage, Question)> {
        Some((Stage::Ready, ready()))
    }

    fn readiness(&self, timeline: &Timeline, deployment: &Record, now: Duration) -> Verdict {
        if self.failure(timeline, deployment).is_some() {
            return Verdict::never(ErrorKind::Failed, "passed its progress deadline");
        }
        match (updated(&deployment.latest), newest(timeline, deployment)) {
            (Some(replicas), Some(set)) => {
                replicas.ready(timeline, deployment, &Pods::Direct.active(timeline, set), now)
            }
            _ => Verdict::Pending,
        }
    }

    fn failure<'a>(&self, timeline: &Timeline, deployment: &'a Record) -> Option<&'a Value> {
        let condition =
            deployment.condition("Progressing").filter(|it| it["reason"] == "ProgressDeadlineExceeded")?;
        // After a rollback the condition stays for a while, but it names the revision that failed.
        let late = newest(timeline, deployment).unwrap_or(deployment);
        let is_current =
            condition["message"].text().contains(&format!("{} \"{}\"", late.kind.name, late.name));
        // Scaling starts no new deadline, so pods that have caught up meanwhile count.
        let has_caught_up = updated(&deployment.latest).is_some_and(Replicas::are_available);
        (is_current && deployment.is_observed() && !has_caught_up).then_some(condition)
    }

    fn current_pods<'a>(
        &self,
        timeline: &'a Timeline,
        deployment: &'a Record,
        mut pods: Vec<&'a Record>,
    ) -> Vec<&'a Record> {
        let set = newest(timeline, deployment);
        pods.retain(|pod| set.is_some_and(|set| pod.owners.iter().any(|owner| owner.uid == set.uid)));
        // A rollback uses a ReplicaSet again, but the pods that it had the first time are of the past.
        if deployment.generation() >= EARLIEST_ROLLBACK
            && pods.iter().any(|pod| pod.terminating.is_some())
            && let Ok(Some(since)) = replicas::template_changed(deployment)
        {
            pods.retain(|pod| pod.terminating.is_none_or(|deletion| deletion.version > since.version));
        }
        pods
    }

    fn wants_more_pods(&self, timeline: &Timeline, deployment: &Record, _: Aim) -> bool {
        let pods = newest(timeline, deployment).map_or(0, |set| Pods::Direct.active(timeline, set).len());
        (pods as u64) < Replicas::of(&deployment.latest).wanted
    }

    fn obstacle(&self, timeline: &Timeline, deployment: &Record, goal: &Goal) -> Option<Obstacle> {
        if let Some(set) = newest(timeline, deployment) {
            // An old pod that is being deleted is about to free its quota.
            let is_making_room = PODS.live(timeline, deployment).iter().any(|pod| pod.terminating.is_some());
            return ReplicaSet.obstacle(timeline, set, goal).filter(|_| !is_making_room);
        }
        let refusal =
            deployment.condition("Progressing").filter(|it| it["reason"] == "ReplicaSetCreateError")?;
        let event = timeline.events_about(deployment).find(|event| event.reason() == "ReplicaSetCreateError");
        let since = event.map_or(deployment.last_changed().at, Event::first_seen);
        let advice = "change whatever keeps the API server from accepting its ReplicaSet";
        Some(Obstacle::new(deployment, "ReplicaSetCreateError", refusal["message"].text(), since, advice))
    }

    fn why_pending(&self, timeline: &Timeline, deployment: &Record) -> Option<Cause> {
        if deployment.latest["spec"]["paused"] == true {
            return Some(Cause::at_rest("its rollout is paused", "set spec.paused to false"));
        }
        let old = || {
            has_old_pods(timeline, deployment).then(|| Cause::under_way("its old pods are still terminating"))
        };
        Replicas::of(&deployment.latest).why_pending(false).or_else(old)
    }

    fn possible_stages(&self) -> &'static [Stage] {
        &[Stage::Ready]
    }

    fn shows(&self, deployment: &Record, _: Stage) -> bool {
        updated(&deployment.latest).is_some_and(Replicas::are_available)
    }

    fn summary(&self, deployment: &Record) -> Vec<String> {
        let mut parts = Replicas::of(&deployment.latest).summary();
        parts.extend((deployment.latest["spec"]["paused"] == true).then(|| "paused".to_owned()));
        parts
    }
}

pub(crate) fn ready() -> Question {
    Goal::readiness("to be ready").judged_by(|timeline, it, now| Deployment.readiness(timeline, it, now))
}

pub(crate) fn rolled_out() -> Question {
    Goal::readiness("to roll out").judged_by(|timeline, deployment, now| {
        Verdict::all([
            Deployment.readiness(timeline, deployment, now),
            Verdict::when(!has_old_pods(timeline, deployment)),
        ])
    })
}

pub(crate) fn was_ready() -> Question {
    Goal::past_readiness().judged_by(|timeline, deployment, now| {
        replicas::was_ready(deployment, updated, |state, replicas| {
            let pods = revision_of(timeline, deployment, state).map(|set| Pods::Direct.ever(timeline, set));
            replicas::have_been_ready(pods.unwrap_or_default(), replicas.wanted, now)
        })
    })
}

/// Its status, once every replica has the current template.
fn updated(deployment: &Value) -> Option<Replicas> {
    Some(Replicas::of(deployment)).filter(|replicas| replicas.are_updated())
}

fn has_old_pods(timeline: &Timeline, deployment: &Record) -> bool {
    let set = newest(timeline, deployment);
    PODS.live(timeline, deployment).iter().any(|pod| {
        (pod.finished().is_none() || pod.terminating.is_some())
            && set.is_none_or(|set| !pod.is_owned_by(&set.uid))
    })
}

fn newest<'a>(timeline: &'a Timeline, deployment: &Record) -> Option<&'a Record> {
    revision_of(timeline, deployment, &deployment.latest)
}

/// The ReplicaSet for the template in that state. As the controller does, this compares templates: the
/// revision annotations lag behind a change, and never follow one while the Deployment is paused.
fn revision_of<'a>(timeline: &'a Timeline, deployment: &Record, state: &Value) -> Option<&'a Record> {
    let without_hash = |template: &Value| {
        let mut labels = template["metadata"]["labels"].pairs();
        labels.remove("pod-template-hash");
        labels
    };
    let wanted = &state["spec"]["template"];
    let matches = |set: &&Record| {
        let template = &set.latest["spec"]["template"];
        set.kind == REPLICASET
            && quantity::is_same_spec(&template["spec"], &wanted["spec"])
            && template["metadata"]["annotations"] == wanted["metadata"]["annotations"]
            && without_hash(template) == without_hash(wanted)
    };
    let sets = timeline.dependents(&deployment.uid).filter(matches);
    sets.min_by_key(|set| (set.deleted.map(std::cmp::Reverse), !set.is_owned_by(&deployment.uid), set.id))
}
