//! Applying, patching and deleting objects.

mod apply;
pub(crate) mod delete;
pub(crate) mod patch;
mod policy;
pub(crate) mod sharing;

pub(crate) use apply::Mode;
