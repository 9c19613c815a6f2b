//! Helm, by running the real program while kindtest watches.

mod changes;
mod chart;
mod delay;
mod deploy;
mod for_all_tests;
mod hook;
mod operation;
mod preview;
mod printed;
mod release;
mod removed;
mod rendering;
mod sources;
mod stored;
mod values;
mod watch;
mod workloads;

pub use chart::Chart;
pub(crate) use chart::release_name;
pub(crate) use hook::Hook;

pub use release::{Release, Upgrade};

pub use sources::LocalChart;
