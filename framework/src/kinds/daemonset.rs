//! A DaemonSet wants a pod on each node that fits, and is not ready while none does.

use std::time::Duration;

use serde_json::Value;

use super::{Entry, Pods, Rules};
use crate::base::names::SIMULATED;
use crate::timeline::{Fields, Kind, Object, Record, Stage, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::{Aim, Goal, Question};
use crate::verdict::pending::Cause;
use crate::verdict::replicas::{self, Replicas};
use crate::verdict::stuck::{self, Obstacle};

pub(crate) static DAEMONSET: Kind = Kind::known("apps/v1", "DaemonSet");
pub(super) static ENTRY: Entry = Entry { kind: &DAEMONSET, plural: "daemonsets", rules: &DaemonSet };

struct DaemonSet;

impl Rules for DaemonSet {
    fn pods_are(&self) -> Pods {
        Pods::Direct
    }

    fn goal(&self, _: &Value) -> Option<(Stage, Question)> {
        Some((Stage::Ready, ready()))
    }

    fn readiness(&self, timeline: &Timeline, set: &Record, now: Duration) -> Verdict {
        let pods = self.current_pods(timeline, set, Pods::Direct.active(timeline, set));
        updated_enough(&set.latest)
            .map_or(Verdict::Pending, |replicas| replicas.ready(timeline, set, &pods, now))
    }

    fn current_pods<'a>(
        &self,
        _: &'a Timeline,
        set: &'a Record,
        mut pods: Vec<&'a Record>,
    ) -> Vec<&'a Record> {
        if updates_on_delete(&set.latest) {
            return pods;
        }
        // A pod is labelled with the generation of its template. After a rollback, older pods that were
        // never replaced have the current template again, and only the status tells.
        let (generation, replicas) =
            (set.annotation("deprecated.daemonset.template.generation"), status(&set.latest));
        let is_updated = replicas.is_observed && replicas.are_updated() && replicas.are_available();
        pods.retain(|pod| {
            pod.latest["metadata"]["labels"]["pod-template-generation"].as_str() == generation
                || (is_updated && pod.is_active())
        });
        pods
    }

    fn fits_no_node(&self, set: &Record) -> bool {
        set.is_observed() && status(&set.latest).wanted == 0
    }

    fn keeps_outdated_pods(&self, _: &Timeline, set: &Record) -> bool {
        !status(&set.latest).are_updated()
    }

    fn wants_more_pods(&self, timeline: &Timeline, set: &Record, _: Aim) -> bool {
        let pods = self.current_pods(timeline, set, Pods::Direct.active(timeline, set));
        !set.is_observed() || (pods.len() as u64) < status(&set.latest).wanted
    }

    fn obstacle(&self, timeline: &Timeline, set: &Record, goal: &Goal) -> Option<Obstacle> {
        if self.fits_no_node(set) && goal.aim != Aim::State {
            let advice = "compare its node selector, affinity and tolerations with the nodes";
            return Some(Obstacle::new(
                set,
                "Unschedulable",
                "no node is fit to run it",
                set.last_changed().at,
                advice,
            ));
        }
        let is_simulated = |spec: &Value| spec["nodeSelector"][SIMULATED].is_string();
        if !is_simulated(&set.latest["spec"]["template"]["spec"])
            && Pods::Direct.active(timeline, set).iter().any(|pod| is_simulated(&pod.latest["spec"]))
        {
            let why = "its controller does not know the test's simulated nodes";
            let advice = "apply it through kindtest or its Helm, or test it with real pods";
            return Some(Obstacle {
                can_heal: false,
                ..Obstacle::new(set, "Unschedulable", why, set.first_seen(), advice)
            });
        }
        stuck::uncreated(timeline, set, &Pods::Direct.ever(timeline, set))
            .filter(|_| self.wants_more_pods(timeline, set, goal.aim))
    }

    fn why_pending(&self, _: &Timeline, set: &Record) -> Option<Cause> {
        status(&set.latest).why_pending(updates_on_delete(&set.latest))
    }

    fn possible_stages(&self) -> &'static [Stage] {
        &[Stage::Ready]
    }

    fn shows(&self, set: &Record, _: Stage) -> bool {
        updated_enough(&set.latest).is_some_and(Replicas::are_available)
    }

    fn summary(&self, set: &Record) -> Vec<String> {
        status(&set.latest).summary()
    }
}

pub(crate) fn ready() -> Question {
    Goal::readiness("to be ready").judged_by(|timeline, set, now| DaemonSet.readiness(timeline, set, now))
}

pub(crate) fn rolled_out() -> Question {
    Goal::readiness("to roll out").judged_by(|timeline, set, now| {
        let is_leaving = Pods::Direct.live(timeline, set).iter().any(|pod| pod.terminating.is_some());
        Verdict::all([
            DaemonSet.readiness(timeline, set, now),
            Verdict::when(status(&set.latest).are_updated() && !is_leaving),
        ])
    })
}

pub(crate) fn was_ready() -> Question {
    Goal::past_readiness().judged_by(|timeline, set, now| {
        let pods = Pods::Direct.ever(timeline, set);
        replicas::was_ready(set, updated_enough, |_, it| {
            replicas::have_been_ready(pods.clone(), it.wanted, now)
        })
    })
}

fn status(set: &Value) -> Replicas {
    let count = |field: &str| set["status"][field].count();
    Replicas {
        is_observed: set.is_observed(),
        wanted: count("desiredNumberScheduled"),
        existing: count("currentNumberScheduled"),
        ready: count("numberReady"),
        available: count("numberAvailable"),
        updated: count("updatedNumberScheduled"),
        wanted_updated: count("desiredNumberScheduled"),
    }
}

/// Its status, unless no node fits or the controller has yet to update some pod.
fn updated_enough(set: &Value) -> Option<Replicas> {
    Some(status(set))
        .filter(|replicas| replicas.wanted > 0 && (updates_on_delete(set) || replicas.are_updated()))
}

fn updates_on_delete(set: &Value) -> bool {
    set["spec"]["updateStrategy"]["type"] == "OnDelete"
}
