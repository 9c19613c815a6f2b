use std::fmt;

use serde_json::Value;

use crate::Error;
use crate::api::{Api, Collection};
use crate::base::names;
use crate::cleanup::Deletion;
use crate::kinds::job::{self, JOB};
use crate::managers::only;
use crate::manifest::{Document, invalid};
use crate::state::Scope;
use crate::timeline::Object;
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::{Defaults, Terms};
use crate::waiting::{Waiter, waiter};
use crate::writing::Mode;
use crate::{ErrorKind, Handle, JobHandle, JobManager, Manifest, Result, Wait, writing};

const HASH: &str = "kindtest/manifest-hash";

/// Runs a system Job once for each version of its manifest.
///
/// ```no_run
/// # use kindtest::{Manifest, patterns::Ensure};
/// # async fn example(client: kindtest::kube::Client) -> kindtest::Result {
/// let outcome = Ensure::new(client, Manifest::file("addon.yaml")?).run().await?;
/// println!("{outcome}");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Ensure {
    api: Api,
    manifest: Manifest,
    namespace: Option<String>,
    force: bool,
}

/// What [`Ensure::run`] did. `Display` gives the word in lower case.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(addon: kindtest::patterns::Ensure) -> kindtest::Result {
/// assert_eq!(addon.run().await?, kindtest::patterns::Ensured::Unchanged);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ensured {
    /// There was no Job.
    Created,
    /// The Job for this manifest had completed, or was running and has completed now.
    Unchanged,
    /// The earlier Job was deleted and made anew.
    Replaced,
}

/// How a Job stands.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(addon: kindtest::patterns::Ensure) -> kindtest::Result {
/// assert_eq!(addon.state().await?, kindtest::patterns::JobState::Complete);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// There is none.
    Absent,
    /// It has no verdict yet.
    Unfinished,
    /// It has failed.
    Failed,
    /// It has completed.
    Complete,
}

/// The manifest, ready to send.
struct Wanted {
    scope: Scope,
    documents: Vec<Document>,
    position: usize,
    name: String,
    hash: String,
}

impl Ensure {
    /// The manifest holds one named Job, and perhaps objects that it needs, which are applied
    /// whenever the Job is made and count towards its hash.
    pub fn new(client: kube::Client, manifest: impl Into<Manifest>) -> Self {
        Self { api: Api::new(client), manifest: manifest.into(), namespace: None, force: false }
    }

    /// Uses this namespace, whatever the manifest says. Otherwise the Job's own, or `kube-system`.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), manifest: self.manifest.override_namespace(), ..self }
    }

    /// Replaces the Job even if it is complete and unchanged.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// How the Job stands now. Changes nothing.
    #[track_caller]
    pub fn state(&self) -> Wait<JobState> {
        let this = self.clone();
        Wait::new(&Defaults::default(), async move |terms| {
            let Wanted { scope, name, .. } = this.wanted()?;
            Ok(state(
                this.api
                    .under(&terms.context)
                    .get(&Collection::of("Job", &scope.namespace), &name)
                    .await?
                    .as_ref(),
            ))
        })
    }

    /// Creates the Job if it is absent; awaits it if it is running for this manifest; replaces it if it has failed, is
    /// stuck, has changed or is forced; and returns once it has completed. The old Job's pods get their own grace period.
    #[track_caller]
    pub fn run(self) -> Wait<Ensured> {
        Wait::new(&Defaults::default(), async move |terms| {
            let wanted = self.wanted()?;
            let mut outcome = Ensured::Created;
            if let Some((job, seen)) = wanted.look(&terms).await? {
                if !self.force && wanted.matches(&seen) && state(Some(&seen)) != JobState::Failed {
                    match job.completed().on(&terms).await {
                        Ok(()) => return Ok(Ensured::Unchanged),
                        Err(error)
                            if error.kind() == ErrorKind::Stuck
                                || wanted.was_deleted(&terms, &job, &error).await => {}
                        Err(error) => return Err(error.detail("the Job was running already")),
                    }
                }
                job.delete_with(Deletion::new().foreground()).on(&terms).await?;
                outcome = Ensured::Replaced;
            }
            Box::pin(wanted.complete(&terms, outcome)).await
        })
    }

    fn wanted(&self) -> Result<Wanted> {
        let mut documents = self.manifest.documents()?;
        let position = only(&self.manifest, &documents, &JOB)?;
        let namespace =
            self.namespace.as_deref().or(documents[position].namespace()).unwrap_or("kube-system");
        let scope = Scope::on(self.api.clone(), namespace);
        let hash = names::fingerprint(documents.iter().map(|document| document.body.clone()).collect());
        let Document { origin, body, .. } = &mut documents[position];
        let name = body.name().to_owned();
        if name.is_empty()
            || !(body["metadata"]["annotations"].is_object() || body["metadata"]["annotations"].is_null())
        {
            return Err(invalid(format!(
                "{origin}: the Job needs a metadata.name to be found by, and any annotations as a mapping"
            )));
        }
        body["metadata"]["annotations"][HASH] = hash.as_str().into();
        // What the Job needs goes before it.
        documents[position..].rotate_left(1);
        Ok(Wanted { scope, position: documents.len() - 1, documents, name, hash })
    }
}

