//! The steps for `--operator`.

use super::collector::Stop;
use super::judge::Judge;
use crate::base::sync::locked;
use crate::base::text::seconds;
use crate::operator::QUIET;
use crate::{Error, ErrorKind, Program, Result};

const PORTS: [&str; 3] = ["PORT", "PORT_2", "PORT_3"];
const SUBJECT: &str = "the operator";

/// It comes before anything is applied, so that `--instead-of` can leave its workload out.
pub(super) async fn name(judge: &mut Judge<'_>) -> Result<(), Stop> {
    let Some(command) = &judge.options.operator else { return Ok(()) };
    judge.operator = Some(if let Some(workload) = &judge.options.instead_of {
        judge
            .collector
            .require("--instead-of", async { judge.namespace.operator_instead_of(workload) })
            .await?
    } else {
        let program = command.split_whitespace().next().and_then(|path| path.rsplit('/').next());
        judge.namespace.operator(program.unwrap_or_default())
    });
    Ok(())
}

pub(super) async fn start(judge: &Judge<'_>) -> Result<(), Stop> {
    let Some((operator, command)) = judge.operator.as_ref().zip(judge.options.operator.as_ref()) else {
        return Ok(());
    };
    let start = async {
        let mut program = Program::new(["sh", "-c", command]);
        for name in PORTS {
            program = program.env(name, judge.namespace.free_port()?.to_string());
        }
        operator.start_program(program).await.map(drop)
    };
    judge.collector.require(SUBJECT, start).await
}

pub(super) async fn settles(judge: &Judge<'_>) -> Result<(), Stop> {
    if judge.operator.is_none() {
        return Ok(());
    }
    let began = judge.collector.begin(SUBJECT);
    let settled = judge.namespace.settled_for(judge.options.quiet_time.unwrap_or(QUIET)).await;
    let outcome = settled.and_then(|()| require_work(judge));
    judge.collector.verdict(
        SUBJECT,
        began,
        outcome.map(|()| format!("has settled after {}", seconds(began.elapsed()))),
    )?;
    // The operator may have undone it meanwhile.
    if let Some(expected) = &judge.input.expected {
        judge
            .collector
            .require("--expect, once the operator has settled", judge.namespace.expect(expected))
            .await?;
    }
    Ok(())
}

/// Without an expectation, nothing else shows that the operator has done its work.
fn require_work(judge: &Judge<'_>) -> Result {
    let (mut has_changed_something, mut denials) = (false, Vec::new());
    for record in locked(&judge.namespace.test.controllers).iter() {
        let record = locked(record);
        has_changed_something |= record.has_changed_something;
        denials.extend(record.denials.iter().map(|right| format!("denied: {}", right.escape_debug())));
    }
    if judge.input.expected.is_some() {
        for denial in &denials {
            judge.warn(SUBJECT, denial);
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
