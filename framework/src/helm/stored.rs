//! A release as Helm has stored it.

use std::ffi::OsString;
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::operation::Helm;
use super::printed;
use crate::api::{Collection, Removal};
use crate::manifest::Document;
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

    /// The `manifest` or the `hooks` of the latest revision. Those never change, so Helm is asked once for each revision.
    pub async fn get(&self, context: &Context, what: &'static str) -> Result<Vec<Document>> {
        let mut printed = self.printed.lock().await;
        let revisions = self.revisions(context).await.unwrap_or_default();
        let latest =
            revisions.iter().max_by_key(|it| it["metadata"]["labels"]["version"].text().parse::<u32>().ok());
        let key = (what, latest.map(|it| it.uid().to_owned()));
        if let Some(known) = printed.get(&key).filter(|_| latest.is_some()) {
            return Ok(known.clone());
        }
        let revision = latest.map(|it| format!("--revision={}", it["metadata"]["labels"]["version"].text()));
        let words = ["get", what]
            .into_iter()
            .chain(revision.as_deref())
            .chain(["--", &self.release])
            .map(OsString::from)
            .collect();
        let documents = printed::skimmed(&self.print(context, words, ErrorKind::Failed).await?)?;
        printed.insert(key, documents.clone());
        Ok(documents)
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
