//! The handle on a running cluster.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::kind::cluster::KindCluster;
use super::kind::engine::Engine;
use super::sharing::folder::Folder;
use super::sharing::use_lock::UseLock;
use crate::api::{Api, connect};
use crate::host::process::Command;
use crate::host::{files, state_file};
use crate::wait::Defaults;
use crate::{Context, Error, ErrorKind, Result, Wait};

/// A running cluster: one that kindtest made and shares, or one that was named to it.
///
/// While any process holds one, the idle watchdog leaves it alone. Dropping it deletes nothing.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example() -> kindtest::Result {
/// let cluster = Cluster::shared().await?;
/// cluster.load_image("my-operator:dev").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    folder: Folder,
    config: kube::Config,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    /// Only for a cluster of kindtest's own.
    engine: Option<Engine>,
    _use_lock: Option<UseLock>,
}

impl Cluster {
    /// For a cluster that kindtest made.
    pub(super) fn own(folder: Folder, config: kube::Config, engine: Engine, use_lock: UseLock) -> Self {
        let (kubeconfig, engine, use_lock) = (Some(folder.kubeconfig()), Some(engine), Some(use_lock));
        Self(Arc::new(Inner { folder, config, kubeconfig, context: None, engine, _use_lock: use_lock }))
    }

    /// For a cluster that was named to kindtest.
    pub(super) fn named(
        folder: Folder,
        config: kube::Config,
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    ) -> Self {
        Self(Arc::new(Inner { folder, config, kubeconfig, context, engine: None, _use_lock: None }))
    }

    /// kind's name for it. For a cluster that was named to kindtest, a stable stand-in.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.0.folder.name
    }

    /// The kubeconfig file for it, unless it was named by a context alone.
    #[must_use]
    pub fn kubeconfig(&self) -> Option<&Path> {
        self.0.kubeconfig.as_deref()
    }

    /// The settings for a client of your own.
    #[must_use]
    pub fn config(&self) -> &kube::Config {
        &self.0.config
    }

    /// A new client, which works for as long as the current runtime does.
    ///
    /// # Errors
    /// If the credentials are unusable.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client(&self) -> Result<kube::Client> {
        connect::client(self.0.config.clone())
    }

    pub(crate) fn api(&self, context: &Context) -> Result<Api> {
        Ok(connect::api(self.0.config.clone())?.under(context))
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.0.folder
    }

    /// Whether kindtest made it.
    pub(crate) fn is_own(&self) -> bool {
        self.0.engine.is_some()
    }

    /// Whether it takes simulated nodes.
    pub(crate) fn is_simulating(&self) -> bool {
        self.folder().state().is_ok_and(|state| state.is_some_and(|state| state.is_simulating))
    }

    /// The way to its nodes' containers, which only a cluster that kindtest made has.
    pub(crate) fn kind_cluster(&self, in_order_to: &str) -> Result<KindCluster> {
        self.0.engine.map(|engine| self.folder().kind_cluster(engine)).ok_or_else(|| {
            Error::new(
                ErrorKind::Usage,
                format!("cannot {in_order_to} in a cluster that kindtest did not make"),
            )
        })
    }

    /// Keeps the watchdog from deleting the cluster while the namespace is kept, for a day at most.
    pub(crate) fn mark_kept(&self, namespace: &str) -> Result {
        state_file::write(&self.folder().file("kept").join(namespace), &serde_json::json!({}))
    }

    pub(crate) fn unmark_kept(&self, namespace: &str) {
        let _ = std::fs::remove_file(self.folder().file("kept").join(namespace));
    }

    /// A private folder for the programs that a test runs. It exists once the test has a kubeconfig.
    pub(crate) fn tools_folder(&self, namespace: &str) -> PathBuf {
        self.folder().file("tools").join(namespace)
    }

    /// Writes a kubeconfig into that folder, with the namespace as its default.
    pub(crate) fn write_kubeconfig(&self, namespace: &str) -> Result<PathBuf> {
        let path = self.tools_folder(namespace).join("kubeconfig");
        let text = connect::kubeconfig_for(self.kubeconfig(), self.0.context.as_deref(), namespace)?;
        let file = files::temporary_beside(&path, text.as_bytes())?;
        file.persist(&path).map_err(|error| files::cannot_use(&path, &error.error))?;
        Ok(path)
    }

    /// Gives a command that kubeconfig, and folders of its own. Some of Helm's variables lead to another cluster, and the
    /// others to the user's own folders.
    pub(crate) fn confine(&self, command: Command, kubeconfig: &Path, namespace: &str) -> Command {
        let folder = self.tools_folder(namespace);
        let inherited = std::env::vars_os()
            .map(|(name, _)| name)
            .filter(|name| name.as_encoded_bytes().starts_with(b"HELM_"));
        let command = inherited
            .fold(command, Command::without_env)
            .without_env("KUBERNETES_MASTER")
            // Where the test itself runs in a pod, many clients would prefer that pod's credentials.
            .without_env("KUBERNETES_SERVICE_HOST")
            .without_env("KUBERNETES_SERVICE_PORT")
            .env("KUBECONFIG", kubeconfig);
        let folders = [
            ("KUBECACHEDIR", "kube"),
            ("HELM_CACHE_HOME", "cache"),
            ("HELM_CONFIG_HOME", "config"),
            ("HELM_DATA_HOME", "data"),
        ];
        folders
            .into_iter()
            .fold(command, |command, (variable, name)| command.env(variable, folder.join(name)))
    }

    /// The start of a kubectl command line that reaches it.
    pub(crate) fn kubectl(&self) -> Vec<String> {
        let file = self.kubeconfig().map(|path| format!("--kubeconfig={}", path.display()));
        let context = self.0.context.as_ref().map(|context| format!("--context={context}"));
        ["kubectl".to_owned()].into_iter().chain(file).chain(context).collect()
    }

    #[track_caller]
    pub(crate) fn wait<T, F>(
        &self,
        body: impl FnOnce(Self, crate::wait::Terms) -> F + Send + 'static,
    ) -> Wait<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let cluster = self.clone();
        Wait::new(&Defaults::default(), move |terms| body(cluster, terms))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Cluster({})", self.name())
    }
}
