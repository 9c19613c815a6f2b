//! `TestNamespace`: everything for one test, on a thread of its own.
//!
//! Each module uses only those before it in this list.
//!
//! | module | its job |
//! | --- | --- |
//! | `labels`, `options`, `tasks` | a namespace's labels; its settings; its controllers |
//! | `environment` | what the test and its thread share, and setting that up |
//! | `teardown`, `sweep` | removing what a test made, and what a dead one left |
//! | `conclusion` | the summary, the report, and keeping or tearing down |
//! | `thread` | the life of the thread |
//! | `test_namespace`, `activity`, `faults`, `install`, `programs`, `simulated`, `builder` | the public methods |

mod activity;
mod builder;
mod conclusion;
mod environment;
mod faults;
mod install;
mod labels;
mod options;
mod programs;
mod simulated;
mod sweep;
mod tasks;
mod teardown;
mod test_namespace;
mod thread;
mod unwatched;

pub use activity::{Activity, Update};
pub use builder::NamespaceBuilder;
#[cfg(feature = "rstest")]
pub use builder::fixture::ns;
#[cfg(feature = "rstest")]
pub use simulated::fixture::sim;
pub use sweep::Sweep;
pub use tasks::Task;
pub use test_namespace::TestNamespace;
