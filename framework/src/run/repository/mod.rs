//! A repository of charts, as chart-testing's `ct.yaml` describes it.

mod changed;
mod ignore;
mod settings;

pub(super) use changed::{all, changed, merge_base};
pub use settings::Charts;
pub(super) use settings::{Selection, Settings};
