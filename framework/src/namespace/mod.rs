//! `TestNamespace`: one test, on a thread of its own.
//!
//! | module | its job |
//! | --- | --- |
//! | `labels`, `options` | a namespace's labels; its settings |
//! | `exact_name`, `setup` | taking turns on a name that the test has chosen; creating it |
//! | `ending`, `unwatched`, `evidence`, `conclusion` | how the test has ended; its report; keeping or tearing down |
//! | `thread` | the life of the thread |
//! | `test_namespace`, `faults`, `programs`, `operators`, `simulated`, `builder` | the public methods |

mod builder;
mod conclusion;
mod ending;
pub(crate) mod evidence;
mod exact_name;
mod faults;
mod labels;
mod operators;
mod options;
mod programs;
mod setup;
mod simulated;
mod test_namespace;
mod thread;
mod unwatched;

pub use builder::NamespaceBuilder;
#[cfg(feature = "rstest")]
pub use builder::fixture::ns;
pub(crate) use conclusion::Concluded;
pub(crate) use ending::Ending;
pub(crate) use options::test_name;
#[cfg(feature = "rstest")]
pub use simulated::fixture::sim;
pub use test_namespace::TestNamespace;
#[cfg(feature = "macros")]
pub(crate) use thread::Deferral;
