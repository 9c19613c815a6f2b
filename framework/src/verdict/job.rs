//! A Job's result comes from its conditions alone.

use serde_json::Value;

use super::Verdict;
use crate::ErrorKind;
use crate::timeline::{Fields, Record, Stage, Timeline};

/// The condition that says why the Job failed or is about to.
pub(crate) fn failure(job: &Value) -> Option<&Value> {
    job.true_condition("Failed").or_else(|| job.true_condition("FailureTarget"))
}

pub(crate) fn success(job: &Value) -> Option<&Value> {
    job.true_condition("Complete").or_else(|| job.true_condition("SuccessCriteriaMet"))
}

pub(crate) fn completed(job: &Record) -> Verdict {
    if job.reached(Stage::Failed) {
        return Verdict::never(ErrorKind::Failed, "failed");
    }
    Verdict::when(job.reached(Stage::Completed))
}

pub(crate) fn failed(job: &Record) -> Verdict {
    if success(&job.latest).is_some() {
        return Verdict::never(ErrorKind::Completed, "completed");
    }
    Verdict::when(job.reached(Stage::Failed))
}

/// The verdict on any goal that a finished Job can no longer meet.
pub(crate) fn unfinished<T>(job: &Value) -> Verdict<T> {
    match (failure(job), success(job)) {
        (Some(_), _) => Verdict::never(ErrorKind::Failed, "failed"),
        (_, Some(_)) => Verdict::never(ErrorKind::Completed, "completed"),
        _ => Verdict::Pending,
    }
}

/// Whether the Job's conditions can no longer change.
pub(crate) fn is_final(job: &Value) -> bool {
    job.true_condition("Complete").or_else(|| job.true_condition("Failed")).is_some()
}

pub(crate) fn running(timeline: &Timeline, job: &Record) -> Verdict {
    if let never @ Verdict::Never(..) = unfinished(&job.latest) {
        return never;
    }
    let running = timeline
        .live_pods_of(job)
        .filter(|pod| pod.terminating.or(pod.finished()).is_none() && pod.pod.is_running());
    let wanted = wanted_pods(&job.latest);
    Verdict::when(job.terminating.is_none() && wanted > 0 && running.count() as u64 == wanted)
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

pub(crate) fn suspended(timeline: &Timeline, job: &Record) -> Verdict {
    match unfinished(&job.latest) {
        Verdict::Pending => Verdict::when(
            job.latest.true_condition("Suspended").is_some()
                && timeline.live_pods_of(job).all(|pod| pod.finished().is_some()),
        ),
        never => never,
    }
}

/// Expands a list such as `1,3-5`.
pub(crate) fn indexes(list: &Value) -> impl Iterator<Item = u32> {
    let ranges = list.text().split(',').filter_map(|range| {
        let (from, to) = range.split_once('-').unwrap_or((range, range));
        Some(from.parse::<u32>().ok()?..=to.parse().ok()?)
    });
    ranges.flatten()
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
