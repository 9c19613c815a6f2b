//! Says which cluster is wanted.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::handle::Cluster;
use super::kind::spec::Spec;
use super::sharing::admission::Test;
use super::sharing::folder::Folder;
use super::start;
use crate::base::settings;
use crate::wait::Defaults;
use crate::{Error, ErrorKind, Result, Wait};

/// Describes a cluster. The same description gives the same cluster, in every process of a user.
///
/// ```no_run
/// # async fn example() -> kindtest::Result {
/// let cluster = kindtest::Cluster::builder().workers(2).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterBuilder {
    workers: u8,
    node_image: Option<String>,
    kind_config: Option<PathBuf>,
    kubeconfig: Option<PathBuf>,
    kube_context: Option<String>,
    pub(super) is_simulating: bool,
}

impl Cluster {
    /// Describes a cluster other than the default one.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// The default cluster, created if need be.
    #[track_caller]
    pub fn shared() -> Wait<Self> {
        Self::builder().start()
    }
}

impl ClusterBuilder {
    /// Adds worker nodes. With any, pods no longer run on the control plane.
    pub fn workers(self, workers: u8) -> Self {
        Self { workers, ..self }
    }

    /// The node image, in place of `KINDTEST_NODE_IMAGE` or kind's own.
    pub fn node_image(self, image: &str) -> Self {
        Self { node_image: Some(image.to_owned()), ..self }
    }

    /// Starts from a kind config of your own. Its settings win over kindtest's tuning.
    pub fn kind_config(self, path: impl AsRef<Path>) -> Self {
        Self { kind_config: Some(path.as_ref().to_owned()), ..self }
    }

    /// Uses an existing cluster, as `KINDTEST_KUBECONFIG` does. Nothing is then created.
    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        Self { kubeconfig: Some(path.as_ref().to_owned()), ..self }
    }

    /// Uses an existing cluster by its context, as `KINDTEST_CONTEXT` does.
    pub fn kube_context(self, name: &str) -> Self {
        Self { kube_context: Some(name.to_owned()), ..self }
    }

    /// The cluster of the same description that simulated namespaces use. No other test meets their nodes.
    pub fn simulating(self) -> Self {
        Self { is_simulating: true, ..self }
    }

    /// Returns the cluster once a pod can start in it and resolve a Service name: at once if it is
    /// warm, otherwise after creating it, or replacing one that is dead or half made.
    ///
    /// A cluster is never replaced while a test has a namespace in it. That test gets it as it is, and
    /// any other caller waits until it works again or the test has ended.
    #[track_caller]
    pub fn start(self) -> Wait<Cluster> {
        // Weak, so that this call does not keep the test's slot.
        let test = Arc::downgrade(&Test::current());
        self.start_for(move |cluster| test.upgrade().unwrap_or_else(Test::current).is_on(cluster))
    }

    /// `is_caller_on` tells whether the caller's own test is at work on the cluster of that name.
    #[track_caller]
    pub(super) fn start_for(
        self,
        is_caller_on: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Wait<Cluster> {
        let wait = Wait::new(&Defaults::default(), async move |terms| match self.named()? {
            Some((path, context)) => start::named(&terms.context, path, context).await,
            None => Box::pin(start::own(&terms.context, &self.spec()?, is_caller_on)).await,
        });
        // The first start on a machine pulls a node image of about 1 GB.
        wait.allowing(Duration::from_mins(8))
    }

    /// Returns the cluster if it is running. Never creates one.
    #[track_caller]
    pub fn find(self) -> Wait<Option<Cluster>> {
        Wait::new(&Defaults::default(), async move |terms| match self.named()? {
            Some((path, context)) => start::named(&terms.context, path, context).await.map(Some),
            None => Ok(start::existing(&terms.context, Folder::new(&self.spec()?.name)?).await?.ok()),
        })
    }

    /// The cluster's folder, unless it is one that kindtest does not make.
    pub(super) fn own_folder(&self) -> Result<Option<Folder>> {
        match self.named()? {
            Some((path, context)) => start::own_behind(path.as_deref(), context.as_deref()),
            None => Folder::new(&self.spec()?.name).map(Some),
        }
    }

    /// The kubeconfig and context of an existing cluster, if this builder or a variable names one.
    fn named(&self) -> Result<Option<(Option<PathBuf>, Option<String>)>> {
        let settings = settings::get()?;
        let mut choices =
            [(&self.kubeconfig, &self.kube_context), (&settings.kubeconfig, &settings.context)].into_iter();
        let named = choices.find(|(path, context)| path.is_some() || context.is_some());
        if self.is_simulating && named.is_some() {
            return Err(Error::new(
                ErrorKind::Usage,
                "simulated nodes need a cluster that kindtest makes for them",
            )
            .advise("name no cluster, and unset KINDTEST_KUBECONFIG and KINDTEST_CONTEXT"));
        }
        Ok(named.map(|it| (it.0.clone(), it.1.clone())))
    }

    fn spec(&self) -> Result<Spec> {
        Spec::new(self.kind_config.as_deref(), self.workers, self.node_image.as_deref(), self.is_simulating)
    }
}
