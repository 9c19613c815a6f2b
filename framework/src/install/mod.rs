//! What is put into a cluster for all tests, and stays.

mod images;
pub(crate) mod manifests;

mod once;
mod shared;

pub use shared::SharedNamespace;
