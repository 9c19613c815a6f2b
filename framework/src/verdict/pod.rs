//! One pod, whoever owns it.

use std::time::Duration;

use super::{Ending, Verdict};
use crate::ErrorKind;
use crate::timeline::SignOfLife;
use crate::timeline::{Answer, Attempt, Fields, LogEnd, Moment, Object, Record, Role, Stage};

/// Kubernetes calls a container without a probe ready as soon as it runs, even one that is already
/// crashing, and the kubelet takes up to a second to notice an exit.
pub(crate) const PROVING_TIME: Duration = Duration::from_millis(2500);
/// The same if its log was closed by then. That mostly means an exit, which a busy kubelet reports much later.
const PROVING_TIME_IN_DOUBT: Duration = Duration::from_secs(15);
/// The kubelet closes the log of a container that has exited within this time of opening it.
const CLOSING_TIME: Duration = Duration::from_millis(1500);
/// A run that lasts this long shows that the exits before it were no crash loop.
pub(super) const LASTING: Duration = Duration::from_secs(30);

pub(crate) fn ending(pod: &Record) -> Option<Ending> {
    if was_stopped(pod) {
        pod.exists().then_some((ErrorKind::Deleted, "was stopped by its deletion"))
    } else if pod.reached(Stage::Failed) {
        Some((ErrorKind::Failed, "failed"))
    } else {
        pod.reached(Stage::Completed).then_some((ErrorKind::Completed, "succeeded"))
    }
}

/// However a pod ends after its deletion has begun, the deletion is the cause.
fn was_stopped(pod: &Record) -> bool {
    pod.finished().is_some_and(|end| pod.terminating.is_some_and(|deletion| deletion <= end))
}

/// A program that exits with 0 when it is asked to stop has not done its work.
pub(crate) fn ran_to_completion(pod: &Record) -> Verdict {
    Verdict::when(pod.reached(Stage::Completed) && !was_stopped(pod)).unless_ended(ending(pod))
}

pub(crate) fn reached(pod: &Record, stage: Stage) -> Verdict {
    Verdict::when(pod.reached(stage)).unless_ended(ending(pod))
}

pub(crate) fn ready(pod: &Record, now: Duration) -> Verdict {
    if pod.is_ready() && pod.terminating.is_none() && !runs_old_image(pod) && !pod.has_unreported_exit() {
        stayed_up(pod, pod.running_attempts(), now)
    } else {
        Verdict::Pending.unless_ended(ending(pod))
    }
}

/// Whether the kubelet has yet to replace a container whose image was changed.
pub(crate) fn runs_old_image(pod: &Record) -> bool {
    pod.running_attempts()
        .any(|it| it.role != Role::Init && pod.container(&it.container)["image"].text() != it.image)
}

pub(crate) fn was_ready(pod: &Record, now: Duration) -> Verdict {
    first_readiness(pod, now).map(drop).unless_ended(ending(pod))
}

/// When it first became ready, and not just for the moment before a crash.
pub(crate) fn first_readiness(pod: &Record, now: Duration) -> Verdict<Moment> {
    let stayed_up_from = |moment: Moment| {
        let ran_then = |it: &&Attempt| it.began <= moment && it.ended().is_none_or(|ended| ended > moment);
        stayed_up(pod, pod.attempts.iter().filter(ran_then), now).map(|()| moment)
    };
    let mut verdicts =
        pod.readiness.iter().filter(|(_, is_ready)| *is_ready).map(|(moment, _)| stayed_up_from(*moment));
    verdicts.find(|verdict| *verdict != Verdict::Pending).unwrap_or(Verdict::Pending)
}

