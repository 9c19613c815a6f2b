//! `TestNamespace`: everything for one test, on a thread of its own.

mod activity;
mod builder;
mod conclusion;
mod faults;
mod install;
mod panics;
mod sweep;
mod tasks;
mod teardown;
mod thread;

use std::fmt;
use std::sync::{Arc, OnceLock};

use kube::api::DynamicObject;

pub use activity::{Activity, Update};
pub use builder::NamespaceBuilder;
pub use sweep::Sweep;
pub use tasks::Task;

use crate::managers::Mode;
use crate::timeline::{Fields, Kind};
use crate::{
    Applied, Cluster, Context, JobManager, Manager, Manifest, PodManager, Result, StatefulSetManager, Wait,
};
use thread::{Site, Thread};

/// A fresh namespace for one test, recorded from its start and emptied when this is dropped.
///
/// Dropping it blocks until no pod is left and their containers have stopped, whether the test
/// passed, returned an error or panicked. If that fails, so does the test.
pub struct TestNamespace {
    site: Arc<Site>,
    client: OnceLock<kube::Client>,
    thread: Thread,
}

#[cfg(feature = "rstest")]
mod fixture {
    #![allow(missing_docs, reason = "rstest generates public items")]

    /// The rstest fixture: an argument `ns: TestNamespace` gives a test a namespace in the default cluster.
    ///
    /// # Panics
    /// If there is no usable cluster. A test never skips.
    #[rstest::fixture]
    pub fn ns() -> super::TestNamespace {
        super::TestNamespace::builder().create_blocking().unwrap_or_else(|error| panic!("{error:#}"))
    }
}
#[cfg(feature = "rstest")]
pub use fixture::ns;

impl TestNamespace {
    /// A namespace in the default cluster, named after the test that runs on this thread.
    #[track_caller]
    pub fn create() -> Wait<Self> {
        Self::builder().create()
    }

    /// Describes a namespace with other settings.
    pub fn builder() -> NamespaceBuilder {
        NamespaceBuilder::default()
    }

    /// Its name, such as `migration-completes-x7k2b`.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.site.scope.namespace
    }

    /// The cluster that it is in.
    #[must_use]
    pub fn cluster(&self) -> &Cluster {
        &self.site.cluster
    }

    /// The context of its waits. Cancelling that ends them all, but not teardown.
    #[must_use]
    pub fn context(&self) -> &Context {
        &self.site.scope.defaults.context
    }

    /// The raw client, with this as its default namespace. It belongs to the runtime that first asks
    /// for it, and so outlives the namespace.
    #[must_use]
    pub fn client(&self) -> kube::Client {
        let build = || {
            let outside = tokio::runtime::Handle::try_current().is_err();
            let _runtime = outside.then(|| self.site.host.runtime.enter());
            self.site.new_client()
        };
        self.client.get_or_init(build).clone()
    }

    /// Its Jobs.
    #[must_use]
    pub fn jobs(&self) -> JobManager {
        self.objects()
    }

    /// Its pods.
    #[must_use]
    pub fn pods(&self) -> PodManager {
        self.objects()
    }

    /// Its StatefulSets.
    #[must_use]
    pub fn statefulsets(&self) -> StatefulSetManager {
        self.objects()
    }

    /// Objects of any other kind, recorded from the first call that concerns one. Cluster-scoped
    /// ones that the test creates are removed with it.
    #[must_use]
    pub fn objects<K: kube::Resource<DynamicType = ()>>(&self) -> Manager<K> {
        Manager::typed(self.site.scope.clone())
    }

    /// As [`objects`](Self::objects), for a kind that has no Rust type.
    #[must_use]
    pub fn dynamic(&self, api_version: &str, kind: &str) -> Manager<DynamicObject> {
        Manager::of(self.site.scope.clone(), Kind::new(api_version, kind))
    }

    /// Creates or updates a manifest's objects in order, each usable before the next is sent.
    #[track_caller]
    pub fn apply(&self, manifest: impl Into<Manifest>) -> Wait<Applied> {
        let (scope, manifest) = (self.site.scope.clone(), manifest.into());
        Wait::new(&self.site.scope.defaults, async move |terms| {
            scope.send(&terms, manifest.documents()?, &Mode::Apply).await.map(Applied)
        })
    }

    /// As [`Cluster::install`], and the logs of the manifest's Deployments and StatefulSets then
    /// appear in this test's failures.
    #[track_caller]
    pub fn install(&self, manifest: impl Into<Manifest>) -> Wait {
        let (site, manifest) = (self.site.clone(), manifest.into());
        Wait::new(&self.site.scope.defaults, async move |terms| {
            let documents = manifest.documents()?;
            site.cluster.install_documents(&terms, documents.clone()).await?;
            for operator in
                documents.iter().filter(|it| matches!(&*it.kind().name, "Deployment" | "StatefulSet"))
            {
                let labels = operator.body["spec"]["selector"]["matchLabels"].pairs();
                site.scope
                    .call_witness(&terms.context, operator.namespace().unwrap_or("default"), labels)
                    .await?;
            }
            Ok(())
        })
    }

    /// Adds what the pods with these labels print from now on, in any namespace, to this test's
    /// failures and report.
    #[track_caller]
    pub fn include_logs<'a>(
        &self,
        namespace: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Wait {
        let (scope, namespace) = (self.site.scope.clone(), namespace.to_owned());
        let labels = labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Wait::new(&self.site.scope.defaults, async move |terms| {
            scope.call_witness(&terms.context, &namespace, labels).await
        })
    }

    /// Tears it down as dropping does, without blocking the thread.
    ///
    /// # Errors
    /// [`ErrorKind::Teardown`](crate::ErrorKind::Teardown) if something was left behind or a
    /// spawned task panicked.
    pub async fn close(mut self) -> Result {
        self.thread.close().await
    }
}

impl fmt::Debug for TestNamespace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "TestNamespace({})", self.name())
    }
}
