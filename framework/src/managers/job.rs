use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use serde_json::json;

use super::workload::join;
use super::{Failure, Goal, Handle, JobHandle, Manager, PodSelection};
use crate::timeline::Fields;
use crate::verdict::stuck::Needs;
use crate::verdict::{job, lifecycle};
use crate::{Error, ErrorKind, Manifest, Wait};

/// How one index of an Indexed Job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexResult {
    /// A pod of it succeeded.
    Succeeded,
    /// It has used up its own retries (`backoffLimitPerIndex`), or a `FailIndex` rule matched.
    Failed,
    /// Neither.
    Unfinished,
}

impl Manager<Job> {
    /// Creates a Job and waits until it has completed.
    #[track_caller]
    pub fn create_and_complete(&self, manifest: impl Into<Manifest>) -> Wait<JobHandle> {
        self.create_and(manifest.into(), JobHandle::completed)
    }

    /// Creates a Job and waits until it is [`running`](Handle::running).
    #[track_caller]
    pub fn create_and_run(&self, manifest: impl Into<Manifest>) -> Wait<JobHandle> {
        self.create_and(manifest.into(), JobHandle::running)
    }

    #[track_caller]
    fn create_and(&self, manifest: Manifest, then: fn(&JobHandle) -> Wait) -> Wait<JobHandle> {
        let create = self.create(manifest);
        Wait::new(&self.scope.defaults, async move |terms| {
            let job = create.on(&terms).await?;
            then(&job).on(&terms).await?;
            Ok(job)
        })
    }
}

impl Handle<Job> {
    /// Waits until it has the condition `Complete`. Fails as soon as it has failed or is stuck.
    #[track_caller]
    pub fn completed(&self) -> Wait {
        self.wait(async |subject, terms| {
            let goal = Goal::past("to complete").needing(Needs::Start);
            subject.ask(&terms, goal, |_, record, _| job::completed(record)).await?;
            subject.settle_after_success(&terms.context).await;
            Ok(())
        })
    }

    /// Waits until it has the condition `FailureTarget` or `Failed`, and returns why.
    #[track_caller]
    pub fn failed(&self) -> Wait<Failure> {
        self.wait(async |subject, terms| {
            let goal = Goal::failure();
            let has_deadline = |_: &_, record: &crate::timeline::Record, _| {
                crate::verdict::Verdict::Met(record.latest["spec"]["activeDeadlineSeconds"].is_number())
            };
            // A Job that cannot start still fails at its deadline.
            let has_deadline = subject.ask(&terms, goal.clone().unrecorded(), has_deadline).await?;
            let goal = goal.needing(if has_deadline { Needs::Nothing } else { Needs::Start });
            let latest =
                subject.ask(&terms, goal, |_, it, _| job::failed(it).map(|()| it.latest.clone())).await?;
            let condition = job::failure(&latest).unwrap_or(&serde_json::Value::Null);
            subject.failure(&terms, condition["reason"].text(), condition["message"].text()).await
        })
    }

    /// Waits until as many pods run as it wants now, and at least one. Fails if it ends first.
    #[track_caller]
    pub fn running(&self) -> Wait {
        let goal = Goal::present("to be running").of_pods().needing(Needs::Start);
        self.question(goal, |timeline, record, _| job::running(timeline, record))
    }

    /// Waits until it is suspended and its pods have stopped.
    #[track_caller]
    pub fn suspended(&self) -> Wait {
        self.question(Goal::present("to be suspended").of_pods(), |timeline, record, _| {
            job::suspended(timeline, record)
        })
    }

    /// Sets `spec.suspend`.
    #[track_caller]
    pub fn suspend(&self) -> Wait {
        self.patch(json!({"spec": {"suspend": true}}))
    }

    /// Clears `spec.suspend`.
    #[track_caller]
    pub fn resume(&self) -> Wait {
        self.patch(json!({"spec": {"suspend": false}}))
    }

    /// Sets `spec.parallelism`.
    #[track_caller]
    pub fn set_parallelism(&self, parallelism: u32) -> Wait {
        self.patch(json!({"spec": {"parallelism": parallelism}}))
    }

    /// The pods that it controls.
    #[must_use]
    pub fn pods(&self) -> PodSelection {
        PodSelection::of(&self.subject)
    }

    /// How each index of an Indexed Job stands now.
    #[track_caller]
    pub fn index_results(&self) -> Wait<Vec<IndexResult>> {
        self.wait(async |subject, terms| {
            let latest = subject.latest(&terms).await?;
            if latest["spec"]["completionMode"] != "Indexed" {
                return Err(Error::new(
                    ErrorKind::Usage,
                    format!("{} is not an Indexed Job", subject.label()),
                ));
            }
            let listed =
                |list: &str, result| job::indexes(&latest["status"][list]).map(move |index| (index, result));
            let settled: BTreeMap<_, _> = listed("completedIndexes", IndexResult::Succeeded)
                .chain(listed("failedIndexes", IndexResult::Failed))
                .collect();
            let count = u32::try_from(latest["spec"]["completions"].count()).unwrap_or(u32::MAX);
            Ok((0..count)
                .map(|index| settled.get(&index).copied().unwrap_or(IndexResult::Unfinished))
                .collect())
        })
    }

    /// As [`logs`](Self::logs), of one index's pods.
    #[track_caller]
    pub fn index_logs(&self, index: u32) -> Wait<String> {
        self.wait(async move |subject, terms| {
            subject.read(&terms, Goal::present("to have logs").of_pods(), |_, _| ()).await?;
            let logs =
                subject.logs(&terms, &|pod, _| lifecycle::completion_index(pod) == Some(index)).await?;
            if logs.is_empty() {
                let message = format!("{} has run no pod for index {index}", subject.label());
                return Err(Error::new(ErrorKind::NeverSeen, message));
            }
            Ok(join(logs))
        })
    }
}