/// Whether those of the containers that have no probe ran long enough to show that they were not crashing.
fn stayed_up<'a>(pod: &Record, attempts: impl Iterator<Item = &'a Attempt>, now: Duration) -> Verdict {
    let unproven = attempts.filter(|attempt| attempt.role != Role::Init && !has_probe(pod, attempt));
    Verdict::all(unproven.map(|attempt| {
        let is_in_doubt = attempt.log.closed.is_some_and(|closed| closed < attempt.began.at + PROVING_TIME);
        let due = attempt.began.at + if is_in_doubt { PROVING_TIME_IN_DOUBT } else { PROVING_TIME };
        let was_stopped =
            pod.terminating.is_some_and(|deletion| attempt.ended().is_none_or(|ended| deletion <= ended));
        match attempt.ended() {
            _ if was_stopped => Verdict::Met(()),
            Some(ended) => Verdict::when(ended.at >= due),
            None if attempt.sign_of_life == SignOfLife::Dead => Verdict::Pending,
            None => {
                let due = due.max(log_would_have_closed(attempt));
                if now < due { Verdict::PendingUntil(due) } else { Verdict::Met(()) }
            }
        }
    }))
}

/// A kubelet that is slow to report an exit is slow to open the log too, and until then its silence proves nothing.
fn log_would_have_closed(Attempt { began, log, .. }: &Attempt) -> Duration {
    let latest = began.at + PROVING_TIME_IN_DOUBT;
    match log.answer {
        Answer::Awaited if log.end == LogEnd::Open => latest,
        Answer::At(opened) if log.closed.is_some_and(|closed| closed < opened + CLOSING_TIME) => latest,
        Answer::At(opened) => latest.min(opened + CLOSING_TIME),
        Answer::Awaited | Answer::NotAsked => began.at,
    }
}

pub(crate) fn has_probe(pod: &Record, attempt: &Attempt) -> bool {
    let container = pod.container(&attempt.container);
    container["readinessProbe"].is_object() || container["startupProbe"].is_object()
}

/// Waits for a container, by default the one that kubectl would take, to run, and gives its name.
pub(crate) fn container_runs(pod: &Record, container: Option<&str>) -> Verdict<String> {
    let default = pod
        .annotation("kubectl.kubernetes.io/default-container")
        .filter(|name| !pod.container(name).is_null());
    let name = container.or(default).unwrap_or(pod.latest["spec"]["containers"][0]["name"].text());
    if pod.container(name).is_null() {
        return Verdict::Never(ErrorKind::Usage, format!("has no container {name}"));
    }
    let runs = pod.exists() && pod.running_attempts().any(|attempt| attempt.container == name);
    Verdict::on(runs.then(|| name.to_owned())).unless_ended(ending(pod))
}

/// Waits for a main container to run, and gives the runtime's ids of all containers that do.
pub(crate) fn runtime_ids(pod: &Record) -> Verdict<Vec<String>> {
    let ids = || pod.running_attempts().map(|attempt| attempt.runtime_id.clone()).collect();
    Verdict::on((pod.exists() && pod.is_running()).then(ids)).unless_ended(ending(pod))
}

pub(crate) fn have_exited(pod: &Record, runtime_ids: &[String]) -> Verdict {
    let is_alive = |attempt: &Attempt| attempt.exit.is_none() && runtime_ids.contains(&attempt.runtime_id);
    Verdict::when(!pod.exists() || !pod.attempts.iter().any(is_alive))
}

/// The reason and the message of a failed pod: its own, or else its last failed container's.
pub(crate) fn failure(pod: &Record) -> (String, String) {
    let status = &pod.latest["status"];
    let exit =
        pod.attempts.iter().rfind(|attempt| attempt.failed()).and_then(|attempt| attempt.exit.as_ref());
    match exit.filter(|_| status["reason"].is_null()) {
        Some(exit) => (exit.reason.clone(), exit.message.clone()),
        None => (status["reason"].text().to_owned(), status["message"].text().to_owned()),
    }
}

/// Whether it is a server, which never ends by itself.
pub(crate) fn restarts_always(pod: &Record) -> bool {
    is_server(&pod.latest["spec"])
}

