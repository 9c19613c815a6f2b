//! Any kind that is not in the table. It gets no rule that was meant for another.

use std::fmt::Write;

use std::time::Duration;

use serde_json::Value;

use super::{Rules, Selected, rules};
use crate::timeline::{Fields, Kind, Object, Record, Timeline};
use crate::verdict::condition::complaint;
use crate::verdict::goal::{Aim, Goal, Needs};
use crate::verdict::stuck::Obstacle;

pub(super) struct Other;

impl Rules for Other {
    fn current_pods<'a>(
        &self,
        timeline: &'a Timeline,
        record: &'a Record,
        mut pods: Vec<&'a Record>,
    ) -> Vec<&'a Record> {
        for workload in workloads(timeline, record) {
            let rules = rules(&workload.kind);
            let all = rules.pods_are().ever(timeline, workload);
            let current = rules.current_pods(timeline, workload, all.clone());
            let is_among = |pods: &[&Record], pod: &Record| pods.iter().any(|it| it.id == pod.id);
            pods.retain(|pod| !is_among(&all, pod) || is_among(&current, pod));
        }
        pods
    }

    fn wants_more_pods(&self, timeline: &Timeline, record: &Record, aim: Aim) -> bool {
        workloads(timeline, record)
            .any(|workload| Selected::object(timeline, Some(workload)).wants_more_pods(aim))
    }

    fn obstacle(&self, timeline: &Timeline, record: &Record, goal: &Goal) -> Option<Obstacle> {
        let stuck_on = |workload: &Record| {
            let (_, own) = rules(&workload.kind).goal(&workload.latest)?;
            let own = if goal.needs == Needs::Start { own.goal.needing(Needs::Start) } else { own.goal };
            Selected::object(timeline, Some(workload)).obstacle(&own)
        };
        let stalled =
            complaint(&record.latest).filter(|complaint| complaint.starts_with("Stalled")).map(|complaint| {
                Obstacle::new(
                    record,
                    "Stalled",
                    &format!("it says {complaint}"),
                    stalled_since(record),
                    "mend what it complains of",
                )
            });
        Obstacle::first(workloads(timeline, record).filter_map(stuck_on).chain(stalled))
            .filter(|_| goal.aim != Aim::State)
    }

    fn summary(&self, record: &Record) -> Vec<String> {
        let status = &record.latest["status"];
        match status["conditions"].items() {
            [] if status.is_null() => vec!["no status".to_owned()],
            [] => vec![format!("status {status}")],
            conditions => conditions.iter().map(|condition| describe(record, condition)).collect(),
        }
    }
}

/// An operator may well rewrite the status with each try.
fn stalled_since(record: &Record) -> Duration {
    let states = record.states(0).rev().map_while(Result::ok);
    let stalled =
        states.take_while(|(_, state)| complaint(state).is_some_and(|it| it.starts_with("Stalled")));
    stalled.last().map_or(record.last_changed(), |(moment, _)| moment).at
}

/// The workloads that it owns at any depth, without those that another workload controls for its own goal.
fn workloads<'a>(timeline: &'a Timeline, record: &Record) -> impl Iterator<Item = &'a Record> + use<'a> {
    let has_goal = |kind: &Kind| rules(kind).goal(&Value::Null).is_some();
    let owned = timeline.descendants(&record.uid, |owner, dependent| dependent.is_owned_by(owner));
    owned.into_iter().filter(move |it| {
        it.exists() && has_goal(&it.kind) && it.controller().is_none_or(|owner| !has_goal(&Kind::of(owner)))
    })
}

fn describe(record: &Record, condition: &Value) -> String {
    let mut text = format!("{}={}", condition["type"].text(), condition["status"].text());
    let why: Vec<_> = ["reason", "message"].iter().filter_map(|field| condition[field].as_str()).collect();
    if !why.is_empty() {
        let _ = write!(text, " ({})", why.join(": "));
    }
    if let Some(observed) = record.outdated_generation(condition) {
        let _ = write!(text, " for generation {observed} of {}", record.generation());
    }
    text
}
