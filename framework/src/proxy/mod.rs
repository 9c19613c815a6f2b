//! What stands between an operator and the API server.
//!
//! ```text
//! operator ──> faults ──> record ──> hide neighbours ──> API server, as the operator's ServiceAccount
//! ```
//!
//! A request goes to the server as it was asked, so that RBAC judges the real thing, and other tests' objects are dropped
//! from the reply. The proxy runs on the namespace's thread. So it outlives a crash, and sees the end of every write.

pub(crate) mod activity;
mod doors;
pub(crate) mod faults;
mod hiding;
mod injection;
mod message;
mod reads;
mod relay;
pub(crate) mod request;
mod rivals;
pub(crate) mod round;
mod traffic;
mod watch;
mod writes;

pub(crate) use doors::Door;
pub use injection::{InjectedFault, RequestFault};
pub(crate) use reads::whole_items;
pub(crate) use relay::{Life, Proxy};
pub(crate) use rivals::Rivals;
pub(crate) use traffic::Traffic;
