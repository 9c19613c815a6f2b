//! What lets the test processes of one user share clusters: a state folder, and file locks in it.
//!
//! Each module uses only those before it: `folder`, `namespace_lock`, `slot`, `admission`, `once`, `watchdog`, `use_lock`.

pub(super) mod admission;
pub(super) mod folder;
pub(super) mod installed_operator;
pub(super) mod namespace_lock;
pub(crate) mod once;
mod slot;
pub(super) mod use_lock;
mod watchdog;
