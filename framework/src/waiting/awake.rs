//! Silence is no evidence. While a kubelet, its runtime or a shim stalls, a dead container stays `Running`, and a pod that
//! could start stays stuck. So before a wait ends on a timer, the node is asked.
//!
//! Without the right `nodes/proxy`, the timer alone decides.

use std::time::Duration;

use tokio::time::Instant;

use super::subject::Subject;
use crate::api::{AT_ONCE, Call, Collection};
use crate::base::{settings, together};
use crate::timeline::{Attempt, POD, Record, RecordId, Role, SignOfLife};
use crate::verdict::pod::has_probe;
use crate::verdict::stuck::Obstacle;
use crate::{Context, Result};

/// A node that takes longer to answer has been stalled.
const PROMPT: Duration = Duration::from_secs(2);
/// A sign of life stands for this long.
const FRESH: Duration = Duration::from_secs(1);
/// The runtime's words for a container that has exited.
const DEAD: [&str; 5] =
    ["container not found", "CONTAINER_EXITED", "stopped", "not running", "no running task"];

/// What the nodes have said of the containers that a wait takes to be running.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Life {
    Confirmed,
    /// After a stall, the answer may be about a container that has been restarted since.
    ConfirmedLate,
    NotConfirmed,
}

/// Asks about those that have no probe, or after `silence` about all.
pub(super) async fn containers(subject: &Subject, context: &Context, silence: bool) -> Result<Life> {
    let Some(recorder) =
        subject.known_source().map(|source| &source.recorder).filter(|_| subject.scope.simulated().is_none())
    else {
        return Ok(Life::Confirmed);
    };
    let is_due = |pod: &Record, attempt: &Attempt| match attempt.sign_of_life {
        _ if !silence && has_probe(pod, attempt) => false,
        SignOfLife::NotAsked => true,
        SignOfLife::At(time) => time + FRESH < recorder.now(),
        SignOfLife::Dead => false,
    };
    let mut questions: Vec<(RecordId, usize, Call)> = Vec::new();
    for pod in subject
        .select(&recorder.timeline())
        .pods()
        .into_iter()
        .filter(|pod| pod.is_active() && pod.is_ready())
    {
        for (index, attempt) in pod.attempts.iter().enumerate() {
            if attempt.exit.is_none()
                && attempt.role != Role::Init
                && !pod.is_superseded(attempt)
                && is_due(pod, attempt)
            {
                // Running what does not exist needs nothing in the image, and fails in its own way in a live container.
                let path = format!(
                    "run/{}/{}/{}?cmd=/kindtest-asks-if-it-runs",
                    recorder.namespace, pod.name, attempt.container
                );
                questions.push((pod.id, index, Collection::of("Node", "").post_through(pod.node(), &path)));
            }
        }
    }
    let ask = async |(pod, index, call): (RecordId, usize, Call)| {
        let (answer, is_late) = ask(subject, context, &call).await?;
        let (sign, life) = match answer {
            Some(words) if DEAD.iter().any(|sign| words.contains(sign)) => {
                (SignOfLife::Dead, Life::NotConfirmed)
            }
            Some(_) if is_late => (SignOfLife::NotAsked, Life::ConfirmedLate),
            Some(_) => (SignOfLife::At(recorder.now()), Life::Confirmed),
            None => (SignOfLife::NotAsked, Life::NotConfirmed),
        };
        recorder.edit(|timeline| timeline.get_mut(pod).attempts[index].sign_of_life = sign);
        Ok(life)
    };
    Ok(together::try_all(AT_ONCE, questions.into_iter().map(ask))
        .await?
        .into_iter()
        .max()
        .unwrap_or(Life::Confirmed))
}

/// Whether the kubelet that reports this obstacle has been stalled, and so may not have tried again.
pub(super) async fn kubelet_was_stalled(
    subject: &Subject,
    context: &Context,
    obstacle: &Obstacle,
) -> Result<bool> {
    let node = subject
        .known_source()
        .filter(|_| obstacle.can_heal && subject.scope.simulated().is_none())
        .and_then(|source| {
            let timeline = source.recorder.timeline();
            timeline
                .of_kind(&POD)
                .find(|pod| pod.uid == obstacle.uid && !pod.node().is_empty())
                .map(|pod| pod.node().to_owned())
        });
    let Some(node) = node else { return Ok(false) };
    let (answer, is_late) =
        ask(subject, context, &Collection::of("Node", "").proxy(&node, "runningpods/")).await?;
    Ok(answer.is_none() || is_late)
}

/// The words of its refusal, which are empty if it has agreed; or `None` if the node has not answered. And whether that
/// took long. A named cluster's API server need not be able to reach its nodes at all.
async fn ask(subject: &Subject, context: &Context, call: &Call) -> Result<(Option<String>, bool)> {
    let began = Instant::now();
    let reply = context.bound("a node to answer", subject.scope.api.once(call)).await?;
    let is_own = subject.scope.test.as_ref().is_some_and(|test| test.cluster().is_own());
    let is_unreachable = |words: &str| {
        is_own
            && ["error trying to reach service", "DeadlineExceeded", "code = Unavailable"]
                .iter()
                .any(|sign| words.contains(sign))
    };
    let words = match reply {
        Ok(_) => Some(String::new()),
        Err(kube::Error::Api(status)) => Some(status.message).filter(|words| !is_unreachable(words)),
        Err(_) => None,
    };
    Ok((words, began.elapsed() > settings::scaled(PROMPT)))
}
