//! The only code that runs `kind` or the engine: create, share, check, load images, delete.

pub(crate) mod admission;
mod command;
mod create;
mod doctor;
mod images;
mod inventory;
pub(crate) mod lock;
mod nodes;
mod once;
mod readiness;
mod spec;
mod start;
pub(crate) mod store;
mod tools;
mod tuning;
mod watchdog;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use doctor::{Check, doctor};
pub use inventory::ClusterStatus;
pub use spec::ClusterBuilder;

use crate::api::{Api, connect};
use crate::wait::Defaults;
use crate::{Context, Result, Wait};
use store::Folder;
use tools::Engine;

/// A running cluster: one that kindtest made and shares, or one that was named to it.
///
/// While any process holds one, the idle watchdog leaves it alone. Dropping it deletes nothing.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    folder: Folder,
    config: kube::Config,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    /// Only for a cluster of kindtest's own.
    engine: Option<Engine>,
    _usage: Option<watchdog::Usage>,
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

fn unusable(message: impl AsRef<str>) -> crate::Error {
    crate::Error::new(crate::ErrorKind::Cluster, message)
}

/// Tells the user something even while the test's output is captured.
pub(crate) fn announce(message: &str) {
    use std::io::{IsTerminal, Write};
    let line = format!("kindtest: {}\n", crate::explain::text::line(message));
    tracing::info!("{}", line.trim_end());
    // libtest captures only the print macros. nextest captures the descriptor, but not the terminal.
    let _ = std::io::stderr().write_all(line.as_bytes());
    if std::env::var_os("NEXTEST").is_some() && !std::io::stderr().is_terminal() {
        let _ = std::fs::File::options()
            .write(true)
            .open("/dev/tty")
            .and_then(|mut tty| tty.write_all(line.as_bytes()));
    }
}
