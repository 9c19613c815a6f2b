//! Helm, by running the real program while kindtest watches.

mod balancers;
mod changes;
mod chart;
mod delay;
mod deploy;
mod for_all_tests;
mod hook;
mod operation;
mod plugins;
mod preview;
mod printed;
mod refusals;
mod release;
mod removed;
mod rendering;
mod revision;
mod sources;
mod stored;
mod uninstall;
mod values;
mod watch;
mod workloads;

pub use chart::Chart;
pub(crate) use chart::release_name;
pub(crate) use hook::Hook;
pub use release::{Release, Upgrade};
pub(crate) use revision::{Revision, is_kept};
pub use sources::LocalChart;
pub(crate) use sources::{Building, Repository, Tree, description, local_sources};
