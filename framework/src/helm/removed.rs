//! What an upgrade has removed, though the release still needs it.

use super::operation::Helm;
use crate::manifest::Document;
use crate::simulation::{Need, needs};
use crate::timeline::Object;
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter};
use crate::{Error, ErrorKind, Result};

impl Helm {
    /// A pod that has started keeps what it has read, and Helm removes objects only after it has updated the others.
    /// So the workloads can all be ready, though no further pod of theirs could start.
    pub async fn require_what_pods_need(&self, terms: &Terms, before: &[Document]) -> Result {
        let after = &self.latest(&terms.context).await?.manifest;
        for workload in
            after.iter().filter(|it| it.kind().name != "Job" && crate::kinds::is_workload(&it.kind()))
        {
            let places = ["/spec/jobTemplate/spec/template", "/spec/template"];
            let template = places.into_iter().find_map(|place| workload.body.pointer(place));
            for need in template.map(needs).unwrap_or_default() {
                let is_it = |it: &&Document| {
                    it.kind().name == need.kind
                        && it.body.name() == need.name
                        && self.home_of(it) == self.home_of(workload)
                        && need.is_met_by(&it.body)
                };
                let Some(removed) = before.iter().find(is_it).filter(|_| !after.iter().any(|it| is_it(&it)))
                else {
                    continue;
                };
                if !self.is_supplied(terms, &need, removed).await? {
                    let why = format!(
                        "helm upgrade of release {} has removed {}{}, which {} needs for each new pod",
                        self.release,
                        need.key.map(|key| format!("the key {key:?} of ")).unwrap_or_default(),
                        removed.label(),
                        workload.label()
                    );
                    return Err(Error::new(ErrorKind::Stuck, why)
                        .advise("keep it in the chart, or take it out of the pods' template"));
                }
            }
        }
        Ok(())
    }

    fn home_of<'a>(&'a self, document: &'a Document) -> &'a str {
        document.namespace().unwrap_or(&self.scope.namespace)
    }

    /// Whether it is still there, or an operator makes it again within the wait's patience.
    async fn is_supplied(&self, terms: &Terms, need: &Need, removed: &Document) -> Result<bool> {
        let (scope, name) = (self.scope.within(self.home_of(removed)), removed.body.name());

        let subject = Subject::named(scope, removed.kind(), name);
        subject.source(&terms.context).await?;
        let context = terms.patience.map_or(terms.context.clone(), |it| terms.context.with_timeout(it));
        let terms = Terms { context, default_limit: None, ..terms.clone() };
        let waiter = Waiter::new(&subject, &terms, Goal::present("to exist").unreported());
        match waiter
            .on_object(|_, it, _| Verdict::when(!it.is_terminating() && need.is_met_by(&it.latest)))
            .await
        {
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
            found => Ok(found.is_ok()),
        }
    }
}
