//! Manifests that are applied for the whole cluster rather than for one test.

use std::sync::Arc;

use super::environment::Environment;
use super::test_namespace::TestNamespace;
use crate::api::{AT_ONCE, Api};
use crate::base::context::Clock;
use crate::base::together;
use crate::cluster::Test;
use crate::kinds::operators::{self, Origin};
use crate::manifest::{Document, Elsewhere};
use crate::ownership::{Owner, Party};
use crate::timeline::Object;
use crate::wait::{Defaults, Terms};
use crate::waiting::{Scope, Subject, waiter};
use crate::writing::{Mode, delete};
use crate::{Applied, Chart, Cluster, ErrorKind, Manifest, Result, Wait, kinds};

impl Cluster {
    /// Applies a manifest that all tests need, such as CRDs, RBAC or an operator, unless it is
    /// applied as it stands and none of its objects has vanished. Returns whether it did. No test's
    /// teardown removes these objects.
    ///
    /// Objects go to the namespaces that they name, or to `default`.
    #[track_caller]
    pub fn install(&self, manifest: impl Into<Manifest>) -> Wait<bool> {
        let (manifest, test) = (manifest.into(), Test::current());
        let (cluster, party, clock) =
            (self.clone(), Party { tests: test.ids(), round: None }, test.clock.clone());
        let defaults = Defaults { clock: Some(clock.clone()), ..Defaults::default() };
        Wait::new(&defaults, async move |terms| {
            cluster.install_documents(&terms, party, clock, &manifest.documents()?).await
        })
    }

    /// Deletes the manifest's objects, and returns when they and their pods are gone. CRDs go first, while
    /// their operator can still clear its finalizers. Other tests that need them must not be running.
    #[track_caller]
    pub fn uninstall(&self, manifest: impl Into<Manifest>) -> Wait {
        let manifest = manifest.into();
        self.wait(async move |cluster, terms| {
            let (mut documents, api) = (manifest.documents()?, cluster.api(&terms.context)?);
            cluster.forget_installed(&documents);
            documents.reverse();
            documents.sort_by_key(|document| document.kind().name != "CustomResourceDefinition");
            for document in documents.iter().filter(|it| !it.body.name().is_empty()) {
                if exists(&api, document).await? {
                    let subject = subject(&Scope::on(api.clone(), "").without_logs(), document);
                    match Box::pin(delete::delete(&subject, &terms)).await {
                        Err(error) if error.kind() == ErrorKind::NeverSeen => {}
                        deleted => deleted?,
                    }
                }
            }
            Ok(())
        })
    }

    async fn install_documents(
        &self,
        terms: &Terms,
        party: Party,
        clock: Arc<Clock>,
        documents: &[Document],
    ) -> Result<bool> {
        let api = self.api(&terms.context)?;
        let owner = Owner::for_install(self, &api, party, clock).await?;
        let scope = Scope { owner: Some(owner.clone()), ..Scope::on(api.clone(), "default").without_logs() };
        let mut allowed = documents.to_vec();
        for document in allowed.iter_mut().filter(|document| document.elsewhere == Elsewhere::Refuse) {
            document.elsewhere = Elsewhere::Allow;
        }
        // The turn comes before the locks of the set-up, which the test that is waited for may need.
        let mut placed = allowed.clone();
        let writes: Vec<_> = placed.iter_mut().map(|document| scope.place(document, &Mode::Apply)).collect();
        Box::pin(owner.await_turn(&api, &placed.iter().map(|it| &it.body).zip(writes).collect::<Vec<_>>()))
            .await?;

        let apply = async || scope.send(terms, allowed.clone(), &Mode::Apply).await.map(drop);
        if self.unless_installed(&terms.context, documents, Box::pin(apply())).await? {
            return Ok(true);
        }
        // A Job or a pod may have been deleted for having finished.
        let lasting = documents.iter().filter(|it| {
            !it.body.name().is_empty()
                && !kinds::rules(&it.kind()).possible_stages().contains(&crate::Stage::Completed)
        });
        let checks = lasting.map(|document| outlasts_deletion(&api, document));
        if !together::try_all(AT_ONCE, checks).await?.contains(&false) {
            return Ok(false);
        }
        self.forget_installed(documents);
        self.unless_installed(&terms.context, documents, Box::pin(apply())).await
    }
}

impl TestNamespace {
    /// As [`install_and_get`](Self::install_and_get), without the handles.
    #[track_caller]
    pub fn install(&self, manifest: impl Into<Manifest>) -> Wait {
        let (environment, manifest) = (self.environment.clone(), manifest.into());
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            install(&environment, &terms, &manifest).await.map(drop)
        })
    }

    /// As [`install`](Self::install), for a chart from [`helm`](Self::helm). Helm installs it into `default` with real pods, and
    /// upgrades it, with its `crds/`, when its files or values have changed. Returns once its workloads have reached their goals.
    #[track_caller]
    pub fn install_chart(&self, chart: Chart) -> Wait {
        chart.install_for_all_tests()
    }

    /// As [`Cluster::install`], and the logs of the manifest's Deployments, StatefulSets and other servers then
    /// appear in this test's failures. Returns handles to the objects. Their [`ready`](Applied::ready)
    /// waits for an operator to be up, and for the pods of its earlier version to be gone.
    #[track_caller]
    pub fn install_and_get(&self, manifest: impl Into<Manifest>) -> Wait<Applied> {
        let (environment, manifest) = (self.environment.clone(), manifest.into());
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            let subjects = install(&environment, &terms, &manifest).await?;
            for workload in subjects.iter().filter(|it| kinds::is_workload(&it.kind)) {
                waiter::latest(workload, &terms).await?;
            }
            Ok(Applied::new(subjects, &environment.scope.defaults).awaiting_old_pods())
        })
    }
}

async fn install(
    Environment { cluster, scope, owner, .. }: &Environment,
    terms: &Terms,
    manifest: &Manifest,
) -> Result<Vec<Arc<Subject>>> {
    let documents = manifest.documents()?;
    cluster.install_documents(terms, owner.party.clone(), owner.clock.clone(), &documents).await?;
    for operator in documents.iter().filter(|it| operators::may_be_one(&it.kind(), Origin::Installed)) {
        scope.include_logs(&terms.context, namespace(operator), &operator.body["spec"]["selector"]).await?;
    }
    Ok(documents.iter().filter(|it| !it.body.name().is_empty()).map(|it| subject(scope, it)).collect())
}

fn subject(scope: &Scope, document: &Document) -> Arc<Subject> {
    Subject::named(scope.within(namespace(document)), document.kind(), document.body.name())
}

fn namespace(document: &Document) -> &str {
    document.namespace().filter(|_| document.elsewhere != Elsewhere::Override).unwrap_or("default")
}

async fn exists(api: &Api, document: &Document) -> Result<bool> {
    let Some(collection) = api.discover(&document.kind(), namespace(document)).await? else {
        return Ok(false);
    };
    Ok(api.get(&collection, document.body.name()).await?.is_some())
}

/// Whether it exists. One that is being deleted is awaited first, since it cannot be made again until then.
async fn outlasts_deletion(api: &Api, document: &Document) -> Result<bool> {
    let Some(collection) = api.discover(&document.kind(), namespace(document)).await? else {
        return Ok(false);
    };
    match api.get(&collection, document.body.name()).await {
        Ok(Some(object)) if object.is_terminating() => {
            api.await_gone(&collection, object.name(), object.uid()).await.map(|()| false)
        }
        // Installing needs no right to read.
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(true),
        found => Ok(found?.is_some()),
    }
}
