//! The door: what stands between the clients of a test and the API server.
//!
//! ```text
//! operator ──> faults ──┐
//! test command ─────────┴──> record ──> hide neighbours ──┐
//! ns.client, ns.run, ns.spawn ────────────────────────────┴──> ownership ──> API server
//! ```
//!
//! A chart that asks what the cluster has comes this way too, only to be shown the kinds of a new cluster.
//!
//! A request goes to the server as it was asked, with the caller's identity, so that RBAC judges the real thing. Nothing is
//! repeated, and no status is changed, except that what is hidden is not found. The proxy runs on the namespace's thread. So it outlives a crash, and sees the end of
//! every write.

pub(crate) mod activity;
mod adapting;
mod command;
mod custom_kinds;
mod doors;
pub(crate) mod faults;
mod hiding;
mod injection;
mod message;
mod namespaces;
mod ownership;
mod reads;
mod refusals;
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
pub(crate) use relay::{Caller, Life, Proxy};
pub(crate) use rivals::Rivals;
pub(crate) use traffic::Traffic;
