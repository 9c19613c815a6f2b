//! Helm's commands, each with what kindtest does before and after it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;

use super::watch::{Trouble, Watch};
use super::{Hook, delay};
use crate::base::together::{self, ALL};
use crate::cleanup::{delete, helm_hooks};
use crate::isolation::{Role, TestSession};
use crate::managers::goal;
use crate::manifest::Document;
use crate::programs::Started;
use crate::state::{Scope, TestState};
use crate::timeline::Object;
use crate::wait::Terms;
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind, Program, Result, kinds};

/// The context has the deadline, so Helm's own must never come first.
const NO_TIMEOUT: &str = "--timeout=24h";

/// What `helm get` has printed, under what it was asked for and the UID of the revision's Secret.
type Printed = HashMap<(&'static str, Option<String>), Vec<Document>>;

/// One release.
#[derive(Clone)]
pub(super) struct Helm {
    pub test: Arc<TestState>,
    /// Where Helm works: the test's namespace, or `default` for a chart that all tests share.
    pub scope: Scope,
    pub session: Arc<TestSession>,
    pub release: String,
    /// The last change was stopped and its revision removed, so the one before it is the latest again.
    pub has_forgotten: Arc<AtomicBool>,
    pub printed: Arc<tokio::sync::Mutex<Printed>>,
}

/// One of Helm's commands that change a release or test it.
pub(super) struct Change<'a> {
    pub verb: &'a str,
    pub flags: Vec<OsString>,
    /// What it may make or change, which tells the other namespaces to watch.
    pub objects: &'a [Document],
    /// What follows the release's name.
    pub last: Option<OsString>,
    /// Whether Helm is to wait for the workloads, and not only for hooks.
    pub waits: bool,
    /// The kind of the error if Helm refuses.
    pub refusal: ErrorKind,
}

impl<'a> Change<'a> {
    fn new(verb: &'a str, objects: &'a [Document]) -> Self {
        Self { verb, objects, flags: Vec::new(), last: None, waits: false, refusal: ErrorKind::Failed }
    }
}

impl Helm {
    pub fn new(test: &Arc<TestState>, release: String) -> Self {
        let (scope, session) = (Scope::of_test(test), test.session.clone());
        Self {
            test: test.clone(),
            scope,
            session,
            release,
            has_forgotten: Arc::default(),
            printed: Arc::default(),
        }
    }

    pub fn is_for_all_tests(&self) -> bool {
        self.session.role == Role::Install
    }

