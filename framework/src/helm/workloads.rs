//! A release's objects as subjects of waits.

use std::sync::Arc;

use super::hook::Hook;
use super::operation::Helm;
use crate::api::if_allowed;
use crate::managers::goal;
use crate::manifest::Document;
use crate::timeline::Object;
use crate::verdict::autoscaler;
use crate::verdict::goal::Reads;
use crate::wait::Terms;
use crate::waiting::Subject;
use crate::waiting::subject::Source;
use crate::{Result, kinds};

impl Helm {
    /// Helm's own wait takes a crash loop for ready, and a Job for done once it exists.
    pub async fn await_workloads(&self, terms: &Terms, hooks: Vec<Document>) -> Result {
        let mut documents = self.latest(&terms.context).await?.manifest.clone();
        documents.retain(|it| {
            kinds::rules(&it.kind()).goal(&it.body).is_some() || autoscaler::is_autoscaler(&it.kind())
        });
        documents.extend(hooks.iter().filter(|it| autoscaler::is_autoscaler(&it.kind())).cloned());
        let mut workloads = self.subjects(terms, &documents).await?;
        for autoscaler in
            workloads.extract_if(.., |it| autoscaler::is_autoscaler(&it.kind)).collect::<Vec<_>>()
        {
            if_allowed(autoscaler.catch_up(&terms.context, Reads::Nothing).await)?;
        }
        workloads.extend(self.lasting_hooks(terms, &hooks).await?);
        goal::await_all(&workloads, terms).await
    }

    /// The hooks that run pods though Helm does not wait for them, such as Deployments, unless Helm has deleted them.
    pub async fn lasting_hooks(&self, terms: &Terms, hooks: &[Document]) -> Result<Vec<Arc<Subject>>> {
        let lasting: Vec<_> = hooks
            .iter()
            .filter(|it| Hook::lasts(&it.kind()) && !it.body.name().is_empty())
            .cloned()
            .collect();
        let mut subjects = self.subjects(terms, &lasting).await?;
        let is_there = |(source, id): (&Source, _)| source.recorder.timeline().get(id).terminating.is_none();
        subjects.retain(|it| it.known_source().zip(it.bound()).is_some_and(is_there));
        Ok(subjects)
    }

    pub async fn objects(&self, terms: &Terms) -> Result<Vec<Arc<Subject>>> {
        self.subjects(terms, &self.latest(&terms.context).await?.manifest).await
    }

    /// Those of the hooks that run pods and have run.
    pub async fn hooks(&self, terms: &Terms, mut documents: Vec<Document>) -> Result<Vec<Arc<Subject>>> {
        let lasting = self.lasting_hooks(terms, &documents).await?;
        documents.retain(|it| kinds::is_workload(&it.kind()) && !Hook::lasts(&it.kind()));
        let mut hooks = self.subjects(terms, &documents).await?;
        hooks.retain(|hook| hook.bound().is_some());
        Ok([hooks, lasting].concat())
    }

    /// Each workload among them is bound to the object that has its name now.
    pub async fn subjects(&self, terms: &Terms, documents: &[Document]) -> Result<Vec<Arc<Subject>>> {
        let mut subjects = Vec::new();
        for document in documents {
            let scope = self.scope.within(document.namespace().unwrap_or(&self.scope.namespace));
            let subject = Subject::named(scope, document.kind(), document.body.name());
            if kinds::is_workload(&subject.kind) {
                subject.bind_to_current(&terms.context).await?;
            }
            subjects.push(subject);
        }
        Ok(subjects)
    }
}
