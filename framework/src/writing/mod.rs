//! Applying, patching and deleting objects.

mod apply;
pub(crate) mod delete;
pub(crate) mod patch;

pub(crate) use apply::Mode;