    pub async fn start(&self, context: &Context, mut program: Program) -> Result<Started<'_>> {
        if self.is_for_all_tests() {
            program = program.by_default("HELM_NAMESPACE", &self.scope.namespace);
        }
        Started::new(&self.test, context, program).await
    }

    pub async fn rollback(&self, terms: &Terms, revision: Option<u32>, waits: bool) -> Result {
        let revision = match revision {
            Some(revision) => revision,
            None => self.last_good_revision(&terms.context).await?,
        };
        let last = Some(revision.to_string().into());
        let objects =
            [self.get(&terms.context, "manifest").await?, self.get(&terms.context, "hooks").await?].concat();
        let hooks = self.watched(terms, Change { last, waits, ..Change::new("rollback", &objects) }).await?;
        self.await_workloads(terms, hooks).await
    }

    pub async fn test(&self, terms: &Terms) -> Result {
        let tests = Hook::due(&self.get(&terms.context, "hooks").await?, "test");
        if !tests.is_empty() {
            self.watched(terms, Change::new("test", &tests)).await?;
            goal::await_all(&self.lasting_hooks(terms, &tests).await?, terms).await?;
        }
        // A test's ConfigMap is a hook too, and proves nothing.
        if !tests.iter().any(|it| Hook::of_document(it).is_some_and(|hook| hook.is_awaited())) {
            let error = Error::new(ErrorKind::NeverSeen, format!("release {} has no tests", self.release));
            return Err(error.advise("give the chart a pod with the annotation `helm.sh/hook: test`"));
        }
        Ok(())
    }

    pub async fn uninstall(&self, terms: &Terms) -> Result {
        let mut documents = self.get(&terms.context, "manifest").await?;
        documents.retain(|it| {
            kinds::is_workload(&it.kind()) && it.body.annotation("helm.sh/resource-policy") != Some("keep")
        });
        let workloads = self.subjects(terms, &documents).await?;
        let hooks = self.get(&terms.context, "hooks").await?;
        self.watched(terms, Change::new("uninstall", &hooks)).await?;
        let existed = workloads.iter().filter(|workload| workload.bound().is_some());
        together::try_all(ALL, existed.map(|workload| delete::gone(workload, terms))).await.map(drop)
    }

    /// Runs a command that changes the release, and stops it as soon as a workload cannot reach its goal.
    /// Returns the release's hooks.
    pub async fn watched(&self, terms: &Terms, change: Change<'_>) -> Result<Vec<Document>> {
        let Change { verb, mut flags, last, waits, refusal, objects } = change;
        let hooks = || self.known_hooks().boxed();
        let (context, watches) =
            (&terms.context, Watch::begin(&self.scope, terms, &self.release, waits, &hooks, objects).await?);
        let runs_hooks = !flags.iter().any(|it| it == "--no-hooks" || it == "--no-hooks=true");
        flags.extend(waits.then(|| "--wait".into()));
        // A test makes no revision, so it does not alter which one a rollback goes to.
        if verb != "test" {
            self.has_forgotten.store(false, Ordering::Relaxed);
        }
        let words = ["helm", verb, NO_TIMEOUT].map(OsString::from).into_iter().chain(flags);
        let program = Program::new(words.chain(["--".into(), self.release.clone().into()]).chain(last));
        // If this process dies before the hooks are in the journal, this file tells the sweep to ask Helm for them.
        let unfinished = helm_hooks::note(&self.test.folder()?, &self.release)?;
        let mut helm = self.start(context, program).await?;
        // Past the deadline Helm runs on for a moment, while the watch finds out what it was waiting for.
        let unbounded = context.overtime(std::time::Duration::MAX);
        let ended = tokio::select! {
            exited = helm.output(&unbounded) => exited.map_err(Trouble::Other),
            trouble = Box::pin(Watch::first_trouble_of(&watches)) => {
                helm.stop().await;
                Err(trouble)
            }
        };
        let hooks = self.known_hooks().await;
        if let Some(hooks) = &hooks {
            let api = self.scope.api.under(&Context::new().with_timeout(10 * GATHERING));
            // Their names may differ from those of the preview.
            let names = helm_hooks::names_outside(&api, &self.session.namespace, hooks).await;
            match self.session.write_journal(|journal| journal.add_hooks(names.into_iter())) {
                Ok(()) => drop(std::fs::remove_file(unfinished)),
                Err(error) if ended.is_ok() => return Err(error),
                // The trouble that has ended the wait says more.
                Err(_) => {}
            }
        }
        let error = match ended {
            Ok(output) if output.exit_code() == 0 => {
                let checks = watches.iter().map(|it| it.check_hooks(hooks.as_deref()));
                let checked = together::try_all(ALL, checks).await.and_then(|_| {
                    let due = hooks.as_deref().filter(|_| runs_hooks).unwrap_or_default();
                    watches.iter().try_for_each(|it| it.check_that_hooks_ran(verb, due))
                });
                match checked {
                    Ok(()) => return Ok(hooks.unwrap_or_default()),
                    Err(error) => error,
                }
            }
            Ok(output) => {
                let has_given_up =
                    ["not ready", "progress deadline"].iter().any(|sign| output.stderr().contains(sign));
                let culprits = watches.iter().map(|it| it.culprit(hooks.as_deref(), has_given_up));
                match together::all(ALL, culprits).await.into_iter().flatten().next() {
                    Some(error) => error,
                    None => {
                        return Err(helm
                            .failure(context, if has_given_up { ErrorKind::Failed } else { refusal })
                            .await);
                    }
                }
            }
            Err(trouble) => {
                self.forget_pending().await;
                match trouble {
                    Trouble::OfWorkload(error) => {
                        delay::name_later_hooks(error, &hooks.unwrap_or_default(), &format!("post-{verb}"))
                    }
                    Trouble::Other(error) => error,
                }
            }
        };
        Err(self.blame(verb, error))
    }

    /// Those of the latest revision, even past the deadline. Helm stores a revision before it runs any.
    async fn known_hooks(&self) -> Option<Vec<Document>> {
        self.get(&Context::new().with_timeout(2 * GATHERING), "hooks").await.ok()
    }

    fn blame(&self, verb: &str, error: Error) -> Error {
        let headline = format!(
            "helm {verb} of {}: {}",
            crate::base::text::name("release", &self.release),
            error.headline()
        );
        error.reworded(headline)
    }
}
