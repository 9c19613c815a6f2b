//! Helm, by running the real program while kindtest watches.

mod chart;
mod operation;
mod outside;
mod printed;
mod release;
mod values;
mod watch;

pub use chart::Chart;
pub(crate) use outside::left_outside;
pub use release::{Release, Upgrade};

/// The annotation that makes an object a hook, and lists its events.
const HOOK: &str = "helm.sh/hook";
