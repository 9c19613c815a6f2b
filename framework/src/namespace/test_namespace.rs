use std::fmt;
use std::sync::{Arc, OnceLock};

use kube::api::DynamicObject;

use super::conclusion::Ending;
use super::environment::Environment;
use super::thread::Thread;
use crate::timeline::Kind;
use crate::writing::Mode;
use crate::{
    Applied, Cluster, Context, CronJobManager, DaemonSetManager, DeploymentManager, Error, ErrorKind,
    JobManager, Manager, Manifest, PodManager, Refusal, ReplicaSetManager, Result, ServiceManager,
    StatefulSetManager, Wait,
};

/// A fresh namespace for one test, recorded from its start and emptied when this is dropped.
///
/// Dropping it blocks until no pod is left and their containers have stopped, whether the test
/// passed, returned an error or panicked. If that fails, so does the test.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example() -> kindtest::Result {
/// let ns = TestNamespace::create().await?;
/// ns.apply(Manifest::file("deploy")?).await?.ready().await?;
/// # Ok(()) }
/// ```
pub struct TestNamespace {
    pub(super) environment: Arc<Environment>,
    client: OnceLock<kube::Client>,
    pub(super) thread: Thread,
}

impl TestNamespace {
    /// Call it on the test's own thread.
    pub(super) fn new(environment: Arc<Environment>, mut thread: Thread) -> Self {
        thread.can_defer = true;
        environment.test.recorder.secrets.belong_to_this_thread();
        Self { environment, client: OnceLock::new(), thread }
    }

    /// Its name, such as `migration-completes-x7k2b`.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.environment.scope.namespace
    }

    /// The cluster that it is in.
    #[must_use]
    pub fn cluster(&self) -> &Cluster {
        &self.environment.cluster
    }

    /// The context of its waits. Cancelling that ends them all, but not teardown.
    #[must_use]
    pub fn context(&self) -> &Context {
        &self.environment.scope.defaults.context
    }

    /// The raw client, with this as its default namespace. It belongs to the runtime that first asks
    /// for it, and so outlives the namespace.
    #[must_use]
    pub fn client(&self) -> kube::Client {
        let build = || {
            let outside = tokio::runtime::Handle::try_current().is_err();
            let _runtime = outside.then(|| self.environment.test.runtime.enter());
            self.environment.operators.client()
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

    /// Its Deployments.
    #[must_use]
    pub fn deployments(&self) -> DeploymentManager {
        self.objects()
    }

    /// Its DaemonSets.
    #[must_use]
    pub fn daemonsets(&self) -> DaemonSetManager {
        self.objects()
    }

    /// Its ReplicaSets.
    #[must_use]
    pub fn replicasets(&self) -> ReplicaSetManager {
        self.objects()
    }

    /// Its CronJobs.
    #[must_use]
    pub fn cronjobs(&self) -> CronJobManager {
        self.objects()
    }

    /// Its Services.
    #[must_use]
    pub fn services(&self) -> ServiceManager {
        self.objects()
    }

    /// Objects of any other kind, recorded from the first call that concerns one. Cluster-scoped
    /// ones that the test creates are removed with it.
    #[must_use]
    pub fn objects<K: kube::Resource<DynamicType = ()>>(&self) -> Manager<K> {
        Manager::typed(self.environment.scope.clone())
    }

    /// As [`objects`](Self::objects), for a kind that has no Rust type.
    #[must_use]
    pub fn dynamic(&self, api_version: &str, kind: &str) -> Manager<DynamicObject> {
        Manager::of(self.environment.scope.clone(), Kind::new(api_version, kind))
    }

    /// Creates or updates a manifest's objects in order, each usable before the next is sent.
    #[track_caller]
    pub fn apply(&self, manifest: impl Into<Manifest>) -> Wait<Applied> {
        let (scope, manifest) = (self.environment.scope.clone(), manifest.into());
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            scope
                .send(&terms, manifest.documents()?, &Mode::Apply)
                .await
                .map(|subjects| Applied::new(subjects, &scope.defaults))
        })
    }

    /// Waits until the object that each of the manifest's documents names contains that document, as
    /// [`Handle::matches`](crate::Handle::matches) does, and all at one time. For a document with labels and no name, one of the objects
    /// with those labels must contain it.
    #[track_caller]
    pub fn expect(&self, manifest: impl Into<Manifest>) -> Wait<Applied> {
        let (scope, manifest) = (self.environment.scope.clone(), manifest.into());
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            scope
                .expect(&terms, manifest.as_expected().documents()?)
                .await
                .map(|subjects| Applied::new(subjects, &scope.defaults))
        })
    }

    /// Applies one object, and passes only if validation, a policy or a webhook refuses it. Bad YAML, a
    /// misspelled field, an unknown kind and missing rights are errors, as they are for `apply`. So is a rule
    /// that cannot be evaluated, and Kubernetes' own refusal to change an earlier object of that name.
    #[track_caller]
    pub fn rejects(&self, manifest: impl Into<Manifest>) -> Wait<Refusal> {
        let (scope, manifest) = (self.environment.scope.clone(), manifest.into());
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            let documents = manifest.documents()?;
            let [document] = &documents[..] else {
                return Err(Error::new(
                    ErrorKind::Usage,
                    format!("`rejects` takes one object, not {}", documents.len()),
                ));
            };
            Box::pin(Refusal::of_apply(&scope, &terms, document.clone())).await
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
        let (scope, namespace) = (self.environment.scope.clone(), namespace.to_owned());
        let selector = serde_json::json!({"matchLabels": labels.into_iter().collect::<serde_json::Value>()});
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            scope.include_logs(&terms.context, &namespace, &selector).await
        })
    }

    /// Tears it down as dropping does, without blocking the thread.
    ///
    /// # Errors
    /// [`ErrorKind::Teardown`](crate::ErrorKind::Teardown) if something was left behind or a
    /// spawned task panicked.
    pub async fn close(mut self) -> Result {
        // Under the attribute, an error that is alive here has not failed the test.
        let is_judged = self.environment.options.is_judged;
        self.thread
            .close(if is_judged { Ending::returned(None) } else { Ending::of_this_thread(false) })
            .await
    }
}

impl fmt::Debug for TestNamespace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "TestNamespace({})", self.name())
    }
}
