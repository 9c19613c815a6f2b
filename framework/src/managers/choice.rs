//! What both kinds of selection are made of.

use std::sync::Arc;

use crate::timeline::{Record, Timeline};
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::subject::{Filter, Target};
use crate::waiting::{Subject, Waiter};
use crate::{Error, ErrorKind, Result, Wait};

/// A selection's subject, and an owner to narrow it by, whose UID is not known until it exists.
#[derive(Clone)]
pub(super) struct Choice {
    pub subject: Arc<Subject>,
    pub owner: Option<Arc<Subject>>,
}

impl Choice {
    pub fn labelled<'a>(&self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut filter = self.subject.filter.clone();
        filter.labels.extend(labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
        Self { subject: self.narrowed(self.subject.target.clone(), filter), owner: self.owner.clone() }
    }

    pub fn owned_by(&self, owner: &Arc<Subject>) -> Self {
        Self { subject: self.subject.clone(), owner: Some(owner.clone()) }
    }

    /// A public call about it.
    #[track_caller]
    pub fn wait<T, F>(&self, body: impl FnOnce(Arc<Subject>, Terms) -> F + Send + 'static) -> Wait<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let this = self.clone();
        Wait::new(&self.subject.scope.defaults, async move |terms| {
            let subject = this.with_owner(&terms).await?;
            body(subject.clone(), terms).await.map_err(|error| subject.blame(error))
        })
    }

    async fn with_owner(&self, terms: &Terms) -> Result<Arc<Subject>> {
        let Some(owner) = &self.owner else { return Ok(self.subject.clone()) };
        let home = &owner.locate(&terms.context).await?.collection.namespace;
        if let Some(home) = home.as_ref().filter(|it| **it != self.subject.scope.namespace) {
            let headline =
                format!("{} is in namespace {home}, and can own nothing outside it", owner.label());
            return Err(Error::new(ErrorKind::Usage, headline));
        }
        let read = |_: &Timeline, it: &Record, _| Verdict::Met((it.name.clone(), it.uid.clone()));
        let owner =
            Waiter::new(owner, terms, Goal::past("to be created").unreported()).on_object(read).await?;
        let target = match &self.subject.target {
            // The new owner takes the place of the earlier one.
            Target::OwnedBy { .. } => Target::All,
            target => target.clone(),
        };
        Ok(self.narrowed(target, Filter { owner: Some(owner), ..self.subject.filter.clone() }))
    }

    fn narrowed(&self, target: Target, filter: Filter) -> Arc<Subject> {
        Subject::filtered(self.subject.scope.clone(), self.subject.kind.clone(), target, filter)
    }
}
