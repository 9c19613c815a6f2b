//! The only code that runs kind or the container engine. It knows nothing of other processes.
//!
//! Each module uses only those before it: `engine`, `cluster`, `archive`, `taints`, `tuning`, `volumes`,
//! `simulating`, `spec`, `readiness`, `create`.

pub(crate) mod archive;
pub(super) mod cluster;
pub(super) mod create;
pub(super) mod engine;
pub(super) mod readiness;
mod simulating;
pub(super) mod spec;
mod taints;
mod tuning;
mod volumes;
