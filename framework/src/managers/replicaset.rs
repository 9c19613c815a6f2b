use k8s_openapi::api::apps::v1::ReplicaSet;

use super::handle::Handle;
use super::manager::Manager;
use super::rollout::{self, replica_methods, scale_method};
use crate::Wait;
use crate::kinds::replicaset;
use crate::waiting::waiter;

/// Creates and finds ReplicaSets.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let replicaset = ns.replicasets().create(Manifest::file("replicaset.yaml")?).await?;
/// # Ok(()) }
/// ```
pub type ReplicaSetManager = Manager<ReplicaSet>;
/// One ReplicaSet.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let workers = ns.replicasets().named("workers");
/// workers.scale(3).await?;
/// workers.ready().await?;
/// # Ok(()) }
/// ```
pub type ReplicaSetHandle = Handle<ReplicaSet>;

impl Handle<ReplicaSet> {
    /// Waits until every replica is ready and available, whichever template it was made from.
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.ask(replicaset::ready())
    }

    /// Waits until it is ready, and no pod is older than its template. Somebody has to delete those that are.
    #[track_caller]
    pub fn rolled_out(&self) -> Wait {
        self.ask(replicaset::rolled_out())
    }

    /// Replaces every pod. A ReplicaSet has no rollouts, so they are all deleted at once.
    #[track_caller]
    pub fn restart(&self) -> Wait {
        let delete_pods = self.pods().delete();
        self.wait(async |subject, terms| {
            rollout::restart(&subject, &terms).await?;
            waiter::ask(&subject, &terms, replicaset::observed()).await?;
            delete_pods.on(&terms).await
        })
    }

    replica_methods!(replicaset);
    scale_method!();
}
