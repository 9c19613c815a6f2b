//! Set-up for a whole cluster, done once across all test processes.

use super::handle::Cluster;
use super::sharing::once;
use crate::api::Collection;
use crate::manifest::Document;
use crate::{Context, Result, kinds};

impl Cluster {
    /// Runs `setup` unless it has succeeded with this `key` and `input`, and returns whether it ran.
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

    pub(crate) fn forget_all_installs(&self) {
        once::forget_all(self.folder());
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
