//! Helm, by running the real program while kindtest watches.

mod chart;
mod delay;
mod hook;
mod operation;
mod preview;
mod printed;
mod release;
mod rendering;
mod unfinished;
mod values;
mod watch;

pub use chart::Chart;
pub use hook::Hook;

pub use release::{Release, Upgrade};

pub(crate) use unfinished::unfinished_hooks;
