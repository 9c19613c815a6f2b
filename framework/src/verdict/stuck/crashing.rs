//! Containers that start, but do not last.

use super::Obstacle;
use crate::base::text;
use crate::timeline::{Record, Role};
use crate::verdict::goal::Needs;
use crate::verdict::pod::{LASTING, restarts_always, will_restart};

/// One exit may be an accident.
const EXITS_OF_A_LOOP: usize = 2;

pub(super) fn crash_loop(pod: &Record, needs: Needs) -> Option<Obstacle> {
    pod.latest_attempts().filter(|latest| will_restart(pod, latest) && !latest.is_killed).find_map(|latest| {
        let blocks_start = !pod.has_run() && (latest.role == Role::Sidecar || restarts_always(pod));
        if needs != Needs::Readiness && !blocks_start {
            return None;
        }
        let runs =
            pod.attempts.iter().filter(|attempt| attempt.container == latest.container && !attempt.is_killed);
        let runs: Vec<_> = runs.filter_map(|attempt| Some((attempt.began.at, attempt.ended()?.at))).collect();
        let last_lasting = runs.iter().rposition(|(began, ended)| ended.saturating_sub(*began) > LASTING);
        // The exits before a run that lasted do not count, but the one that ended it does.
        let recent_runs = &runs[last_lasting.unwrap_or(0)..];
        if recent_runs.len() < EXITS_OF_A_LOOP {
            return None;
        }
        let (_, first_exit) = recent_runs[0];
        let message = format!("keeps exiting, last with exit code {}", latest.exit.as_ref()?.code);
        let advice = "read the log above; with `restartPolicy: Always`, every exit is a crash";
        Some(
            Obstacle::new(pod, "CrashLoopBackOff", &message, first_exit, advice)
                .in_container(&latest.container),
        )
    })
}

/// A container has failed for good, so the pod cannot succeed. But it does not fail either while another runs on.
pub(crate) fn outlived_failure(pod: &Record) -> Option<Obstacle> {
    let main = || pod.latest_attempts().filter(|attempt| attempt.role == Role::Main);
    let failed = main().find(|attempt| attempt.failed() && !will_restart(pod, attempt))?;
    let (running, exit) = (main().find(|attempt| attempt.exit.is_none())?, failed.exit.as_ref()?);
    let running = text::name("container", &running.container);
    let message = format!("failed with exit code {}, while {running} runs on", exit.code);
    let advice = format!(
        "fix that failure; and if {running} only helps, make it an init container with restartPolicy Always"
    );
    Some(Obstacle::new(pod, &exit.reason, &message, exit.seen.at, advice).in_container(&failed.container))
}
