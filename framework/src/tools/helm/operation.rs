//! Helm's commands, each with what kindtest does before and after it.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;
use futures::future::try_join_all;
use serde_json::Value;

use super::preview::Preview;
use super::rendering::PostRenderer;
use super::values::Options;
use super::watch::{Trouble, Watch};
use super::{Hook, delay, printed, unfinished};
use crate::api::{Collection, Removal, if_allowed};
use crate::managers::reach_together;
use crate::manifest::Document;
use crate::ownership::{Write, policy};
use crate::timeline::{Fields, Object};
use crate::tools::{Program, Toolbox};
use crate::verdict::autoscaler;
use crate::verdict::goal::Reads;
use crate::wait::Terms;
use crate::waiting::subject::Source;
use crate::waiting::{GATHERING, Subject};
use crate::writing::{Mode, delete};
use crate::{Context, Error, ErrorKind, Result, kinds};

/// One release in the test's namespace.
#[derive(Clone)]
pub(super) struct Helm {
    pub toolbox: Arc<Toolbox>,
    pub release: String,
    /// The last change was stopped and its revision removed, so the one before it is the latest again.
    has_forgotten: Arc<AtomicBool>,
}

/// One of Helm's commands that change a release or test it.
struct Change<'a> {
    verb: &'a str,
    flags: Vec<OsString>,
    /// What follows the release's name.
    last: Option<OsString>,
    /// Whether Helm is to wait for the workloads, and not only for hooks.
    waits: bool,
    /// The kind of the error if Helm refuses.
    refusal: ErrorKind,
}

impl<'a> Change<'a> {
    fn new(verb: &'a str) -> Self {
        Self { verb, flags: Vec::new(), last: None, waits: false, refusal: ErrorKind::Failed }
    }
}

impl Helm {
    pub fn new(toolbox: Arc<Toolbox>, release: String) -> Self {
        Self { toolbox, release, has_forgotten: Arc::default() }
    }

    /// Installs or upgrades.
    pub async fn deploy(&self, terms: &Terms, verb: &str, options: &Options) -> Result {
        let (scope, context) = (&self.toolbox.scope, &terms.context);
        let Preview { mut definitions, objects } = self.preview(context, verb, options).await?;
        let owner = scope
            .owner
            .as_deref()
            .ok_or_else(|| Error::new(ErrorKind::Usage, "Helm needs a test's namespace"))?;
        // Helm takes only one post-renderer.
        let can_adapt = !options.has("--post-renderer");
        let write = |it: &Document| {
            let is_hook = Hook::of_document(it).is_some();
            // Helm 3 does not show its hooks to a post-renderer.
            Write::Helm {
                replaces: is_hook || options.has("--take-ownership"),
                is_adapted: can_adapt && !is_hook,
            }
        };
        let writes: Vec<_> = definitions.iter_mut().map(|it| scope.place(it, &Mode::Definitions)).collect();
        let all = definitions.iter().zip(writes).chain(objects.iter().map(|it| (it, write(it))));
        let all: Vec<_> = all.map(|(document, write)| (&document.body, write)).collect();
        Box::pin(owner.prepare(&scope.api.under(context), &all)).await?;
        // Helm never updates or removes these, so in a warm cluster a test would meet an earlier run's.
        scope.send(terms, definitions, &Mode::Definitions).await?;

        let mut change = Change {
            flags: [options.arguments.clone(), vec!["--skip-crds".into()]].concat(),
            last: Some(options.chart.clone()),
            waits: options.waits,
            refusal: ErrorKind::Manifest,
            verb,
        };
        let hooks = if can_adapt
            && objects.iter().any(|it| owner.may_adapt(&it.kind()) && owner.adapt(&mut it.body.clone()))
        {
            let version =
                self.print(context, vec!["version".into(), "--short".into()], ErrorKind::Failed).await?;
            let renderer = PostRenderer::new(&self.toolbox.folder()?, version.starts_with("v3."))?;
            change.flags.extend(renderer.flags.clone());
            tokio::select! {
            ended = self.watched(terms, change) => ended?,
            Err(error) = renderer.serve(owner) => return Err(error),
            }
        } else {
            self.watched(terms, change).await?
        };
        if objects.iter().any(|it| policy::is_policy(&it.kind())) {
            Box::pin(scope.await_policies(&scope.api.under(context))).await?;
        }
        self.await_workloads(terms, hooks).await
    }

