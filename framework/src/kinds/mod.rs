//! What kindtest knows of each kind of workload: a file for each, and one table of them.
//!
//! A new kind gets a file that implements [`Rules`], and a row in the table. Its public methods go
//! into a file of the same name under `managers`.

pub(crate) mod cronjob;
pub(crate) mod daemonset;
pub(crate) mod deployment;
pub(crate) mod job;
pub(crate) mod judging;
pub(crate) mod operators;
mod other;
pub(crate) mod pod;
pub(crate) mod replicaset;
mod rules;
mod selected;
pub(crate) mod service;
pub(crate) mod statefulset;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use crate::timeline::{Fields, Kind, Record, Stage, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::Question;
use crate::verdict::lifecycle::Indexed;
pub(crate) use rules::{Entry, Labels, Owned, Pods, Rules};
pub(crate) use selected::{Selected, makers};

pub(crate) static TABLE: [&Entry; 7] = [
    &pod::ENTRY,
    &job::ENTRY,
    &cronjob::ENTRY,
    &statefulset::ENTRY,
    &deployment::ENTRY,
    &replicaset::ENTRY,
    &daemonset::ENTRY,
];

/// The kinds that a test records from its start. Others are recorded once they turn up.
pub(crate) static ALWAYS_RECORDED: [&Entry; 3] = [&job::ENTRY, &pod::ENTRY, &statefulset::ENTRY];

pub(crate) fn entry(kind: &Kind) -> Option<&'static Entry> {
    TABLE.iter().copied().find(|entry| entry.kind == kind)
}

pub(crate) fn rules(kind: &Kind) -> &'static dyn Rules {
    entry(kind).map_or(&other::Other, |entry| entry.rules)
}

/// Whether it is a pod, or a kind that is known to make pods.
pub(crate) fn is_workload(kind: &Kind) -> bool {
    entry(kind).is_some()
}

/// Whether its objects replace their pods for as long as they exist.
pub(crate) fn keeps_pods_running(kind: &Kind) -> bool {
    rules(kind).pods_are() != Pods::Itself && rules(kind).possible_stages().contains(&crate::Stage::Ready)
}

/// How to find the object's pods.
pub(crate) fn pods(record: &Record) -> Pods {
    rules(&record.kind).pods_are()
}

/// Every pod that the object has had, with its ordinal or index.
pub(crate) fn indexed_pods<'a>(timeline: &'a Timeline, record: &'a Record) -> Vec<Indexed<'a>> {
    let rules = rules(&record.kind);
    rules.pods_are().ever(timeline, record).into_iter().map(|pod| (rules.index(record, pod), pod)).collect()
}

/// The stages that the record's latest state adds. Only suspending and resuming can happen twice.
pub(crate) fn new_stages(record: &Record) -> Vec<Stage> {
    let rules = rules(&record.kind);
    let mut reached = record.stages.iter().map(|(stage, _)| *stage);
    let was_suspended =
        reached.rfind(|stage| matches!(stage, Stage::Suspended | Stage::Resumed)) == Some(Stage::Suspended);
    let is_new = |stage: &Stage| match stage {
        Stage::Suspended => !was_suspended && rules.shows(record, Stage::Suspended),
        Stage::Resumed => was_suspended && !rules.shows(record, Stage::Suspended),
        _ => !record.reached(*stage) && (*stage == Stage::Created || rules.shows(record, *stage)),
    };
    [Stage::Created].iter().chain(rules.possible_stages()).copied().filter(is_new).collect()
}

/// The workload's own goal, and the stage that says so. To be ready, it must have got over any crashes.
pub(crate) fn goal(record: &Record) -> Option<(Stage, Question)> {
    let (stage, question) = rules(&record.kind).goal(&record.latest)?;
    Some((stage, if stage == Stage::Ready { question.goal.judged_by(is_steadily_ready) } else { question }))
}

fn is_steadily_ready(timeline: &Timeline, record: &Record, now: Duration) -> Verdict {
    let rules = rules(&record.kind);
    let pods = rules.current_pods(timeline, record, rules.pods_are().active(timeline, record));
    let steadiness = pods.into_iter().map(|pod| crate::verdict::pod::outlasts_its_crashes(pod, now));
    Verdict::all(steadiness.chain([rules.readiness(timeline, record, now)]))
}

/// Whether a label selector, with its `matchLabels` and `matchExpressions`, takes these labels.
pub(crate) fn selects(selector: &Value, labels: &Value) -> bool {
    let selector = LabelSelector::deserialize(selector).unwrap_or_default();
    Selector::try_from(selector).is_ok_and(|selector| selector.matches(&labels.pairs()))
}

/// Whether an object runs pods, and whether kindtest knows what it is meant to reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunsPods {
    TowardsGoal,
    /// It is a CronJob.
    OnSchedule,
    /// It is a custom resource, or a `ReplicationController`.
    Perhaps,
    No,
}

pub(crate) fn runs_pods(kind: &Kind) -> RunsPods {
    if *kind == cronjob::CRONJOB {
        RunsPods::OnSchedule
    } else if is_workload(kind) {
        RunsPods::TowardsGoal
    } else if kind.is_custom() || kind.name == "ReplicationController" {
        RunsPods::Perhaps
    } else {
        RunsPods::No
    }
}

/// The pod that a workload makes. A pod is its own.
pub(crate) fn pod_template(workload: &Value) -> &Value {
    let places = ["/spec/jobTemplate/spec/template", "/spec/template"];
    places.into_iter().find_map(|place| workload.pointer(place)).unwrap_or(workload)
}

/// The claims that a pod's volumes name.
pub(crate) fn claims_named(pod: &Value) -> impl Iterator<Item = &str> {
    pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}
