use std::fmt;

use crate::api::{Collection, Removal};
use crate::cleanup::Deletion;
use crate::kinds::statefulset::STATEFULSET;
use crate::state::Scope;
use crate::timeline::Object;
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::{Defaults, Limit, Patience, Terms};
use crate::waiting::{Subject, Waiter};
use crate::{ErrorKind, JobManager, Result, Wait, writing};

/// Launcher and workers: when a Job completes, removes the StatefulSet that served it.
///
/// ```no_run
/// # async fn example(client: kindtest::kube::Client) -> kindtest::Result {
/// kindtest::patterns::Monitor::new(client, "training", "launcher", "workers").run().await
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Monitor {
    scope: Scope,
    job: String,
    statefulset: String,
    service: Option<String>,
    on_any_ending: bool,
}

impl Monitor {
    /// Neither the Job nor the StatefulSet need exist yet.
    pub fn new(client: kube::Client, namespace: &str, job: &str, statefulset: &str) -> Self {
        let scope = Scope::bare(client, namespace);
        Self {
            scope,
            job: job.to_owned(),
            statefulset: statefulset.to_owned(),
            service: None,
            on_any_ending: false,
        }
    }

    /// Deletes this Service, even if the StatefulSet is gone or names another.
    pub fn service(self, name: &str) -> Self {
        Self { service: Some(name.to_owned()), ..self }
    }

    /// Removes the workers also when the Job fails, is stuck or is deleted. That is still an error.
    pub fn remove_on_any_ending(self) -> Self {
        Self { on_any_ending: true, ..self }
    }

    /// Waits for the Job, deletes the headless Service that the StatefulSet names and then the
    /// StatefulSet, and returns when they and the pods are gone. Pods get their own grace period.
    ///
    /// It has no deadline and endless patience unless given them, and can be run again after a crash.
    #[track_caller]
    pub fn run(self) -> Wait {
        let defaults =
            Defaults { limit: Limit::ContextOnly, patience: Patience::Endless, ..Defaults::default() };
        Wait::new(&defaults, async move |terms| {
            let job = JobManager::typed(self.scope.clone()).named(&self.job);
            let Err(error) = job.completed().on(&terms).await else {
                return self.remove_workers(&terms).await;
            };
            if !matches!(
                error.kind(),
                ErrorKind::Failed | ErrorKind::Stuck | ErrorKind::Deleted | ErrorKind::Unknown
            ) {
                return Err(error);
            }
            let fate = if !self.on_any_ending {
                "is kept".to_owned()
            } else if let Err(failure) = self.remove_workers(&terms).await {
                format!("could not be removed: {}", failure.headline())
            } else {
                "was removed".to_owned()
            };
            Err(error.detail(format!("statefulset {} {fate}", self.statefulset)))
        })
    }

    async fn remove_workers(&self, terms: &Terms) -> Result {
        let workers =
            Subject::named(self.scope.clone().without_logs(), STATEFULSET.clone(), &self.statefulset);
        let waiter = Waiter::new(&workers, terms, Goal::present("to be read").unreported());
        let set = waiter.until(|it, _| Verdict::Met(it.workload.map(|it| it.latest.clone()))).await?;

        // The Service goes first: only the StatefulSet says which it is, and a restart must find out.
        let (api, services) =
            (self.scope.api.under(&terms.context), Collection::of("Service", &self.scope.namespace));
        let name =
            self.service.as_deref().or(set.as_ref().and_then(|set| set["spec"]["serviceName"].as_str()));
        if let Some(name) = name.filter(|name| !name.is_empty())
            && let Some(service) = api.get(&services, name).await?
            // One with an address of its own may serve others.
            && (self.service.is_some() || service["spec"]["clusterIP"] == "None")
        {
            api.delete(&services, name, Some(service.uid()), Removal::Background).await?;
            api.await_gone(&services, name, service.uid()).await?;
        }
        if set.is_some() {
            writing::delete::delete(&workers, terms, &Deletion::new().foreground()).await
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Monitor(job {}, statefulset {})", self.job, self.statefulset)
    }
}
