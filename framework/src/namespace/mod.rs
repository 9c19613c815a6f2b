//! `TestNamespace`: everything for one test, on a thread of its own.
//!
//! Each module uses only those before it in this list.
//!
//! | module | its job |
//! | --- | --- |
//! | `labels`, `options` | a namespace's labels; its settings |
//! | `environment` | what the test and its thread share, and setting that up |
//! | `contents`, `teardown`, `sweep` | removing what a test made, and what a dead one left |
//! | `conclusion` | the summary, the report, and keeping or tearing down |
//! | `thread` | the life of the thread |
//! | `test_namespace`, `activity`, `faults`, `install`, `programs`, `operators`, `simulated`, `builder` | the public methods |
//! | `crash_test` | one test in many namespaces |

mod activity;
mod builder;
mod conclusion;
mod contents;
mod crash_test;
mod environment;
mod faults;
mod install;
mod labels;
mod operators;
mod options;
mod programs;
mod simulated;
mod sweep;
mod teardown;
mod test_namespace;
mod thread;
mod unwatched;

pub use activity::{Activity, Update};
pub use builder::NamespaceBuilder;
#[cfg(feature = "rstest")]
pub use builder::fixture::ns;
pub use crash_test::{CrashTest, Progress, RoundOutcome};
#[cfg(feature = "rstest")]
pub use simulated::fixture::sim;
pub use sweep::Sweep;
pub use test_namespace::TestNamespace;
#[cfg(feature = "macros")]
pub(crate) use thread::Deferral;
