//! Helm, by running the real program while kindtest watches.

mod chart;
mod operation;
mod preview;
mod printed;
mod release;
mod rendering;
mod unfinished;
mod values;
mod watch;

pub use chart::Chart;

pub use release::{Release, Upgrade};

pub(crate) use unfinished::unfinished_hooks;

use crate::names::HELM_HOOK as HOOK;
