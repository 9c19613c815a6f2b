//! Every way of removing things.
//!
//! | module | its job |
//! | --- | --- |
//! | `delete` | the one path by which an object and its pods are deleted |
//! | `stall`, `leftovers` | how long removing may take; what stays, as an error |
//! | `killing`, `pods` | ending pods through their nodes; emptying a namespace of pods |
//! | `conversions`, `put_back` | taking conversion webhooks away; undoing a change |
//! | `pending`, `remover` | deleting many objects, owners first, and stripping finalizers |
//! | `helm_hooks`, `external`, `contents` | finding what a test has outside its namespace, and inside |
//! | `teardown` | a test's own end |
//! | `dead_tests`, `sweep` | what a dead test has left: first what affects other tests, then the rest |

mod contents;
pub(crate) mod conversions;
pub(crate) mod dead_tests;
pub(crate) mod delete;
mod external;
pub(crate) mod helm_hooks;
mod killing;
mod leftovers;
pub(crate) mod pending;
mod pods;
mod put_back;
mod remover;
mod stall;
pub(crate) mod sweep;
pub(crate) mod teardown;

pub(crate) use remover::{Finalizers, Remover};
pub(crate) use stall::OUTER_LIMIT;
pub use sweep::Sweep;
