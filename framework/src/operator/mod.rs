//! Controllers that run beside a test, and webhooks.
//!
//! | module | its job |
//! | --- | --- |
//! | `operators` | all of one test's operators, and whether they have settled |
//! | `end_state`, `plain`, `comparison` | whether a round of a crash test ends as the clean one did |
//! | `identity`, `supervisor`, `builder` | starting an operator, and starting it again |
//! | `pod`, `ports` | what its shipped workload would give it; turns on fixed ports |
//! | `spawning` | a controller with the test's own client |

mod builder;
pub(crate) mod comparison;
pub(crate) mod end_state;
mod identity;
mod operators;
pub(crate) mod plain;
mod pod;
mod ports;
mod spawning;
mod supervisor;
mod tracing_tee;
pub(crate) mod webhooks;

pub use builder::Operator;
pub(crate) use operators::{Operators, QUIET};
pub(crate) use spawning::spawn;
