//! What the rounds of a crash test have come to.

use std::fmt;

use super::round::Ended;
use crate::base::text::{self, abridged};
use crate::namespace::test_name;
use crate::proxy::round::{Fault, Round};
use crate::run::findings::Finding;
use crate::{Error, ErrorKind, Result};

pub(super) fn skipped(round: &impl fmt::Display, why: &str) -> Finding {
    Finding::not_judged(&format!("the round with {round}"), why)
}

pub(super) fn of_round(round: &Round, ended: &Ended, was_compared: bool) -> Finding {
    let subject = format!("the round with {round}");
    let did = match &ended.failure {
        Some(failure) => {
            let error =
                Error::new(ErrorKind::Failed, format!("{subject} has failed")).details(failure.lines());
            Err(error.advise(format!("to run it alone, add --round {}", round.id())))
        }
        None if ended.faults.has_fired() => {
            let did = if was_compared { "has ended as the clean round did" } else { "has passed" };
            Ok(format!("{did}, after {}", text::seconds(ended.time)))
        }
        None if round.fault == Fault::MissedState => {
            return skipped(round, "no later state has come while this one was held back");
        }
        None => return skipped(round, "the fault never fired"),
    };
    Finding::verdict(&subject, ended.time, did)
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
        let again = format!("KINDTEST_ROUND={} cargo test {}", first.id(), test_name().unwrap_or_default());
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
        .advise(if fired == 0 {
            "see to it that the operator makes the same writes each time"
        } else {
            "have the body wait for the operator's last write, or call `allow_unfired`"
        }))
    } else {
        Ok(fired)
    }
}

fn describe(round: &Round, ended: &Ended) -> Vec<String> {
    let when = if ended.faults.has_fired() { "" } else { ", before that came" };
    let lines = ended.failure.iter().flat_map(|it| it.lines()).map(|line| format!("  {line}"));
    [vec![format!("with {round}{when} (KINDTEST_ROUND={}):", round.id())], abridged(lines, 20)].concat()
}
