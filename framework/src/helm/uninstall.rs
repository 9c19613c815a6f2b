//! Uninstalls.

use std::sync::Arc;

use super::Hook;
use super::operation::{Change, Helm};
use super::revision::{Revision, is_kept};
use crate::base::error::Remedy;
use crate::base::together::{self, ALL};
use crate::cleanup::{delete, killing};
use crate::manifest::Document;
use crate::verdict::goal::Reads;
use crate::wait::Terms;
use crate::waiting::Subject;
use crate::{Error, Result, kinds};

impl Helm {
    /// Pods get their grace periods.
    pub async fn uninstall(&self, terms: &Terms) -> Result {
        let revision = self.latest(&terms.context).await?;
        let workloads = self.workloads_to_go(terms, &revision).await?;
        self.watched(terms, Change::new("uninstall", &revision.hooks)).await?;
        await_gone(&workloads, terms).await
    }

    /// For a release whose teardown follows. That takes care of the pods in the test's namespace.
    pub async fn uninstall_in_a_hurry(&self, terms: &Terms) -> Result {
        let revision = self.latest(&terms.context).await?;
        let workloads = self.workloads_to_go(terms, &revision).await?;
        let mut elsewhere = workloads.clone();
        elsewhere.retain(|workload| workload.scope.namespace != self.scope.namespace);
        for workload in &elsewhere {
            workload.catch_up(&terms.context, Reads::PodsIfAllowed).await?;
        }
        // In a named cluster no pod can be killed, but teardown can give an orphan a short grace period.
        let leaves_orphans =
            !self.test.cluster().is_own() && elsewhere.is_empty() && can_leave_orphans(&revision);
        let flags = leaves_orphans.then(|| "--cascade=orphan".into()).into_iter().collect();
        let uninstall = async {
            let ended =
                self.watched(terms, Change { flags, ..Change::new("uninstall", &revision.hooks) }).await;
            ended.map_err(|error| mind_the_order(error, &revision))?;
            await_gone(&elsewhere, terms).await
        };
        killing::hurrying(
            self.test.cluster(),
            &self.scope.api.under(&terms.context),
            &workloads,
            Box::pin(uninstall),
        )
        .await
    }

    async fn workloads_to_go(&self, terms: &Terms, revision: &Revision) -> Result<Vec<Arc<Subject>>> {
        let goes = |it: &&Document| kinds::is_workload(&it.kind()) && !is_kept(&it.body);
        let mut workloads =
            self.subjects(terms, &revision.manifest.iter().filter(goes).cloned().collect::<Vec<_>>()).await?;
        workloads.retain(|workload| workload.bound().is_some());
        Ok(workloads)
    }
}

fn mind_the_order(error: Error, revision: &Revision) -> Error {
    let is_about = |hook: &Document| error.headline().contains(&format!("{} is stuck", hook.label()));
    if error.advises(Remedy::SupplyMissing) && Hook::due(&revision.hooks, "post-delete").iter().any(is_about)
    {
        error.advise(
            "make what it needs a post-delete hook too, since the release's own objects have gone by then",
        )
    } else {
        error
    }
}

/// A hook may wait for the pods to go, and a custom resource may own something outside the namespace.
fn can_leave_orphans(revision: &Revision) -> bool {
    Hook::due(&revision.hooks, "post-delete").is_empty()
        && !revision.manifest.iter().any(|it| it.kind().is_extension())
}

async fn await_gone(workloads: &[Arc<Subject>], terms: &Terms) -> Result {
    together::try_all(ALL, workloads.iter().map(|workload| delete::gone(workload, terms))).await.map(drop)
}
