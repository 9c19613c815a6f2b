//! The steps for `--operator`.

use super::collector::Stop;
use super::state::RunState;
use crate::base::sync::locked;
use crate::base::text::seconds;
use crate::operator::QUIET;
use crate::{Error, ErrorKind, Program, Result};

const PORTS: [&str; 3] = ["PORT", "PORT_2", "PORT_3"];
const SUBJECT: &str = "the operator";

/// It comes before anything is applied, so that `--instead-of` can leave its workload out.
pub(super) async fn name(state: &mut RunState<'_>) -> Result<(), Stop> {
    let Some(command) = &state.options.operator else { return Ok(()) };
    state.operator = Some(if let Some(workload) = &state.options.instead_of {
        state
            .collector
            .require("--instead-of", async { state.namespace.operator_instead_of(workload) })
            .await?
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
        let mut program = Program::new(["sh", "-c", command]);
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
    let began = state.collector.begin(SUBJECT);
    let settled = state.namespace.settled_for(state.options.quiet_time.unwrap_or(QUIET)).await;
    let outcome = settled.and_then(|()| require_work(state));
    state.collector.verdict(
        SUBJECT,
        began,
        outcome.map(|()| format!("has settled after {}", seconds(began.elapsed()))),
    )?;
    // The operator may have undone it meanwhile.
    if let Some(expected) = &state.input.expected {
        state
            .collector
            .require("--expect, once the operator has settled", state.namespace.expect(expected))
            .await?;
    }
    Ok(())
}

/// Without an expectation, nothing else shows that the operator has done its work.
fn require_work(state: &RunState<'_>) -> Result {
    let (mut has_changed_something, mut denials) = (false, Vec::new());
    for record in locked(&state.namespace.test.controllers).iter() {
        let record = locked(record);
        has_changed_something |= record.has_changed_something;
        denials.extend(record.denials.iter().map(|right| format!("denied: {}", right.escape_debug())));
    }
    if state.input.expected.is_some() {
        for denial in &denials {
            state.warn(SUBJECT, denial);
        }
        Ok(())
    } else if !denials.is_empty() {
        let error =
            Error::new(ErrorKind::Failed, format!("the operator lacks rights; {}", denials.join("; ")));
        Err(error.advise("grant them, or add --expect to show that it can do without"))
    } else if has_changed_something {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Failed, "the operator has changed nothing")
            .advise("give it an object to work on"))
    }
}
