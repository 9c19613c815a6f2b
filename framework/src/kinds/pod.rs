//! A pod as a workload of its own. What holds for any workload's pods is in `verdict::pod`.

use std::time::Duration;

use serde_json::Value;

use super::{Entry, Pods, Rules};
use crate::timeline::{Fields, Object, POD, Record, Stage, Timeline};
use crate::verdict::goal::Reads;
use crate::verdict::goal::{Aim, Goal, Needs, Question};
use crate::verdict::stuck::{self, Obstacle};
use crate::verdict::{Ending, Verdict, pod};

pub(super) static ENTRY: Entry = Entry { kind: &POD, plural: "pods", rules: &Pod };

struct Pod;

impl Rules for Pod {
    fn pods_are(&self) -> Pods {
        Pods::Itself
    }

    fn goal(&self, object: &Value) -> Option<(Stage, Question)> {
        let is_server = pod::is_server(&object["spec"]);
        Some(if is_server { (Stage::Ready, ready()) } else { (Stage::Completed, ran_to_completion()) })
    }

    fn readiness(&self, _: &Timeline, record: &Record, now: Duration) -> Verdict {
        pod::ready(record, now)
    }

    fn ending(&self, record: &Record) -> Option<Ending> {
        pod::ending(record)
    }

    fn obstacle(&self, _: &Timeline, record: &Record, goal: &Goal) -> Option<Obstacle> {
        stuck::outlived_failure(record)
            .filter(|_| matches!(goal.aim, Aim::Success | Aim::Stuck) && record.is_active())
    }

    fn possible_stages(&self) -> &'static [Stage] {
        use Stage::{Completed, Evicted, Failed, Ready, Restarted, Scheduled, Started};
        &[Scheduled, Started, Ready, Restarted, Evicted, Completed, Failed]
    }

    fn shows(&self, pod: &Record, stage: Stage) -> bool {
        let status = &pod.latest["status"];
        match stage {
            Stage::Scheduled => !pod.node().is_empty(),
            Stage::Started => pod.has_run(),
            Stage::Ready => pod.is_ready(),
            Stage::Restarted => pod.attempts.iter().any(|attempt| attempt.number > 0),
            Stage::Evicted => {
                pod.true_condition("DisruptionTarget").is_some() || status["reason"] == "Evicted"
            }
            Stage::Completed => status["phase"] == "Succeeded",
            Stage::Failed => status["phase"] == "Failed",
            _ => false,
        }
    }

    fn summary(&self, pod: &Record) -> Vec<String> {
        let status = &pod.latest["status"];
        let mut parts = vec![status["phase"].as_str().unwrap_or("Pending").to_lowercase()];
        if status["phase"] == "Running" {
            parts.push(if pod.is_ready() { "ready" } else { "not ready" }.to_owned());
        }
        if let Some(reason) = status["reason"].as_str() {
            parts.push(format!("{reason}: {}", status["message"].text()));
        }
        let unscheduled = pod.condition("PodScheduled").filter(|it| it["status"] == "False");
        parts.extend(unscheduled.map(|condition| condition["reason"].text().to_owned()));
        parts.extend(pod.waiting.iter().map(|waiting| waiting.reason.clone()));
        let backs_off =
            pod.container_statuses().any(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff");
        parts.extend(backs_off.then(|| "CrashLoopBackOff".to_owned()));
        parts.extend(pod.true_condition("DisruptionTarget").map(|it| it["reason"].text().to_owned()));
        parts
    }

    fn reads_to_be_gone(&self) -> Reads {
        Reads::Nothing
    }
}

pub(crate) fn started() -> Question {
    Goal::past("to start").needing(Needs::Start).judged_by(|_, it, _| pod::reached(it, Stage::Started))
}

pub(crate) fn ready() -> Question {
    Goal::present("to be ready").of_live_containers().judged_by(|_, it, now| pod::ready(it, now))
}

pub(crate) fn was_ready() -> Question {
    Goal::past("to have been ready").of_live_containers().judged_by(|_, it, now| pod::was_ready(it, now))
}

// Without a Job, restarts in place have no limit, so a crash loop stands in the way of either end.

pub(crate) fn succeeded() -> Question {
    let goal = Goal::past("to succeed").needing(Needs::Readiness).aiming_at(Aim::Success);
    goal.judged_by(|_, it, _| pod::reached(it, Stage::Completed))
}

pub(crate) fn ran_to_completion() -> Question {
    succeeded().goal.judged_by(|_, it, _| pod::ran_to_completion(it))
}

pub(crate) fn failed() -> Question {
    let goal = Goal::past("to fail").needing(Needs::Readiness).aiming_at(Aim::Failure);
    goal.judged_by(|_, it, _| pod::reached(it, Stage::Failed))
}
