use k8s_openapi::api::apps::v1::Deployment;

use super::handle::Handle;
use super::manager::Manager;
use super::rollout::{replica_methods, restart_method, scale_method};
use crate::Wait;
use crate::kinds::deployment;

/// Creates and finds Deployments.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let deployment = ns.deployments().create(Manifest::file("deployment.yaml")?).await?;
/// # Ok(()) }
/// ```
pub type DeploymentManager = Manager<Deployment>;

/// One Deployment.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let api = ns.deployments().create(Manifest::file("api.yaml")?).await?;
/// api.ready().await?;
/// api.restart().await?;
/// api.rolled_out().await?;
/// api.lifecycle().await?.expect_at_least_ready(2)?;
/// # Ok(()) }
/// ```
pub type DeploymentHandle = Handle<Deployment>;

impl Handle<Deployment> {
    /// Waits until every replica has the current template, and is ready and available. Old pods that
    /// still serve do not count. Fails as soon as a new pod is stuck, or the progress deadline has passed.
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.ask(deployment::ready())
    }

    /// Waits until it is ready, and the pods of its earlier revisions are gone.
    #[track_caller]
    pub fn rolled_out(&self) -> Wait {
        self.ask(deployment::rolled_out())
    }

    replica_methods!(deployment);
    scale_method!();
    restart_method!();
}
