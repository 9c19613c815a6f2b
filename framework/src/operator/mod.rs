//! Controllers that run beside a test: their identity, their logs and their faults. And webhooks.

mod builder;
mod client;
pub(crate) mod faults;
mod host;
mod identity;
mod request;
mod rivals;
mod supervisor;
mod tasks;
mod tracing_tee;

#[cfg(feature = "webhooks")]
pub(crate) mod webhooks;

pub use builder::Operator;
pub(crate) use host::Host;
pub use tasks::Task;
pub(crate) use tasks::on_own_thread;
