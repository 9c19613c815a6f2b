//! A user's programs, Helm among them, run against a test's namespace.

mod helm;
mod program;
mod sources;
mod toolbox;

pub(crate) use helm::unfinished_hooks;
pub use helm::{Chart, Hook, Release, Upgrade};
pub use program::{Program, ProgramOutput};
pub use sources::LocalChart;
pub(crate) use toolbox::Toolbox;
