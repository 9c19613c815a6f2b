use k8s_openapi::api::apps::v1::DaemonSet;

use super::handle::Handle;
use super::manager::Manager;
use super::rollout::{replica_methods, restart_method};
use crate::Wait;
use crate::kinds::daemonset;

/// Creates and finds DaemonSets.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let daemonset = ns.daemonsets().create(Manifest::file("daemonset.yaml")?).await?;
/// # Ok(()) }
/// ```
pub type DaemonSetManager = Manager<DaemonSet>;
/// One DaemonSet.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// ns.daemonsets().create(Manifest::file("agent.yaml")?).await?.ready().await?;
/// # Ok(()) }
/// ```
pub type DaemonSetHandle = Handle<DaemonSet>;

impl Handle<DaemonSet> {
    /// Waits until each node that it fits has a pod that is ready, available and, unless it updates
    /// `OnDelete`, updated. If it fits no node, it is stuck.
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.ask(daemonset::ready())
    }

    /// Waits until it is ready and its old pods are gone. Under `OnDelete`, somebody has to delete them.
    #[track_caller]
    pub fn rolled_out(&self) -> Wait {
        self.ask(daemonset::rolled_out())
    }

    replica_methods!(daemonset);
    restart_method!();
}