    pub async fn rollback(&self, terms: &Terms, revision: Option<u32>, waits: bool) -> Result {
        let revision = match revision {
            Some(revision) => revision,
            None => self.last_good_revision(&terms.context).await?,
        };
        let last = Some(revision.to_string().into());
        let hooks = self.watched(terms, Change { last, waits, ..Change::new("rollback") }).await?;
        self.await_workloads(terms, hooks).await
    }

    pub async fn test(&self, terms: &Terms) -> Result {
        let mut tests = self.get(&terms.context, "hooks").await?;
        tests.retain(|it| Hook::of_document(it).is_some_and(|hook| hook.runs_on("test")));
        if !tests.is_empty() {
            self.watched(terms, Change::new("test")).await?;
            reach_together(&self.lasting_hooks(terms, &tests).await?, terms).await?;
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
        self.watched(terms, Change::new("uninstall")).await?;
        let existed = workloads.iter().filter(|workload| workload.bound().is_some());
        try_join_all(existed.map(|workload| delete::gone(workload, terms)).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    /// Helm's own wait takes a crash loop for ready, and a Job for done once it exists.
    async fn await_workloads(&self, terms: &Terms, hooks: Vec<Document>) -> Result {
        let mut documents = self.get(&terms.context, "manifest").await?;
        documents.retain(|it| {
            kinds::rules(&it.kind()).goal(&it.body).is_some() || autoscaler::is_autoscaler(&it.kind())
        });
        let mut workloads = self.subjects(terms, &documents).await?;
        for autoscaler in
            workloads.extract_if(.., |it| autoscaler::is_autoscaler(&it.kind)).collect::<Vec<_>>()
        {
            if_allowed(autoscaler.catch_up(&terms.context, Reads::Nothing).await)?;
        }
        workloads.extend(self.lasting_hooks(terms, &hooks).await?);
        reach_together(&workloads, terms).await
    }

    /// The hooks that run pods though Helm does not wait for them, such as Deployments, unless Helm has deleted them.
    async fn lasting_hooks(&self, terms: &Terms, hooks: &[Document]) -> Result<Vec<Arc<Subject>>> {
        let lasting: Vec<_> = hooks
            .iter()
            .filter(|it| kinds::keeps_pods_running(&it.kind()) && !it.body.name().is_empty())
            .cloned()
            .collect();
        let mut subjects = self.subjects(terms, &lasting).await?;
        let is_there = |(source, id): (&Source, _)| source.recorder.timeline().get(id).terminating.is_none();
        subjects.retain(|it| it.known_source().zip(it.bound()).is_some_and(is_there));
        Ok(subjects)
    }

    pub async fn objects(&self, terms: &Terms) -> Result<Vec<Arc<Subject>>> {
        self.subjects(terms, &self.get(&terms.context, "manifest").await?).await
    }

    pub async fn hooks(&self, terms: &Terms) -> Result<Vec<Arc<Subject>>> {
        let mut documents = self.get(&terms.context, "hooks").await?;
        let lasting = self.lasting_hooks(terms, &documents).await?;
        documents.retain(|it| kinds::is_workload(&it.kind()) && !kinds::keeps_pods_running(&it.kind()));
        let mut hooks = self.subjects(terms, &documents).await?;
        hooks.retain(|hook| hook.bound().is_some());
        Ok([hooks, lasting].concat())
    }

    /// Each workload among them is bound to the object that has its name now.
    async fn subjects(&self, terms: &Terms, documents: &[Document]) -> Result<Vec<Arc<Subject>>> {
        let mut subjects = Vec::new();
        for document in documents {
            let scope =
                self.toolbox.scope.within(document.namespace().unwrap_or(&self.toolbox.scope.namespace));
            let subject = Subject::named(scope, document.kind(), document.body.name());
            if kinds::is_workload(&subject.kind) {
                subject.catch_up(&terms.context, Reads::Nothing).await?;
                subject.record(&subject.source(&terms.context).await?.recorder.timeline());
            }
            subjects.push(subject);
        }
        Ok(subjects)
    }

    /// Runs a command that changes the release, and stops it as soon as a workload cannot reach its goal.
    /// Returns the release's hooks.
    async fn watched(&self, terms: &Terms, change: Change<'_>) -> Result<Vec<Document>> {
        let Change { verb, mut flags, last, waits, refusal } = change;
        let hooks = || self.known_hooks().boxed();
        let (context, watch) =
            (&terms.context, Watch::begin(&self.toolbox.scope, terms, &self.release, waits, &hooks).await?);
        flags.extend(waits.then(|| "--wait".into()));
        self.has_forgotten.fetch_and(verb == "test", Ordering::Relaxed);
        // The context has the deadline.
        let words = ["helm", verb, "--timeout=24h"].map(OsString::from).into_iter().chain(flags);
        let program = Program::new(words.chain(["--".into(), self.release.clone().into()]).chain(last));
        let unfinished = unfinished::note(&self.toolbox.folder()?, &self.release)?;
        let mut helm = self.toolbox.start(context, program).await?;
        // Past the deadline Helm runs on for a moment, while the watch finds out what it was waiting for.
        let unbounded = context.overtime(std::time::Duration::MAX);
        let ended = tokio::select! {
            exited = helm.output(&unbounded) => exited.map_err(Trouble::Other),
            trouble = Box::pin(watch.trouble()) => {
                helm.stop().await;
                Err(trouble)
            }
        };
        let hooks = self.known_hooks().await;
        if let Some((hooks, owner)) = hooks.as_ref().zip(self.toolbox.scope.owner.as_ref()) {
            owner
                .add_hooks(&self.toolbox.scope.api.under(&Context::new().with_timeout(10 * GATHERING)), hooks)
                .await?;
            drop(std::fs::remove_file(unfinished));
        }
        let error = match ended {
            Ok(output) if output.exit_code() == 0 => match watch.check_hooks(hooks.as_deref()).await {
                Ok(()) => return Ok(hooks.unwrap_or_default()),
                Err(error) => error,
            },
            Ok(output) => {
                let has_given_up =
                    ["not ready", "progress deadline"].iter().any(|sign| output.stderr().contains(sign));
                match watch.culprit(hooks.as_deref(), has_given_up).await {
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
        let headline =
            format!("helm {verb} of {}: {}", crate::text::name("release", &self.release), error.headline());
        error.reworded(headline)
    }

    /// A revision that stays pending would block every later upgrade. Helm leaves one when a rollback is stopped.
    async fn forget_pending(&self) {
        let api = self.toolbox.scope.api.under(&Context::new().with_timeout(GATHERING));
        for secret in self.revisions(&api.context).await.unwrap_or_default() {
            if secret["metadata"]["labels"]["status"].text().starts_with("pending") {
                let secrets = Collection::of("Secret", &self.toolbox.scope.namespace);
                drop(api.delete(&secrets, secret.name(), Some(secret.uid()), Removal::Background).await);
                self.has_forgotten.store(true, Ordering::Relaxed);
            }
        }
    }

    /// The Secrets in which Helm keeps the release.
    pub async fn revisions(&self, context: &Context) -> Result<Vec<Value>> {
        let secrets = Collection::of("Secret", &self.toolbox.scope.namespace)
            .all()
            .labelled([("owner".to_owned(), "helm".to_owned())].into());
        let mut revisions = self.toolbox.scope.api.under(context).list_metadata(&secrets).await?;
        revisions.retain(|secret| secret["metadata"]["labels"]["name"] == self.release);
        Ok(revisions)
    }

    /// Helm's own default is the revision before the latest, though that one may have failed too.
    async fn last_good_revision(&self, context: &Context) -> Result<u32> {
        let revisions = self.revisions(context).await?;
        let labels = || revisions.iter().map(|secret| &secret["metadata"]["labels"]);
        let number = |labels: &Value| labels["version"].text().parse::<u32>().ok();
        let latest = labels().filter_map(number).max();
        let good =
            labels().filter(|it| matches!(it["status"].text(), "deployed" | "superseded")).filter_map(number);
        let has_forgotten = self.has_forgotten.load(Ordering::Relaxed);
        good.filter(|it| has_forgotten || Some(*it) < latest).max().ok_or_else(|| {
            Error::new(
                ErrorKind::Usage,
                format!("release {} has no earlier revision that was deployed", self.release),
            )
        })
    }

    async fn get(&self, context: &Context, what: &str) -> Result<Vec<Document>> {
        let words = ["get", what, "--", &self.release].map(OsString::from).into();
        printed::documents(&self.print(context, words, ErrorKind::Failed).await?)
    }

    /// Runs a command that changes nothing.
    pub async fn print(&self, context: &Context, words: Vec<OsString>, kind: ErrorKind) -> Result<String> {
        let mut helm = self
            .toolbox
            .start(context, Program::new([OsString::from("helm")].into_iter().chain(words)))
            .await?;
        let output = helm.output(context).await?;
        if output.exit_code() != 0 {
            return Err(helm.failure(context, kind).await);
        }
        helm.unreported();
        Ok(output.stdout().to_owned())
    }
}
