//! Charts and kustomizations as they are shipped, made ready for Helm without a change to the user's files.

mod checkout;
mod copy;
mod dependencies;
mod kustomization;
mod local_chart;
mod repositories;

pub(crate) use dependencies::{Building, description, local_sources};
pub use local_chart::LocalChart;
pub(crate) use local_chart::Tree;
pub(crate) use repositories::Repository;
