//! Managers, which create and find objects, and their handles. Each kind's own methods are in a file
//! of its name.

mod applied;
mod apply;
mod cronjob;
mod daemonset;
pub(crate) mod delete;
mod deployment;
mod evidence;
#[cfg(feature = "exec")]
mod exec;
mod expectation;
#[cfg(feature = "exec")]
mod forward;
pub(crate) mod goal;
mod handle;
#[cfg(feature = "exec")]
mod http;
mod job;
mod lifecycle;
mod logs;
mod manager;
mod patch;
mod played;
mod pod;
mod pod_selection;
mod policy;
mod predicates;
mod refusal;
mod related;
mod replicaset;
mod rollout;
mod scope;
mod selection;
mod service;
pub(crate) mod sharing;
mod statefulset;
mod subject;
mod test_state;
pub(crate) mod waiter;
mod workload;

pub use applied::Applied;
pub(crate) use applied::reach_together;
pub(crate) use apply::Mode;
pub use cronjob::{CronJobHandle, CronJobManager};
pub use daemonset::{DaemonSetHandle, DaemonSetManager};
pub use deployment::{DeploymentHandle, DeploymentManager};
pub(crate) use evidence::GATHERING;
#[cfg(feature = "exec")]
pub use exec::{Exec, ExecOutput};
pub use expectation::Expectation;
#[cfg(feature = "exec")]
pub use forward::PortForward;
pub use goal::RunsPods;
pub use handle::Handle;
#[cfg(feature = "exec")]
pub use http::{HttpRequest, HttpResponse};
pub use job::{IndexResult, JobHandle, JobManager};
pub use lifecycle::Lifecycle;
pub use manager::Manager;
pub(crate) use manager::only;
pub use pod::{PodHandle, PodManager};
pub use pod_selection::PodSelection;
pub use refusal::Refusal;
pub use related::Judgement;
pub use replicaset::{ReplicaSetHandle, ReplicaSetManager};
pub(crate) use scope::Scope;
pub use selection::Selection;
pub use service::{ServiceHandle, ServiceManager};
pub use statefulset::{Dependent, StatefulSetHandle, StatefulSetManager};
pub(crate) use subject::Subject;
pub(crate) use test_state::{Created, TestState};
pub(crate) use waiter::Waiter;
pub use workload::{Failure, Workload};
