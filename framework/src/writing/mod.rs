//! Applying, patching and deleting objects.

mod apply;
pub(crate) mod delete;
pub(crate) mod patch;
mod playing;

pub(crate) use apply::Mode;
