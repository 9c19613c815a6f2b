//! Set-up for a whole cluster, done once across all test processes.

use std::panic::Location;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lock::{self, Access};
use super::{Cluster, store};
use crate::managers::{Mode, Scope};
use crate::manifest::{Document, Elsewhere};
use crate::wait::Terms;
use crate::{Context, Manifest, Result, Wait, names};

/// `once/KEY.json`.
#[derive(Serialize, Deserialize)]
struct Done {
    input: String,
}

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
            cluster
                .unless_done(&Context::new(), &key, input?, setup)
                .await
                .map_err(|error| error.at(location))
        }
    }

    /// Applies a manifest that all tests need, such as CRDs, RBAC or an operator, unless it is
    /// applied as it stands. Returns whether it did. No test's teardown removes these objects.
    ///
    /// Objects go to the namespaces that they name, or to `default`.
    #[track_caller]
    pub fn install(&self, manifest: impl Into<Manifest>) -> Wait<bool> {
        let manifest = manifest.into();
        self.wait(async move |cluster, terms| cluster.install_documents(&terms, manifest.documents()?).await)
    }

    pub(crate) async fn install_documents(
        &self,
        terms: &Terms,
        mut documents: Vec<Document>,
    ) -> Result<bool> {
        // The same objects are the same set-up, wherever their text came from.
        let objects: Vec<_> = documents.iter().map(|it| json!([it.label(), it.namespace()])).collect();
        let key = format!("install {}", json!(objects));
        let input = names::fingerprint(documents.iter().map(|document| document.body.clone()).collect());
        for document in documents.iter_mut().filter(|document| document.elsewhere == Elsewhere::Refuse) {
            document.elsewhere = Elsewhere::Allow;
        }
        let setup = async {
            // Another manifest with some of the same objects is out of date from here on.
            self.forget_overlapping(&objects)?;
            let scope = Scope::on(self.api(&terms.context)?, "default").without_logs();
            scope.send(terms, documents, &Mode::Apply).await?;
            store::write(&self.record_of(&key).with_extension("objects"), &json!({"objects": objects}))
        };
        self.unless_done(&terms.context, &key, input, Box::pin(setup)).await
    }

    fn forget_overlapping(&self, objects: &[serde_json::Value]) -> Result {
        for entry in std::fs::read_dir(self.folder().file("once")).into_iter().flatten().flatten() {
            let earlier: serde_json::Value = store::read(&entry.path())?.unwrap_or_default();
            if earlier["objects"]
                .as_array()
                .is_some_and(|earlier| earlier.iter().any(|it| objects.contains(it)))
            {
                let _ = std::fs::remove_file(entry.path().with_extension("json"));
            }
        }
        Ok(())
    }

    fn record_of(&self, key: &str) -> std::path::PathBuf {
        self.folder().file("once").join(format!("{}.json", &names::fingerprint(key.into())[..20]))
    }

    async fn unless_done(
        &self,
        context: &Context,
        key: &str,
        input: String,
        setup: impl Future<Output = Result>,
    ) -> Result<bool> {
        let path = self.record_of(key);
        let _lock =
            lock::acquire(context, "another test's set-up", &path.with_extension("lock"), Access::Exclusive)
                .await?;
        if store::read::<Done>(&path)?.is_some_and(|done| done.input == input) {
            return Ok(false);
        }
        // A set-up that fails halfway leaves neither the old input in place nor the new.
        let _ = std::fs::remove_file(&path);
        setup.await?;
        store::write(&path, &Done { input })?;
        Ok(true)
    }
}
