//! A release as Helm has stored it.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::operation::Helm;
use super::revision::Revision;
use crate::api::{Collection, Removal};
use crate::timeline::{Fields, Object};
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind, Program, Result};

impl Helm {
    /// A revision that stays pending would block every later upgrade. Helm leaves one when a rollback is stopped.
    pub async fn forget_pending(&self) {
        let api = self.scope.api.under(&Context::new().with_timeout(GATHERING));
        for secret in self.revisions(&api.context).await.unwrap_or_default() {
            if secret["metadata"]["labels"]["status"].text().starts_with("pending") {
                let secrets = Collection::of("Secret", &self.scope.namespace);
                drop(api.delete(&secrets, secret.name(), Some(secret.uid()), Removal::Background).await);
                self.has_forgotten.store(true, Ordering::Relaxed);
            }
        }
    }

    /// The Secrets in which Helm keeps the release.
    pub async fn revisions(&self, context: &Context) -> Result<Vec<Value>> {
        let secrets = Collection::of("Secret", &self.scope.namespace)
            .all()
            .labelled([("owner".to_owned(), "helm".to_owned())].into());
        let mut revisions = self.scope.api.under(context).list_metadata(&secrets).await?;
        revisions.retain(|secret| secret["metadata"]["labels"]["name"] == self.release);
        Ok(revisions)
    }

    /// Helm's own default is the revision before the latest, though that one may have failed too.
    pub async fn last_good_revision(&self, context: &Context) -> Result<u32> {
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

    pub async fn latest(&self, context: &Context) -> Result<Arc<Revision>> {
        self.newest(context, |_| true).await
    }

    /// The one whose values an upgrade keeps.
    pub async fn deployed(&self, context: &Context) -> Result<Arc<Revision>> {
        self.newest(context, |labels| labels["status"] == "deployed").await
    }

    /// A revision's objects never change, so each is read once.
    async fn newest(&self, context: &Context, is_wanted: fn(&Value) -> bool) -> Result<Arc<Revision>> {
        let absent = || Error::new(ErrorKind::Failed, format!("release {} is not found", self.release));
        let mut known = self.known_revisions.lock().await;
        let revisions = self.revisions(context).await?;
        let wanted = revisions.iter().filter(|secret| is_wanted(&secret["metadata"]["labels"]));
        let number = |secret: &&Value| secret["metadata"]["labels"]["version"].text().parse::<u32>().ok();
        let newest = wanted.max_by_key(number).ok_or_else(absent)?;
        if !known.contains_key(newest.uid()) {
            let secrets = Collection::of("Secret", &self.scope.namespace);
            let secret =
                self.scope.api.under(context).get(&secrets, newest.name()).await?.ok_or_else(absent)?;
            known.insert(newest.uid().to_owned(), Arc::new(Revision::of(&secret)?));
        }
        Ok(known[newest.uid()].clone())
    }

    /// It asks once in a process.
    pub async fn is_helm_3(&self, context: &Context) -> Result<bool> {
        static VERSION: OnceCell<String> = OnceCell::const_new();
        let ask = || self.print(context, vec!["version".into(), "--short".into()], ErrorKind::Failed);
        Ok(VERSION.get_or_try_init(ask).await?.starts_with("v3."))
    }

    /// Runs a command that changes nothing.
    pub async fn print(&self, context: &Context, words: Vec<OsString>, kind: ErrorKind) -> Result<String> {
        let mut helm =
            self.start(context, Program::new([OsString::from("helm")].into_iter().chain(words))).await?;
        let output = helm.output(context).await?;
        if output.exit_code() != 0 {
            return Err(helm.failure(context, kind).await);
        }
        helm.unreported();
        Ok(output.stdout().to_owned())
    }
}
