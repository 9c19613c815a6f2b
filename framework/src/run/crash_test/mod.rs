//! One test in many namespaces, each with another fault.

mod builder;
mod round;
mod summary;

pub use builder::{CrashCheck, CrashTest};
pub(super) use round::RoundFailure;
