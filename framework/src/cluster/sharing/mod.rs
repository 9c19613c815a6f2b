//! What lets the test processes of one user share clusters: a state folder, and file locks in it.
//!
//! Each module uses only those before it: `json`, `lock`, `folder`, `owner`, `namespace_lock`,
//! `queue`, `slot`, `admission`, `once`, `watchdog`, `use_lock`.

pub(super) mod admission;
pub(super) mod folder;
pub(crate) mod json;
pub(crate) mod lock;
pub(super) mod namespace_lock;
pub(crate) mod once;
pub(super) mod owner;
mod queue;
mod slot;
pub(super) mod use_lock;
mod watchdog;
