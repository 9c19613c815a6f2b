//! The steps for `--operator`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::collector::Stop;
use super::findings::Finding;
use super::state::RunState;
use super::{examples, work};
use crate::base::text::seconds;
use crate::namespace::evidence;
use crate::{Program, Result};

const PORTS: [&str; 3] = ["PORT", "PORT_2", "PORT_3"];
const SUBJECT: &str = "the operator";

/// It comes before anything is applied, so that `--instead-of` can leave its workload out.
pub(super) async fn name(state: &mut RunState<'_>) -> Result<(), Stop> {
    let Some(command) = &state.options.operator else { return Ok(()) };
    state.operator = Some(if let Some(workload) = &state.options.instead_of {
        let named = async { state.namespace.operator_instead_of(workload) };
        let operator = state.collector.require("--instead-of", named).await?.with_shipped_args();
        state.waiting.retain(|label| !label.replacen(' ', "/", 1).eq_ignore_ascii_case(workload));
        let webhooks = format!("webhooks {}", workload.split_once('/').unwrap_or_default().1);
        if state.collector.allowed.covers(&webhooks) { operator.without_webhooks() } else { operator }
    } else {
        let program = command
            .split_whitespace()
            .find(|word| !word.contains('=') && *word != "env")
            .and_then(|path| path.rsplit('/').next());
        state.namespace.operator(program.unwrap_or_default())
    });
    Ok(())
}

pub(super) async fn start(state: &RunState<'_>) -> Result<(), Stop> {
    let Some((operator, command)) = state.operator.as_ref().zip(state.options.operator.as_ref()) else {
        return Ok(());
    };
    let start = async {
        // The shipped arguments follow, and are the shell's "$@".
        let mut program = Program::new(["sh", "-c", command, "sh"]);
        for name in PORTS {
            program = program.env(name, state.namespace.free_port()?.to_string());
        }
        operator.start_program(program).await.map(drop)
    };
    state.collector.require(SUBJECT, start).await
}

pub(super) async fn settles(state: &RunState<'_>) -> Result<(), Stop> {
    if state.operator.is_none() {
        return Ok(());
    }
    let (began, mut judged) = (state.collector.begin(SUBJECT), BTreeSet::new());
    settle(state).await?;
    // It may have more to do once they are ready.
    while work::judge_workloads(state, &mut judged).await? {
        settle(state).await?;
    }
    let settled = format!("has settled after {}", seconds(began.elapsed()));
    if let Some(checkpoint) = state.checkpoint {
        state.collector.require(SUBJECT, checkpoint.pass(state.namespace)).await?;
    } else {
        work::judge_refusals(state, Duration::ZERO).await?;
        state.collector.verdict(SUBJECT, began, work::require_some(state).map(|()| settled))?;
    }
    // The operator may have undone it meanwhile.
    if let Some(expected) = &state.input.expected {
        state
            .collector
            .require("--expect, once the operator has settled", state.namespace.expect(expected))
            .await?;
    }
    Ok(())
}

/// Deletes the examples while the operator watches.
pub(super) async fn cleans_up(state: &RunState<'_>, wants_report: bool) -> Result<(), Stop> {
    if state.operator.is_none() || state.options.namespace.is_always_kept() && state.checkpoint.is_none() {
        return Ok(());
    }
    let examples = state.collector.require(SUBJECT, examples::find(state)).await?;
    if examples.is_empty() {
        state.checkpoint.inspect(|checkpoint| checkpoint.is_up_to_date.raise());
        return Ok(());
    } else if state.checkpoint.is_some() {
        return examples::delete(state, &examples).await;
    }
    let test = state.namespace.test.clone();
    let (began, since) = (state.collector.begin("the deletion"), test.recorder.now());
    let secured = state.namespace.wait(async move |_, _| {
        evidence::secure(&test, wants_report).await;
        Ok(())
    });
    state.collector.require("run", secured).await?;
    examples::delete(state, &examples).await?;
    let settled = state.namespace.settled_for(state.options.quiet_time()).await;
    state
        .collector
        .require(SUBJECT, async {
            settled.map_err(|error| error.leading(["this was after the examples were deleted"]))
        })
        .await?;
    work::judge_refusals(state, since).await?;
    state.collector.verdict(
        "the deletion",
        began,
        Ok(format!("of the examples has ended after {}", seconds(began.elapsed()))),
    )?;
    for sentence in state.collector.require(SUBJECT, work::leftovers(state)).await? {
        state.collector.add(Finding::note(&sentence));
    }
    Ok(())
}

async fn settle(state: &RunState<'_>) -> Result<(), Stop> {
    let quiet = state.checkpoint.map_or(state.options.quiet_time(), |checkpoint| checkpoint.quiet_time());
    state.collector.require(SUBJECT, state.namespace.settled_for(quiet)).await
}
