//! Manifests that are applied for the whole cluster rather than for one test.

use crate::managers::{Mode, Scope};
use crate::manifest::{Document, Elsewhere};
use crate::wait::Terms;
use crate::{Cluster, Manifest, Result, Wait};

impl Cluster {
    /// Applies a manifest that all tests need, such as CRDs, RBAC or an operator, unless it is
    /// applied as it stands. Returns whether it did. No test's teardown removes these objects.
    ///
    /// Objects go to the namespaces that they name, or to `default`.
    #[track_caller]
    pub fn install(&self, manifest: impl Into<Manifest>) -> Wait<bool> {
        let manifest = manifest.into();
        self.wait(async move |cluster, terms| cluster.install_documents(&terms, manifest.documents()?).await)
    }

    pub(super) async fn install_documents(&self, terms: &Terms, documents: Vec<Document>) -> Result<bool> {
        let apply = async {
            let mut documents = documents.clone();
            for document in documents.iter_mut().filter(|document| document.elsewhere == Elsewhere::Refuse) {
                document.elsewhere = Elsewhere::Allow;
            }
            let scope = Scope::on(self.api(&terms.context)?, "default").without_logs();
            scope.send(terms, documents, &Mode::Apply).await.map(drop)
        };
        self.unless_installed(&terms.context, &documents, Box::pin(apply)).await
    }
}
