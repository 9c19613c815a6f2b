//! What the timeline knows, as text.

mod attempts;
mod cause;
mod controller;
mod deployed;
mod evidence;
mod others;
mod outcome;
mod warnings;

pub(crate) use attempts::{attempt_name, attempts, ending, is_failure};

pub(crate) use controller::controller;
pub(crate) use deployed::{of_shared_pods, restart};
pub(crate) use evidence::{elsewhere, evidence, is_unhealthy, obstacle, state, summary};
pub(crate) use outcome::{Explanation, OperatorState};
pub(crate) use warnings::{is_noteworthy, matters};
