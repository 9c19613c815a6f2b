//! A Job's result comes from its conditions alone.

use serde_json::Value;

use super::{Entry, Pods, Rules};
use crate::ErrorKind;
use crate::timeline::{Event, Fields, Kind, Object, Record, Stage, Timeline};
use crate::verdict::goal::Reads;
use crate::verdict::goal::{Aim, Goal, Needs, Question};
use crate::verdict::pending::Cause;
use crate::verdict::stuck::{self, Obstacle};
use crate::verdict::{Ending, Verdict};

pub(crate) static JOB: Kind = Kind::known("batch/v1", "Job");
pub(super) static ENTRY: Entry = Entry { kind: &JOB, plural: "jobs", rules: &Job };

struct Job;

impl Rules for Job {
    fn pods_are(&self) -> Pods {
        Pods::Direct
    }

    fn goal(&self, _: &Value) -> Option<(Stage, Question)> {
        Some((Stage::Completed, completed()))
    }

    fn ending(&self, job: &Record) -> Option<Ending> {
        match (failure(&job.latest), success(&job.latest)) {
            (Some(_), _) => Some((ErrorKind::Failed, "failed")),
            (_, Some(_)) => Some((ErrorKind::Completed, "completed")),
            _ => None,
        }
    }

    fn is_final(&self, job: &Record) -> bool {
        is_final(&job.latest)
    }

    fn failure<'a>(&self, _: &Timeline, job: &'a Record) -> Option<&'a Value> {
        failure(&job.latest)
    }

    fn wants_more_pods(&self, timeline: &Timeline, job: &Record, aim: Aim) -> bool {
        match aim {
            // Until the Job has ended in the same way, another pod may end in the other.
            Aim::Success => !job.reached(Stage::Completed),
            Aim::Failure => !job.reached(Stage::Failed),
            _ => {
                self.ending(job).is_none()
                    && (Pods::Direct.active(timeline, job).len() as u64) < wanted_pods(&job.latest)
            }
        }
    }

    fn ignores_obstacles(&self, job: &Record, goal: &Goal) -> bool {
        goal.aim == Aim::Failure && job.latest["spec"]["activeDeadlineSeconds"].is_number()
    }

    fn obstacle(&self, timeline: &Timeline, job: &Record, goal: &Goal) -> Option<Obstacle> {
        let unfinished: Vec<_> =
            Pods::Direct.live(timeline, job).into_iter().filter(|pod| pod.finished().is_none()).collect();
        // While any pod runs, it will free its quota for the next.
        if unfinished.is_empty() && wanted_pods(&job.latest) > 0 && job.finished().is_none() {
            return stuck::uncreated(timeline, job, &Pods::Direct.ever(timeline, job));
        }
        let decisive = unfinished.into_iter().filter(|pod| {
            matches!(goal.aim, Aim::Success | Aim::Stuck) && pod.is_active() && is_last_try(&job.latest, pod)
        });
        Obstacle::first(decisive.filter_map(stuck::outlived_failure))
    }

    fn why_pending(&self, timeline: &Timeline, job: &Record) -> Option<Cause> {
        let spec = &job.latest["spec"];
        let manager = spec["managedBy"].as_str().filter(|manager| *manager != "kubernetes.io/job-controller");
        if job.finished().is_some() {
            None
        } else if let Some(manager) = manager {
            Some(Cause::new(
                format!("Kubernetes leaves it to {manager}"),
                "run that controller, or leave out managedBy",
            ))
        } else if spec["suspend"] == true
            && Pods::Direct.live(timeline, job).iter().any(|pod| pod.finished().is_none())
        {
            Some(Cause::under_way("it is suspended, and its pods are still stopping"))
        } else if spec["suspend"] == true {
            Some(Cause::at_rest("it is suspended", "resume it"))
        } else if spec["parallelism"] == 0 {
            Some(Cause::at_rest("its parallelism is 0", "raise it"))
        } else if job.latest["status"]["failed"].count() > 0 {
            Some(Cause::under_way("it is waiting to retry"))
        } else {
            Some(Cause::under_way("it has no running pod"))
        }
    }

    fn possible_stages(&self) -> &'static [Stage] {
        &[Stage::Resumed, Stage::Started, Stage::Completed, Stage::Failed, Stage::Suspended]
    }

    fn shows(&self, job: &Record, stage: Stage) -> bool {
        match stage {
            Stage::Started => {
                ["active", "succeeded", "failed"].iter().any(|what| pod_count(&job.latest, what) > 0)
            }
            Stage::Completed => job.true_condition("Complete").is_some(),
            Stage::Failed => failure(&job.latest).is_some(),
            Stage::Suspended => job.latest["spec"]["suspend"] == true,
            _ => false,
        }
    }

    fn index(&self, _: &Record, pod: &Record) -> Option<u32> {
        completion_index(pod)
    }

    fn summary(&self, record: &Record) -> Vec<String> {
        let job = &record.latest;
        let succeeded = pod_count(job, "succeeded");
        let mut parts = vec![format!(
            "{succeeded}/{} succeeded",
            job["spec"]["completions"].as_u64().unwrap_or(1).max(succeeded)
        )];
        for what in ["failed", "active"].into_iter().filter(|what| pod_count(job, what) > 0) {
            parts.push(format!("{} {what}", pod_count(job, what)));
        }
        if let Some(indexes) = job["status"]["failedIndexes"].as_str().filter(|indexes| !indexes.is_empty()) {
            parts.push(format!("failed indexes {indexes}"));
        }
        if job["spec"]["suspend"] == true {
            parts.push("suspended".to_owned());
        }
        let reason = success(job).map(|condition| condition["reason"].text());
        parts
            .extend(reason.filter(|reason| !matches!(*reason, "" | "CompletionsReached")).map(str::to_owned));
        parts
    }

    fn is_news(&self, warning: Event<'_>) -> bool {
        warning.reason().starts_with("FailedCreate")
    }

    fn reads_to_be_gone(&self) -> Reads {
        Reads::Pods
    }
}

