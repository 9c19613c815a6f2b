//! What the rounds of a crash test have come to.

use std::time::Duration;

use super::round::Ended;
use crate::base::text::abridged;
use crate::namespace::options;
use crate::operator::round::{Fault, Round};
use crate::{Error, ErrorKind, Result};

/// News of a crash test, for the CLI.
#[doc(hidden)]
#[non_exhaustive]
pub enum Progress {
    /// So many rounds are going to run.
    Planned(usize),
    Note(String),
    Ended {
        id: String,
        title: String,
        time: Duration,
        outcome: RoundOutcome,
    },
}

#[doc(hidden)]
#[non_exhaustive]
pub enum RoundOutcome {
    Passed,
    Failed(String),
    Skipped(String),
}

impl Progress {
    /// For a round that is not run.
    pub(super) fn skipped(id: &str, title: &str, why: &str) -> Self {
        Self::Ended {
            id: id.to_owned(),
            title: title.to_owned(),
            time: Duration::ZERO,
            outcome: RoundOutcome::Skipped(why.to_owned()),
        }
    }
}

pub(super) fn of_round(round: &Round, ended: &Ended) -> Progress {
    let skipped = |why: &str| RoundOutcome::Skipped(why.to_owned());
    let outcome = match (&ended.failure, round.fault) {
        (Some(failure), _) => RoundOutcome::Failed(failure.clone()),
        _ if ended.faults.has_fired() => RoundOutcome::Passed,
        (_, Fault::MissedState) => skipped("no later state has come while this one was held back"),
        _ => skipped("the fault never fired"),
    };
    Progress::Ended { id: round.id(), title: round.to_string(), time: ended.time, outcome }
}

/// Returns how many faults were injected.
pub(super) fn of_all(all: &[(&Round, &Ended)], allows_unfired: bool) -> Result<usize> {
    let failed: Vec<_> = all.iter().filter(|(_, ended)| ended.failure.is_some()).collect();
    let fired = all.iter().filter(|(_, ended)| ended.faults.has_fired()).count();
    // Where the test waits for the operator to see each state, none can be missed. That is no fault of the test's.
    let is_unfired = |(round, ended): &&(&Round, &Ended)| {
        ended.failure.is_none() && !ended.faults.has_fired() && round.fault != Fault::MissedState
    };
    let unfired: Vec<_> =
        all.iter().filter(is_unfired).map(|(round, _)| format!("never fired: {round}")).collect();
    if let Some((first, _)) = failed.first() {
        let again =
            format!("KINDTEST_ROUND={} cargo test {}", first.id(), options::test_name().unwrap_or_default());
        Err(Error::new(
            ErrorKind::Failed,
            format!("{} of {} rounds of the crash test failed", failed.len(), all.len()),
        )
        .details(failed.iter().flat_map(|(round, ended)| describe(round, ended)))
        .details(unfired)
        .advise(format!("run one round alone: {again}")))
    } else if fired == 0 || (!unfired.is_empty() && !allows_unfired) {
        Err(Error::new(
            ErrorKind::Unknown,
            format!(
                "{} of {} faults never fired, so those rounds prove nothing",
                all.len() - fired,
                all.len()
            ),
        )
        .details(unfired)
        .advise("have the body wait for the operator's last write, or call `allow_unfired`"))
    } else {
        Ok(fired)
    }
}

fn describe(round: &Round, ended: &Ended) -> Vec<String> {
    let when = if ended.faults.has_fired() { "" } else { ", before that came" };
    let lines = ended.failure.iter().flat_map(|it| it.lines()).map(|line| format!("  {line}"));
    [vec![format!("with {round}{when} (KINDTEST_ROUND={}):", round.id())], abridged(lines, 20)].concat()
}
