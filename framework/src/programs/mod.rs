//! A user's programs, run where they can reach nothing but the test's cluster.

mod output;
mod program;
mod running;

pub use output::Output;
pub use program::Program;
#[cfg(feature = "exec")]
pub(crate) use running::record;
pub(crate) use running::{Started, run, spawn};