impl Wanted {
    fn matches(&self, job: &Value) -> bool {
        job.annotation(HASH) == Some(&self.hash) && !job.is_terminating()
    }

    async fn look(&self, terms: &Terms) -> Result<Option<(JobHandle, Value)>> {
        let job = JobManager::typed(self.scope.clone()).named(&self.name);
        let waiter = Waiter::new(&job.subject, terms, Goal::present("to be read").unreported());
        let seen = waiter
            .until(|it, _| Verdict::Met(it.workload.filter(|it| it.exists()).map(|it| it.latest.clone())))
            .await?;
        Ok(seen.map(|seen| (job, seen)))
    }

    async fn complete(&self, terms: &Terms, mut outcome: Ensured) -> Result<Ensured> {
        loop {
            let (job, is_own) =
                match writing::send(&self.scope, terms, self.documents.clone(), &Mode::Create(JOB.clone()))
                    .await
                {
                    Ok(mut sent) => (Handle::new(sent.swap_remove(self.position)), true),
                    Err(error) if error.already_exists() => match self.look(terms).await? {
                        Some((job, seen)) if self.matches(&seen) => (job, false),
                        Some((job, seen)) if !seen.is_terminating() => {
                            // Another version won the race. Replacing it unfinished could go on for ever.
                            match job.completed().on(terms).await {
                                Err(error) if error.is_interruption() => return Err(error),
                                _ => job.delete_with(Deletion::new().foreground()).on(terms).await?,
                            }
                            outcome = Ensured::Replaced;
                            continue;
                        }
                        Some((job, _)) => {
                            job.gone().on(terms).await?;
                            continue;
                        }
                        None => continue,
                    },
                    Err(error) => return Err(error),
                };
            let done = if is_own || outcome == Ensured::Replaced { outcome } else { Ensured::Unchanged };
            match job.completed().on(terms).await {
                Ok(()) => return Ok(done),
                Err(error) if self.was_deleted(terms, &job, &error).await => {}
                Err(error) => return Err(error.detail(format!("the Job was {done}"))),
            }
        }
    }

    /// Whether a wait for the Job has ended with that error because another caller is replacing it.
    async fn was_deleted(&self, terms: &Terms, job: &JobHandle, error: &Error) -> bool {
        if error.kind() == ErrorKind::Deleted {
            return true;
        }
        let Ok(seen) = waiter::latest(&job.subject, terms).await else { return false };
        // The TTL controller deletes too, but only after the verdict.
        seen.finalizers().any(|it| it == "foregroundDeletion") && !job::is_final(&seen)
    }
}

fn state(job: Option<&Value>) -> JobState {
    match job {
        None => JobState::Absent,
        Some(job) if job::failure(job).is_some() => JobState::Failed,
        Some(job) if job.true_condition("Complete").is_some() => JobState::Complete,
        Some(_) => JobState::Unfinished,
    }
}

impl fmt::Display for Ensured {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Debug for Ensure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Ensure({:?})", self.manifest)
    }
}
