//! Helm's commands, each with what kindtest does before and after it.

use std::ffi::OsString;
use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::Value;

use super::outside;
use super::values::Options;
use super::watch::{HOOK, Watch};
use crate::api::{Collection, Removal};
use crate::managers::{GATHERING, Mode, Subject, delete, reach_together};
use crate::manifest::Document;
use crate::timeline::{Fields, Object};
use crate::tools::{Program, Toolbox};
use crate::verdict::goal::Reads;
use crate::wait::Terms;
use crate::{Context, Error, ErrorKind, Manifest, Result, kinds};

/// One release in the test's namespace.
#[derive(Clone)]
pub(super) struct Helm {
    pub toolbox: Arc<Toolbox>,
    pub release: String,
}

impl Helm {
    /// Installs or upgrades.
    pub async fn deploy(&self, terms: &Terms, verb: &str, options: &Options) -> Result {
        // Helm never updates or removes these, so in a warm cluster a test would meet an earlier run's.
        if !options.arguments.iter().any(|argument| argument == "--skip-crds") {
            let words = [
                vec!["show".into(), "crds".into()],
                options.source(),
                vec!["--".into(), options.chart.clone()],
            ];
            let definitions = self.documents(&terms.context, words.concat(), ErrorKind::Manifest).await?;
            self.toolbox.scope.send(terms, definitions, &Mode::Apply).await?;
        }
        let flags = options
            .arguments
            .iter()
            .cloned()
            .chain(["--skip-crds".into()])
            .chain(options.waits.then(|| "--wait".into()));
        self.watched(terms, verb, flags.collect(), Some(options.chart.clone()), ErrorKind::Manifest).await?;
        self.await_workloads(terms).await
    }

    pub async fn rollback(&self, terms: &Terms, revision: Option<u32>, waits: bool) -> Result {
        let revision = match revision {
            Some(revision) => revision,
            None => self.last_good_revision(&terms.context).await?,
        };
        let flags = waits.then(|| "--wait".into()).into_iter().collect();
        self.watched(terms, "rollback", flags, Some(revision.to_string().into()), ErrorKind::Failed).await?;
        self.await_workloads(terms).await
    }

    pub async fn test(&self, terms: &Terms) -> Result {
        let is_test = |hook: &Document| {
            hook.body.annotation(HOOK).is_some_and(|events| {
                events.split(',').any(|it| matches!(it.trim(), "test" | "test-success"))
            })
        };
        if !self.get(&terms.context, "hooks").await?.iter().any(is_test) {
            let error = Error::new(ErrorKind::NeverSeen, format!("release {} has no tests", self.release));
            return Err(error.advise("give the chart a pod with the annotation `helm.sh/hook: test`"));
        }
        self.watched(terms, "test", Vec::new(), None, ErrorKind::Failed).await
    }

    pub async fn uninstall(&self, terms: &Terms) -> Result {
        let mut documents = self.get(&terms.context, "manifest").await?;
        documents.retain(|it| {
            kinds::is_workload(&it.kind()) && it.body.annotation("helm.sh/resource-policy") != Some("keep")
        });
        let workloads = self.subjects(terms, &documents).await?;
        self.watched(terms, "uninstall", Vec::new(), None, ErrorKind::Failed).await?;
        let existed = workloads.iter().filter(|workload| workload.bound().is_some());
        try_join_all(existed.map(|workload| delete::gone(workload, terms)).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    /// Helm's own wait takes a crash loop for ready, and a Job for done once it exists.
    async fn await_workloads(&self, terms: &Terms) -> Result {
        let mut documents = self.get(&terms.context, "manifest").await?;
        documents.retain(|it| kinds::rules(&it.kind()).goal(&it.body).is_some());
        reach_together(&self.subjects(terms, &documents).await?, terms).await
    }

    pub async fn objects(&self, terms: &Terms) -> Result<Vec<Arc<Subject>>> {
        self.subjects(terms, &self.get(&terms.context, "manifest").await?).await
    }

    pub async fn hooks(&self, terms: &Terms) -> Result<Vec<Arc<Subject>>> {
        let mut documents = self.get(&terms.context, "hooks").await?;
        documents.retain(|it| kinds::is_workload(&it.kind()));
        let mut hooks = self.subjects(terms, &documents).await?;
        hooks.retain(|hook| hook.bound().is_some());
        Ok(hooks)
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
    async fn watched(
        &self,
        terms: &Terms,
        verb: &str,
        flags: Vec<OsString>,
        last: Option<OsString>,
        kind: ErrorKind,
    ) -> Result {
        let (context, watch) =
            (&terms.context, Watch::begin(&self.toolbox.scope, terms, &self.release, verb).await?);
        // The context has the deadline.
        let words = ["helm", verb, "--timeout=24h"].map(OsString::from).into_iter().chain(flags);
        let program = Program::new(words.chain(["--".into(), self.release.clone().into()]).chain(last));
        let mut helm = self.toolbox.start(context, program).await?;
        // Past the deadline Helm runs on for a moment, while the watch finds out what it was waiting for.
        let unbounded = context.overtime(std::time::Duration::MAX);
        let ended = tokio::select! {
            exited = helm.output(&unbounded) => exited.map_err(|error| (error, false)),
            error = Box::pin(watch.trouble()) => Err((error, true)),
        };
        let outcome = match ended {
            Ok(output) if output.exit_code() == 0 => Ok(()),
            Ok(_) => Err(match watch.culprit().await {
                Some(error) => self.blame(verb, error),
                None => helm.failure(context, kind).await,
            }),
            Err((error, is_running)) => {
                if is_running {
                    helm.stop().await;
                }
                self.forget_pending().await;
                Err(self.blame(verb, error))
            }
        };
        let afterwards = Context::new().with_timeout(2 * GATHERING);
        if let Ok(hooks) = self.get(&afterwards, "hooks").await {
            outside::adopt(&self.toolbox.scope, &afterwards, &hooks).await;
        }
        outcome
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
            }
        }
    }

    /// The Secrets in which Helm keeps the release.
    async fn revisions(&self, context: &Context) -> Result<Vec<Value>> {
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
        good.filter(|it| Some(*it) < latest).max().ok_or_else(|| {
            Error::new(
                ErrorKind::Usage,
                format!("release {} has no earlier revision that was deployed", self.release),
            )
        })
    }

    async fn get(&self, context: &Context, what: &str) -> Result<Vec<Document>> {
        self.documents(
            context,
            ["get", what, "--", &self.release].map(OsString::from).into(),
            ErrorKind::Failed,
        )
        .await
    }

    /// The objects that a command prints.
    async fn documents(
        &self,
        context: &Context,
        words: Vec<OsString>,
        kind: ErrorKind,
    ) -> Result<Vec<Document>> {
        let mut helm = self
            .toolbox
            .start(context, Program::new([OsString::from("helm")].into_iter().chain(words)))
            .await?;
        let output = helm.output(context).await?;
        if output.exit_code() != 0 {
            return Err(helm.failure(context, kind).await);
        }
        helm.unreported();
        // Helm may begin with lines about the chart that it has pulled.
        let is_notice = |line: &&str| line.starts_with("Pulled: ") || line.starts_with("Digest: ");
        let text = output.stdout().lines().skip_while(is_notice).collect::<Vec<_>>().join("\n");
        Manifest::text(text).nameless().allow_other_namespaces().documents_if_any()
    }
}
