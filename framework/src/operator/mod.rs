//! Controllers that run beside a test, and webhooks.
//!
//! | module | its job |
//! | --- | --- |
//! | `operators` | all of one test's operators, and whether they have settled |
//! | `comparison`, `end_state` | whether a round of a crash test ends as the clean one did |
//! | `identity`, `supervisor`, `builder` | starting an operator, and starting it again |
//! | `spawning` | a controller without a proxy |

mod builder;
pub(crate) mod comparison;
pub(crate) mod end_state;
mod identity;
mod operators;
mod spawning;
mod supervisor;
mod tracing_tee;
#[cfg(feature = "webhooks")]
pub(crate) mod webhooks;

pub use builder::Operator;
pub(crate) use operators::{Operators, QUIET};
pub(crate) use spawning::spawn;
