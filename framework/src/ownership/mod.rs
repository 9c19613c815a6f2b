//! What lies outside a test's namespace: who made it, who shares it, whose turn it is, what to put back, and in
//! which order it goes.
//!
//! Each module uses only those before it in this list.
//!
//! | module | its job |
//! | --- | --- |
//! | `name`, `party` | which object, and which test |
//! | `claims` | pure rules: who has to wait for whom |
//! | `seats` | the files in which live tests say what they hold and want |
//! | `undo`, `journal` | what a test has overwritten and made, in a file that outlives it |
//! | `sharing` | the tests that own an object |
//! | `reach`, `needs` | pure rules: how far an object affects other tests, how it is confined, and what it needs |
//! | `progress`, `leftovers`, `killing`, `pods` | how long removing may take; what stays; ending pods through their nodes; emptying a namespace of pods |
//! | `policy`, `conversions` | waiting for admission policies; taking conversion webhooks away |
//! | `doomed`, `removal` | deleting objects, owners first, and stripping finalizers |
//! | `estate` | all that one test has outside its namespace, found and removed in order |
//! | `owner`, `turns`, `plan`, `reliance`, `writes` | a live test: its seat, waiting for its turn, and its writes |
//! | `sight`, `stand_in` | what a test's operators may see; the workloads whose place they take |

mod claims;
pub(crate) mod conversions;
mod doomed;
mod estate;
mod journal;
mod killing;
pub(crate) mod leftovers;
mod name;
mod needs;
mod owner;
mod party;
mod plan;
mod pods;
pub(crate) mod policy;
mod progress;
mod reach;
mod reliance;
mod removal;
mod seats;
mod sharing;
mod sight;
mod stand_in;
mod turns;
mod undo;
mod writes;

pub(crate) use estate::{Estate, Search, disarm_dead, orphans};
pub(crate) use journal::Journal;
pub(crate) use name::Located;
pub(crate) use owner::{Owner, Role};
pub(crate) use party::Party;
pub(crate) use plan::Write;
pub(crate) use progress::OUTER_LIMIT;
pub(crate) use sight::{Place, Sight};
pub(crate) use stand_in::StandIn;

pub(crate) use removal::{Finalizers, HURRY, Remover};
