//! A ReplicaSet replaces no pod when its template changes.

use std::time::Duration;

use serde_json::Value;

use super::{Entry, Pods, Rules};
use crate::ErrorKind;
use crate::timeline::{Dropped, Kind, Object, Record, Stage, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::{Aim, Goal, Question};
use crate::verdict::pending::Cause;
use crate::verdict::replicas::{self, Replicas};
use crate::verdict::stuck::{self, Obstacle};

pub(crate) static REPLICASET: Kind = Kind::known("apps/v1", "ReplicaSet");
pub(super) static ENTRY: Entry = Entry { kind: &REPLICASET, plural: "replicasets", rules: &ReplicaSet };

pub(super) struct ReplicaSet;

impl Rules for ReplicaSet {
    fn pods_are(&self) -> Pods {
        Pods::Direct
    }

    fn goal(&self, _: &Value) -> Option<(Stage, Question)> {
        Some((Stage::Ready, ready()))
    }

    fn readiness(&self, timeline: &Timeline, set: &Record, now: Duration) -> Verdict {
        status(&set.latest).ready(timeline, set, &Pods::Direct.active(timeline, set), now)
    }

    fn keeps_outdated_pods(&self, timeline: &Timeline, set: &Record) -> bool {
        updated_pods(timeline, set).unwrap_or_default() < status(&set.latest).wanted
    }

    fn wants_more_pods(&self, timeline: &Timeline, set: &Record, _: Aim) -> bool {
        (Pods::Direct.active(timeline, set).len() as u64) < status(&set.latest).wanted
    }

    fn obstacle(&self, timeline: &Timeline, set: &Record, goal: &Goal) -> Option<Obstacle> {
        stuck::uncreated(timeline, set, &Pods::Direct.ever(timeline, set))
            .filter(|_| self.wants_more_pods(timeline, set, goal.aim))
    }

    fn why_pending(&self, timeline: &Timeline, set: &Record) -> Option<Cause> {
        let updated = updated_pods(timeline, set).unwrap_or_default();
        Replicas { updated, ..status(&set.latest) }.why_pending(true)
    }

    fn possible_stages(&self) -> &'static [Stage] {
        &[Stage::Ready]
    }

    fn shows(&self, set: &Record, _: Stage) -> bool {
        status(&set.latest).are_available()
    }

    fn summary(&self, set: &Record) -> Vec<String> {
        status(&set.latest).summary()
    }
}

pub(crate) fn ready() -> Question {
    Goal::readiness("to be ready").judged_by(|timeline, set, now| ReplicaSet.readiness(timeline, set, now))
}

pub(crate) fn rolled_out() -> Question {
    Goal::readiness("to roll out").judged_by(|timeline, set, now| match updated_pods(timeline, set) {
        _ if set.missed_start && set.generation() > 1 => {
            Verdict::never(ErrorKind::Unknown, "may have had another template before it was watched")
        }
        Ok(updated) if updated < status(&set.latest).wanted => Verdict::Pending,
        Ok(_) => ReplicaSet.readiness(timeline, set, now),
        Err(Dropped) => Verdict::states_dropped(),
    })
}

pub(crate) fn was_ready() -> Question {
    Goal::past_readiness().judged_by(|timeline, set, now| {
        let pods = Pods::Direct.ever(timeline, set);
        replicas::was_ready(
            set,
            |state| Some(status(state)),
            |_, it| replicas::have_been_ready(pods.clone(), it.wanted, now),
        )
    })
}

/// Whether the controller makes its pods from the template that it has now.
pub(crate) fn observed() -> Question {
    Goal::present("to have its template observed")
        .unreported()
        .judged_by(|_, set, _| Verdict::when(set.is_observed()))
}

fn status(set: &Value) -> Replicas {
    let replicas = Replicas::of(set);
    Replicas { updated: replicas.existing, ..replicas }
}

/// Neither its status nor its pods say which template they have, so their age has to tell.
fn updated_pods(timeline: &Timeline, set: &Record) -> Result<u64, Dropped> {
    let changed = replicas::template_changed(set)?.map_or(0, |moment| moment.version);
    Ok(Pods::Direct.active(timeline, set).iter().filter(|pod| pod.appeared().version >= changed).count()
        as u64)
}
