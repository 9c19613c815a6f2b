//! How JSON values differ: for a person to read, for a comparison of rounds, and as a patch.

pub(crate) mod changes;
mod merge_patch;
pub(crate) mod shape;

pub(crate) use merge_patch::merge_patch;
