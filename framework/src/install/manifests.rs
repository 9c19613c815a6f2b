//! Manifests that are applied for the whole cluster rather than for one test.

use std::sync::Arc;

use crate::api::{AT_ONCE, Api, if_allowed};
use crate::base::context::Clock;
use crate::base::together;
use crate::cleanup::Deletion;
use crate::cleanup::delete;
use crate::cluster::Test;
use crate::isolation::installs;
use crate::isolation::{Plan, TestId};
use crate::kinds::operators::{self, Origin};
use crate::manifest::{Document, Elsewhere};
use crate::state::{Scope, TestState};
use crate::timeline::Object;
use crate::wait::{Defaults, Terms};
use crate::waiting::Subject;
use crate::writing::{Mode, turns};
use crate::{Applied, Cluster, ErrorKind, Manifest, Result, Wait, kinds, writing};

impl Cluster {
    /// Applies a manifest that all tests need, such as CRDs, RBAC or an operator, unless it is
    /// applied as it stands and none of its objects has vanished. Returns whether it did. No test's
    /// teardown removes these objects. Every later test of this process may lean on them; a test of another
    /// must name the install too.
    ///
    /// Objects go to the namespaces that they name, or to `default`.
    #[track_caller]
    pub fn install(&self, manifest: impl Into<Manifest>) -> Wait<bool> {
        let (manifest, test) = (manifest.into(), Test::current());
        let (cluster, test_id, clock) =
            (self.clone(), TestId { tests: test.ids(), round: None }, test.clock.clone());
        let defaults = Defaults { clock: Some(clock.clone()), ..Defaults::default() };
        Wait::new(&defaults, async move |terms| {
            let documents = manifest.documents()?;
            let has_applied =
                cluster.install_documents(&terms, test_id, clock, "default", &documents).await?;
            installs::name_for_process(&cluster, documents.iter().map(Document::label));
            Ok(has_applied)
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
                    match Box::pin(delete::delete(&subject, &terms, &Deletion::new())).await {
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
        test_id: TestId,
        clock: Arc<Clock>,
        home: &str,
        documents: &[Document],
    ) -> Result<bool> {
        let api = self.api(&terms.context)?;
        let session = turns::enter_to_install(self, &api, test_id, clock).await?;
        let scope = Scope { session: Some(session.clone()), ..Scope::on(api.clone(), home).without_logs() };
        let mut allowed = documents.to_vec();
        for document in allowed.iter_mut().filter(|document| document.elsewhere == Elsewhere::Refuse) {
            document.elsewhere = Elsewhere::Allow;
        }
        // The turn comes before the locks of the set-up, which the test that is waited for may need.
        let mut placed = allowed.clone();
        let writes: Vec<_> =
            placed.iter_mut().map(|document| writing::place(&scope, document, &Mode::Apply)).collect();
        let objects: Vec<_> = placed.iter().map(|document| &document.body).zip(writes).collect();
        let plan = Box::pin(Plan::of(&session, &api, &objects)).await?;
        turns::take_turn(&session, &api, plan.claims).await?;

        let apply = async || writing::send(&scope, terms, allowed.clone(), &Mode::Apply).await.map(drop);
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

/// Installs them for a test, whose failures then show the logs of its servers. References that move go to `home`.
pub(crate) async fn for_test(
    test: &Arc<TestState>,
    terms: &Terms,
    home: &str,
    documents: &[Document],
) -> Result<Applied> {
    let (scope, session) = (Scope::of_test(test), &test.session);
    test.cluster()
        .install_documents(terms, session.test_id.clone(), session.turns.clock.clone(), home, documents)
        .await?;
    test.session.turns.supply(documents.iter().map(Document::label))?;
    let (terms, mut subjects) = (terms.renewed(), Vec::new());
    for document in documents {
        if operators::may_be_one(&document.kind(), Origin::Installed) {
            scope
                .include_logs(&terms.context, namespace(document), &document.body["spec"]["selector"])
                .await?;
        }
        if !document.body.name().is_empty() {
            subjects.push(subject(&scope, document));
        }
    }
    // Installing needs no right to read. `ready` tries again, and then says what is missing.
    for workload in subjects.iter().filter(|subject| kinds::is_workload(&subject.kind)) {
        if_allowed(workload.bind_to_current(&terms.context).await)?;
    }
    Ok(Applied::installed(subjects, &scope.defaults))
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
