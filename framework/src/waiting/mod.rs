//! What a wait is about, the loop that puts its question to the timeline, and the evidence for its message.

pub(crate) mod evidence;
pub(crate) mod predicates;
pub(crate) mod scope;
pub(crate) mod subject;
mod test_state;
pub(crate) mod waiter;

pub(crate) use evidence::GATHERING;
pub(crate) use scope::Scope;
pub(crate) use subject::Subject;
pub(crate) use test_state::{Created, TestState};
pub(crate) use waiter::Waiter;
