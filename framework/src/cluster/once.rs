//! Set-up for a whole cluster, done once across all test processes.

use std::panic::Location;

use serde::Serialize;

use super::handle::Cluster;
use super::sharing::once;
use crate::api::Collection;
use crate::base::names;
use crate::manifest::Document;
use crate::{Context, Result, kinds};

impl Cluster {
    /// Runs `setup` unless it has succeeded on this cluster with this `key` and `input`, and returns
    /// whether it ran. Other callers with the key wait meanwhile. It has no deadline of its own:
    /// [`Context::run`] gives it one.
    ///
    /// # Errors
    /// That of `setup`, which is then tried again by the next caller.
    #[track_caller]
    pub fn once<I: Serialize, S, F>(
        &self,
        key: &str,
        input: I,
        setup: S,
    ) -> impl Future<Output = Result<bool>> + use<I, S, F>
    where
        S: FnOnce(kube::Client) -> F,
        F: Future<Output = Result>,
    {
        let (cluster, key, location) = (self.clone(), key.to_owned(), Location::caller());
        let input = serde_json::to_value(input).map(names::fingerprint);
        async move {
            let setup = async { setup(cluster.client()?).await };
            once::unless_done(&Context::new(), cluster.folder(), &key, input?, setup)
                .await
                .map_err(|error| error.at(location))
        }
    }

    /// As `once`, under a context.
    pub(crate) async fn unless_done(
        &self,
        context: &Context,
        key: &str,
        input: String,
        setup: impl Future<Output = Result>,
    ) -> Result<bool> {
        once::unless_done(context, self.folder(), key, input, setup).await
    }

    pub(crate) fn forget_once(&self, key: &str) {
        once::forget_key(self.folder(), key);
    }

    pub(crate) fn forget_installed(&self, documents: &[Document]) {
        once::forget(self.folder(), documents);
    }

    /// Where the installed workloads that keep pods running are, and their names.
    pub(crate) fn installed_workloads(&self) -> Vec<(Collection, String)> {
        let servers = || kinds::TABLE.iter().filter(|entry| kinds::keeps_pods_running(entry.kind));
        let locate = |(label, namespace): (String, String)| {
            servers().find_map(|entry| {
                Some((
                    Collection::of(&entry.kind.name, &namespace),
                    label.strip_prefix(&entry.kind.label(""))?.to_owned(),
                ))
            })
        };
        once::installed_objects(self.folder()).into_iter().filter_map(locate).collect()
    }

    /// Runs `apply` unless these documents are installed as they stand, and returns whether it ran.
    pub(crate) async fn unless_installed(
        &self,
        context: &Context,
        documents: &[Document],
        apply: impl Future<Output = Result>,
    ) -> Result<bool> {
        once::unless_installed(context, self.folder(), documents, apply).await
    }
}
