//! Every way of removing things.
//!
//! | module | its job |
//! | --- | --- |
//! | `stall`, `leftovers` | how long removing may take; what stays, as an error |
//! | `killing`, `pods` | ending pods through their nodes; emptying a namespace of pods |
//! | `deletion`, `orphaning`, `delete` | a delete's options; giving a workload's pods another grace period; the one delete path |
//! | `conversions`, `put_back`, `volumes` | taking conversion webhooks away; undoing a change; retained volumes |
//! | `pending`, `remover` | deleting many objects, owners first, and stripping finalizers |
//! | `helm_hooks`, `external`, `contents` | finding what a test has outside its namespace, and inside |
//! | `shared` | the namespaces of servers that tests share |
//! | `teardown` | a test's own end |
//! | `dead_tests`, `sweep` | what a dead test has left: first what affects other tests, then the rest |

mod contents;
pub(crate) mod conversions;
pub(crate) mod dead_tests;
pub(crate) mod delete;
mod deletion;
mod external;
pub(crate) mod helm_hooks;
pub(crate) mod killing;
mod leftovers;
mod orphaning;
pub(crate) mod pending;
mod pods;
mod put_back;
mod remover;
pub(crate) mod shared;
mod stall;
pub(crate) mod sweep;
pub(crate) mod teardown;
mod volumes;

pub use deletion::{Deletion, Dependent};
pub(crate) use remover::{Finalizers, Remover};
pub(crate) use stall::OUTER_LIMIT;
pub use sweep::Sweep;
