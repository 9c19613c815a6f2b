//! Controllers that run beside a test: their identity, their logs and their faults. And webhooks.
//!
//! | module | its job |
//! | --- | --- |
//! | `request`, `shape` | a request in RBAC's terms; how two objects differ |
//! | `rest`, `comparison`, `end_state` | the checks that need no assertion: it settles, and a round ends as the clean one did |
//! | `round`, `faults`, `injection` | a crash test's faults, and those that a test chooses |
//! | `proxy` | what stands between an operator and the API server |
//! | `identity`, `tasks`, `supervisor`, `builder` | starting an operator, and starting it again |

mod builder;
pub(crate) mod comparison;
mod end_state;
pub(crate) mod faults;
mod host;
mod identity;
mod injection;
mod proxy;
mod request;
mod rest;
mod rivals;
pub(crate) mod round;

mod supervisor;
mod tasks;
mod tracing_tee;

#[cfg(feature = "webhooks")]
pub(crate) mod webhooks;

pub use builder::Operator;
pub(crate) use host::Host;
pub use injection::{InjectedFault, RequestFault};
pub(crate) use rest::QUIET;
pub use tasks::Task;
