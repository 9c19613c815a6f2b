//! Keeps tests apart on one cluster: whose turn it is, who shares an object, who may see it, and the journal.
//!
//! A test has its *turn* once it holds the claims that a write needs. It keeps them until its teardown has ended.
//!
//! Three files outlive a test that is killed. Each is removed when its own part has been cleaned up.
//!
//! | file | while it exists, and is not locked |
//! | --- | --- |
//! | its lock record | something of the test's may still affect others |
//! | its namespace lock (`cluster`) | its namespace may still have pods |
//! | its journal | it may still have objects outside that namespace |
//!
//! This module decides and records. `writing` makes the writes, and `cleanup` removes things.
//!
//! | module | its job |
//! | --- | --- |
//! | `object`, `test_id`, `finalizers` | which object is meant, which test, and what holds an object |
//! | `claims` | pure rules: who has to wait for whom |
//! | `lock_table`, `turns` | the files in which live tests say what they hold and want; one test's part in that |
//! | `undo`, `journal` | what a test has overwritten and made, in a file that outlives it |
//! | `sharing`, `policy` | the tests that own an object; when an admission policy is in force |
//! | `impact`, `references` | pure rules: how far an object affects other tests, how it is confined, and what it refers to |
//! | `stand_in`, `session` | the workloads whose place an operator takes; a live test |
//! | `dependencies`, `plan` | the turns that a manifest needs |
//! | `visibility` | what a test's operators may see |

mod claims;
mod dependencies;
pub(crate) mod finalizers;
pub(crate) mod impact;
pub(crate) mod installs;
pub(crate) mod journal;
pub(crate) mod lock_table;
mod object;
mod plan;
pub(crate) mod policy;
pub(crate) mod references;
mod session;
pub(crate) mod sharing;
mod stand_in;
mod test_id;
mod turns;
pub(crate) mod undo;
mod visibility;

pub(crate) use claims::Claims;
pub(crate) use dependencies::{Dependencies, exists_apart_from_tests};
pub(crate) use journal::Journal;
pub(crate) use object::{DEFINITION, Located, Name};
pub(crate) use plan::{Plan, Planned, Write};
pub(crate) use session::{Role, TestSession};
pub(crate) use stand_in::StandIn;
pub(crate) use test_id::TestId;
pub(crate) use turns::{Answer, Queueing};
pub(crate) use visibility::{Origin, Place, Visibility};
