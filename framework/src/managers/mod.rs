//! Managers, which create and find objects, and their handles. Each kind's own methods are in a file
//! of its name.

mod applied;
mod choice;
mod cronjob;
mod daemonset;
mod deployment;
mod expectation;
pub(crate) mod goal;
mod handle;
mod job;
mod lifecycle;
mod logs;
mod manager;
mod played;
mod pod;
mod pod_selection;
mod refusal;
mod related;
mod replicaset;
mod rollout;
mod selected_pods;
mod selection;
pub(crate) mod service;
mod statefulset;
mod workload;

pub use applied::Applied;
pub(crate) use applied::reach_together;
pub use cronjob::{CronJobHandle, CronJobManager};
pub use daemonset::{DaemonSetHandle, DaemonSetManager};
pub use deployment::{DeploymentHandle, DeploymentManager};
pub use expectation::Expectation;
pub use goal::RunsPods;
pub use handle::Handle;
pub use job::{IndexResult, JobHandle, JobManager};
pub use lifecycle::Lifecycle;
pub use manager::Manager;
pub(crate) use manager::only;
pub use pod::{PodHandle, PodManager};
pub use pod_selection::PodSelection;
pub use refusal::Refusal;
pub use related::Judgement;
pub use replicaset::{ReplicaSetHandle, ReplicaSetManager};
pub use selection::Selection;
pub use service::{ServiceHandle, ServiceManager};
pub use statefulset::{Dependent, StatefulSetHandle, StatefulSetManager};
pub use workload::{Failure, Workload};
