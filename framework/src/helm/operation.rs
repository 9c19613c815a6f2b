//! Helm's commands, each with what kindtest does before and after it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;

use super::delay::{self, Awaits, Delays};
use super::revision::Revision;
use super::watch::{Trouble, Watch};
use super::{Hook, balancers, refusals};
use crate::base::together::{self, ALL};
use crate::cleanup::helm_hooks;
use crate::isolation::{Role, TestSession};
use crate::managers::goal;
use crate::manifest::Document;
use crate::programs::Started;
use crate::proxy::{Caller, Door, Proxy, Traffic};
use crate::state::{Scope, TestState};
use crate::wait::Terms;
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind, Program, Result};

/// The context has the deadline, so Helm's own must never come first.
const NO_TIMEOUT: &str = "--timeout=24h";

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
    /// By the UIDs of their Secrets.
    pub known_revisions: Arc<tokio::sync::Mutex<HashMap<String, Arc<Revision>>>>,
    /// Set while it deploys a chart that may ask which kinds there are.
    pub proxy: Option<(Arc<Proxy>, Arc<Door>)>,
}

/// One of Helm's commands that change a release or test it.
pub(super) struct Change<'a> {
    pub verb: &'a str,
    pub flags: Vec<OsString>,
    /// What it may make or change, which tells the other namespaces to watch.
    pub objects: &'a [Document],
    /// The release's objects before an upgrade.
    pub before: &'a [Document],
    /// What follows the release's name.
    pub last: Option<OsString>,
    /// Whether Helm is to wait for the workloads, and not only for hooks.
    pub waits: bool,
    /// The kind of the error if Helm refuses.
    pub refusal: ErrorKind,
}

impl<'a> Change<'a> {
    pub fn new(verb: &'a str, objects: &'a [Document]) -> Self {
        Self {
            verb,
            objects,
            before: &[],
            flags: Vec::new(),
            last: None,
            waits: false,
            refusal: ErrorKind::Failed,
        }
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
            known_revisions: Arc::default(),
            proxy: None,
        }
    }

    /// With this, a chart finds the kinds that it would find on a new cluster.
    pub fn through_proxy(&self, finds_installs: bool) -> Result<Self> {
        let (test, traffic) = (&self.test, Arc::new(Traffic::new(self.test.session.clone())));
        let proxy = Proxy::new(test, &traffic, "", test.api.client.clone(), Caller::Helm { finds_installs });
        let door = proxy.open(Arc::default(), test.namespace())?;
        Ok(Self { proxy: Some((proxy, Arc::new(door))), ..self.clone() })
    }

    pub fn is_for_all_tests(&self) -> bool {
        self.session.role == Role::Install
    }

    pub async fn start(&self, context: &Context, mut program: Program) -> Result<Started<'_>> {
        if self.is_for_all_tests() {
            program = program.by_default("HELM_NAMESPACE", &self.scope.namespace);
        }
        if let Some((_, door)) = &self.proxy {
            program = program.by_default("KUBECONFIG", door.kubeconfig.path());
        }
        // Helm lives for a moment, and would spend a good part of that on collecting garbage.
        Started::new(&self.test, context, program.by_default("GOGC", "400")).await
    }

    pub async fn rollback(&self, terms: &Terms, revision: Option<u32>, waits: bool) -> Result {
        let revision = match revision {
            Some(revision) => revision,
            None => self.last_good_revision(&terms.context).await?,
        };
        let last = Some(revision.to_string().into());
        let objects: Vec<_> = self.latest(&terms.context).await?.objects_and_hooks().cloned().collect();
        let hooks = self.watched(terms, Change { last, waits, ..Change::new("rollback", &objects) }).await?;
        self.await_workloads(terms, hooks).await
    }

    pub async fn test(&self, terms: &Terms) -> Result {
        let tests = Hook::due(&self.latest(&terms.context).await?.hooks, "test");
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

    /// Runs a command that changes the release, and stops it as soon as a workload cannot reach its goal.
    /// Returns the release's hooks.
    pub async fn watched(&self, terms: &Terms, change: Change<'_>) -> Result<Vec<Document>> {
        let Change { verb, mut flags, last, waits, refusal, objects, before } = change;
        let hooks = || self.known_hooks(verb, objects).boxed();
        let delays = self.delays(&terms.context, objects, waits).await?;
        let balancers = self.balancers_to_simulate(&terms.context, objects, waits).await?;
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
            never = Box::pin(balancers::give_addresses(&self.scope, context, balancers)) => match never {},
            error = Box::pin(delays.first_lasting(terms)) => {
                helm.stop().await;
                Err(Trouble::Other(error))
            }
        };
        let hooks = self.known_hooks(verb, objects).await;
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
                    None if has_given_up => {
                        let error = helm.failure(context, ErrorKind::Failed).await;
                        return Err(delays.add_to(error, context).await);
                    }
                    None => {
                        let error = helm.failure(context, refusal).await;
                        let error = refusals::name_namespace(error, output.stderr(), self.test.terms.is_run);
                        match refusals::of_immutable_fields(&error, output.stderr(), before, objects) {
                            Some(shorter) => shorter,
                            None => return Err(error),
                        }
                    }
                }
            }
            Err(trouble) => {
                self.forget_pending().await;
                match trouble {
                    Trouble::OfWorkload(error) => {
                        delay::name_later_hooks(error, &hooks.unwrap_or_default(), &format!("post-{verb}"))
                    }
                    Trouble::Unexplained(error) => delays.add_to(error, context).await,
                    Trouble::Other(error) => error,
                }
            }
        };
        Err(self.blame(verb, error))
    }

    /// Those of the latest revision, even past the deadline. Helm stores a revision before it runs any, and an uninstall
    /// removes them all.
    async fn known_hooks(&self, verb: &str, objects: &[Document]) -> Option<Vec<Document>> {
        if verb == "uninstall" {
            return Some(objects.to_vec());
        }
        Some(self.latest(&Context::new().with_timeout(2 * GATHERING)).await.ok()?.hooks.clone())
    }

    async fn delays<'a>(
        &'a self,
        context: &Context,
        objects: &'a [Document],
        waits: bool,
    ) -> Result<Delays<'a>> {
        let has_resources = objects.iter().any(|object| object.kind().is_extension());
        let awaits = if !waits {
            Awaits::Hooks
        } else if has_resources && !self.is_helm_3(context).await? {
            Awaits::CustomResourcesToo
        } else {
            Awaits::BuiltInKinds
        };
        Ok(Delays { scope: &self.scope, objects, awaits })
    }

    async fn balancers_to_simulate<'a>(
        &self,
        context: &Context,
        objects: &'a [Document],
        waits: bool,
    ) -> Result<Vec<&'a Document>> {
        let is_simulated_run = self.test.terms.is_run && self.test.simulation.is_some();
        let mut awaited: Vec<_> =
            objects.iter().filter(|it| balancers::is_one(it) && Hook::of_document(it).is_none()).collect();
        if awaited.is_empty() || !waits || !is_simulated_run || !self.is_helm_3(context).await? {
            awaited.clear();
        }
        Ok(awaited)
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
