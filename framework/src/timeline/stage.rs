use std::fmt;

/// A point in the life of an object, as a [`Lifecycle`](crate::Lifecycle) reports it.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(job: JobHandle) -> kindtest::Result {
/// job.lifecycle().await?.expect_no_pod(Stage::Restarted)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The object exists.
    Created,
    /// A Job or a CronJob was suspended.
    Suspended,
    /// A suspended Job or CronJob was resumed.
    Resumed,
    /// A pod was given a node.
    Scheduled,
    /// A Job has had its first pod; a pod has run one of its main containers.
    Started,
    /// A pod, or every replica of a workload, was ready.
    Ready,
    /// A container of a pod was started again.
    Restarted,
    /// A pod was evicted or preempted.
    Evicted,
    /// A Job completed; a pod succeeded.
    Completed,
    /// A Job or a pod failed.
    Failed,
    /// The object is gone.
    Deleted,
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}
