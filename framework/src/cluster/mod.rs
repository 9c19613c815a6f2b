//! Clusters: creating them with kind, and sharing them between test processes.
//!
//! Each module uses only those before it in this list.
//!
//! | module | its job |
//! | --- | --- |
//! | `kind` | the only code that runs kind or the engine |
//! | `sharing` | the state folder, locks, admission, set-up that is done once, the watchdog |
//! | `handle` | the type [`Cluster`] |
//! | `nodes`,  `once` | what can be done with one |
//! | `start`, `builder` | finding, creating or replacing one |
//! | `enter` | a test's way onto a cluster and off it |
//! | `inventory`, `limits`, `doctor` | listing and deleting clusters; checking the machine |

mod builder;
mod doctor;
mod enter;
mod handle;

mod inventory;
pub(crate) mod kind;
mod limits;
mod nodes;
mod once;
mod setup;
mod sharing;
mod start;

pub use builder::ClusterBuilder;
pub use doctor::{Check, doctor};
pub(crate) use enter::Admission;
pub use handle::Cluster;
pub use inventory::ClusterStatus;
pub use setup::setup;
pub(crate) use sharing::admission::Test;
pub(crate) use sharing::folder::Folder;
pub(crate) use sharing::installed_operator::InstalledOperator;
pub(crate) use sharing::namespace_lock::NamespaceLock;
pub(crate) use sharing::once::{
    Installed, digest, installed_digest, is_of_release, record_release, release_labels,
};