pub(crate) fn completed() -> Question {
    Goal::past("to complete").needing(Needs::Start).aiming_at(Aim::Success).judged_by(|_, job, _| {
        let failure = job.reached(Stage::Failed).then_some((ErrorKind::Failed, "failed"));
        Verdict::when(job.reached(Stage::Completed)).unless_ended(failure)
    })
}

pub(crate) fn failed() -> Question {
    let goal = Goal::past("to fail").needing(Needs::Start).aiming_at(Aim::Failure);
    goal.judged_by(|_, job, _| Verdict::when(job.reached(Stage::Failed)).unless_ended(Job.ending(job)))
}

pub(crate) fn running() -> Question {
    Goal::present("to be running").of_pods().needing(Needs::Start).judged_by(|timeline, job, _| {
        let running =
            Pods::Direct.active(timeline, job).into_iter().filter(|pod| pod.is_running()).count() as u64;
        let is_met = job.terminating.is_none() && running > 0 && running == wanted_pods(&job.latest);
        Verdict::when(is_met && Job.ending(job).is_none()).unless_ended(Job.ending(job))
    })
}

pub(crate) fn suspended() -> Question {
    Goal::present("to be suspended").of_pods().judged_by(|timeline, job, _| {
        // The condition lags behind a resume.
        let is_suspended = job.exists()
            && job.latest["spec"]["suspend"] == true
            && job.true_condition("Suspended").is_some();
        let have_stopped = Pods::Direct.live(timeline, job).iter().all(|pod| pod.finished().is_some());
        Verdict::when(is_suspended && have_stopped && Job.ending(job).is_none()).unless_ended(Job.ending(job))
    })
}

/// The condition that says why the Job failed or is about to.
pub(crate) fn failure(job: &Value) -> Option<&Value> {
    job.true_condition("Failed").or_else(|| job.true_condition("FailureTarget"))
}

fn success(job: &Value) -> Option<&Value> {
    job.true_condition("Complete").or_else(|| job.true_condition("SuccessCriteriaMet"))
}

/// Whether the Job's conditions can no longer change.
pub(crate) fn is_final(job: &Value) -> bool {
    job.true_condition("Complete").or_else(|| job.true_condition("Failed")).is_some()
}

/// A pod that has ended is listed as uncounted for a moment, before its counter rises.
fn pod_count(job: &Value, what: &str) -> u64 {
    job["status"][what].count() + job["status"]["uncountedTerminatedPods"][what].items().len() as u64
}

fn wanted_pods(job: &Value) -> u64 {
    let (spec, status) = (&job["spec"], &job["status"]);
    let parallelism = if spec["suspend"] == true { 0 } else { spec["parallelism"].as_u64().unwrap_or(1) };
    let settled = status["succeeded"].count() + indexes(&status["failedIndexes"]).count() as u64;
    match spec["completions"].as_u64() {
        Some(completions) => parallelism.min(completions.saturating_sub(settled)),
        // A work queue starts no more pods after its first success.
        None if settled > 0 => parallelism.min(status["active"].count()),
        None => parallelism,
    }
}

/// Whether the Job is sure to fail if this pod does.
fn is_last_try(job: &Value, pod: &Record) -> bool {
    let spec = &job["spec"];
    let may_ignore = spec["podFailurePolicy"]["rules"]
        .items()
        .iter()
        .any(|rule| rule["action"] == "Ignore" && rule["onExitCodes"].is_object());
    let failures_of_index =
        pod.annotation("batch.kubernetes.io/job-index-failure-count").and_then(|it| it.parse().ok());
    let has_retries = match spec["backoffLimitPerIndex"].as_u64() {
        Some(limit) => failures_of_index.unwrap_or(0) < limit,
        None => pod_count(job, "failed") < spec["backoffLimit"].count(),
    };
    !(has_retries || may_ignore || spec["successPolicy"].is_object())
}

pub(crate) fn completion_index(pod: &Record) -> Option<u32> {
    pod.annotation("batch.kubernetes.io/job-completion-index")?.parse().ok()
}

/// Expands a list such as `1,3-5`.
pub(crate) fn indexes(list: &Value) -> impl Iterator<Item = u32> {
    let ranges = list.text().split(',').filter_map(|range| {
        let (from, to) = range.split_once('-').unwrap_or((range, range));
        Some(from.parse::<u32>().ok()?..=to.parse().ok()?)
    });
    ranges.flatten()
}

/// The pod's reference to the Job that controls it.
pub(crate) fn controlling(pod: &impl Object) -> Option<&Value> {
    pod.controller().filter(|it| it["kind"] == *JOB.name)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::unset(json!({}), json!({}), 1)]
    #[case::above_the_completions(json!({"parallelism": 5, "completions": 2}), json!({}), 2)]
    #[case::above_those_left(json!({"parallelism": 2, "completions": 3}), json!({"succeeded": 2}), 1)]
    #[case::failed_indexes(json!({"parallelism": 4, "completions": 4}), json!({"failedIndexes": "0,2-3"}), 1)]
    #[case::draining_queue(json!({"parallelism": 3}), json!({"succeeded": 1, "active": 2}), 2)]
    #[case::suspended(json!({"suspend": true}), json!({}), 0)]
    fn pods_wanted(#[case] spec: Value, #[case] status: Value, #[case] wanted: u64) {
        assert_eq!(wanted_pods(&json!({"spec": spec, "status": status})), wanted);
    }
}