/// From Kubernetes 1.35, a container's own policy comes before its pod's.
pub(crate) fn is_server(spec: &serde_json::Value) -> bool {
    let of_pod = spec["restartPolicy"].as_str().unwrap_or("Always");
    let restarts =
        |container: &serde_json::Value| container["restartPolicy"].as_str().unwrap_or(of_pod) == "Always";
    spec["containers"].items().iter().any(restarts)
}

/// Whether the kubelet starts the container again after this attempt's exit.
pub(crate) fn will_restart(pod: &Record, attempt: &Attempt) -> bool {
    let Some(exit) = &attempt.exit else { return false };
    let container = pod.container(&attempt.container);
    // From Kubernetes 1.35, a container's own rules and policy come before its pod's.
    let applies = |rule: &serde_json::Value| {
        let is_listed = rule["exitCodes"]["values"].items().contains(&exit.code.into());
        is_listed == (rule["exitCodes"]["operator"] == "In")
    };
    container["restartPolicyRules"].items().iter().any(applies)
        || match container["restartPolicy"].as_str().unwrap_or(pod.latest["spec"]["restartPolicy"].text()) {
            "Always" => attempt.role != Role::Init || exit.code != 0,
            "OnFailure" => exit.code != 0,
            _ => false,
        }
}

/// Whether each container that has exited after it was ready has by now run for longer than it did then.
/// One that is killed every ten seconds is ready most of the time.
pub(crate) fn outlasts_its_crashes(pod: &Record, now: Duration) -> Verdict {
    Verdict::all(pod.running_attempts().filter(|attempt| attempt.role != Role::Init).map(|running| {
        let ready_run = |attempt: &Attempt| {
            let ended = attempt.ended().filter(|_| attempt.container == running.container)?;
            let was_ready = pod.readiness.iter().any(|(when, is_ready)| *is_ready && *when < ended);
            was_ready.then(|| ended.at.saturating_sub(attempt.began.at).min(LASTING))
        };
        match pod
            .attempts
            .iter()
            .filter_map(ready_run)
            .max()
            .map(|longest| running.began.at + longest + PROVING_TIME)
        {
            Some(due) if now < due => Verdict::PendingUntil(due),
            _ => Verdict::Met(()),
        }
    }))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::timeline::{POD, Timeline, Via};

    fn rule(operator: &str) -> Value {
        let rule = json!({"action": "Restart", "exitCodes": {"operator": operator, "values": [42]}});
        json!({"restartPolicy": "Never", "restartPolicyRules": [rule]})
    }

    #[rstest]
    #[case::the_pods_policy("OnFailure", json!({}), 1, true, false)]
    #[case::never_in_a_server("Always", json!({"restartPolicy": "Never"}), 1, false, false)]
    #[case::always_in_a_task("Never", json!({"restartPolicy": "Always"}), 0, true, true)]
    #[case::on_failure("Always", json!({"restartPolicy": "OnFailure"}), 0, false, false)]
    #[case::a_listed_code("Never", rule("In"), 42, true, false)]
    #[case::another_code("Always", rule("In"), 1, false, false)]
    #[case::a_spared_code("Never", rule("NotIn"), 42, false, false)]
    #[case::any_other_code("Never", rule("NotIn"), 0, true, false)]
    fn a_containers_own_rules_come_first(
        #[case] policy: &str,
        #[case] mut container: Value,
        #[case] code: i32,
        #[case] restarts: bool,
        #[case] is_server: bool,
    ) {
        container["name"] = "main".into();
        let state = json!({"terminated": {"containerID": "c://0", "exitCode": code}});
        let pod = json!({
            "metadata": {"name": "pod", "uid": "pod"},
            "spec": {"restartPolicy": policy, "containers": [container]},
            "status": {"containerStatuses": [{"name": "main", "containerID": "c://0", "state": state}]},
        });
        let mut timeline = Timeline::new(|_| Vec::new(), usize::MAX);
        let id = timeline.record(&POD, pod, Via::Change, Duration::ZERO);
        let pod = timeline.get(id);
        assert_eq!((will_restart(pod, &pod.attempts[0]), restarts_always(pod)), (restarts, is_server));
    }
}
