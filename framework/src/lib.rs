#![doc = include_str!("guide.md")]

mod api;
mod base;
mod cluster;
#[cfg(feature = "exec")]
mod connect;
mod difference;
mod explain;
mod host;
mod kinds;
#[cfg(feature = "macros")]
pub mod macros;
mod managers;
mod manifest;
mod namespace;
mod operator;
mod ownership;
pub mod patterns;
mod recorder;
#[cfg(test)]
mod replay;
mod report;
mod simulation;
mod timeline;
mod tools;
mod verdict;
mod wait;
mod waiting;
mod writing;

pub use base::context::Context;
pub use base::error::{Error, ErrorKind, Remedy, Result};
pub use base::settings::When;
pub use cluster::{Check, Cluster, ClusterBuilder, ClusterStatus, doctor};
#[cfg(feature = "exec")]
pub use connect::{Exec, ExecOutput, HttpRequest, HttpResponse, PortForward};
#[cfg(feature = "metrics")]
pub use connect::{Metrics, Sample};
pub use managers::{
    Applied, CronJobHandle, CronJobManager, DaemonSetHandle, DaemonSetManager, Dependent, DeploymentHandle,
    DeploymentManager, Expectation, Failure, Handle, IndexResult, JobHandle, JobManager, Judgement,
    Lifecycle, Manager, PodHandle, PodManager, PodSelection, Refusal, ReplicaSetHandle, ReplicaSetManager,
    RunsPods, Selection, ServiceHandle, ServiceManager, StatefulSetHandle, StatefulSetManager, Workload,
};
pub use manifest::{JobBuilder, Manifest, PodBuilder};
pub use namespace::{Activity, CrashTest, NamespaceBuilder, Sweep, TestNamespace, Update};
#[doc(hidden)]
pub use namespace::{Progress, RoundOutcome};
#[cfg(feature = "rstest")]
pub use namespace::{ns, sim};
#[cfg(feature = "webhooks")]
pub use operator::webhooks::{Webhook, WebhookServer};
pub use operator::{InjectedFault, Operator, RequestFault, Task};
pub use simulation::{PodScript, SimulatedNodes};
pub use timeline::Stage;
#[doc(hidden)]
pub use tools::Hook;
pub use tools::{Chart, LocalChart, Program, ProgramOutput, Release, Upgrade};
pub use verdict::condition::Condition;
pub use wait::Wait;
pub use {k8s_openapi, kube, serde_json};

/// What most tests need: `use kindtest::prelude::*;`.
pub mod prelude {
    #[doc(no_inline)]
    pub use std::time::Duration;

    #[doc(no_inline)]
    pub use serde_json::json;

    pub use crate::{
        Cluster, Condition, Context, CronJobHandle, CronJobManager, DaemonSetHandle, DaemonSetManager,
        Dependent, DeploymentHandle, DeploymentManager, ErrorKind, IndexResult, JobBuilder, JobHandle,
        JobManager, Judgement, Manifest, PodBuilder, PodHandle, PodManager, PodScript, Program, Release,
        ReplicaSetHandle, ReplicaSetManager, ServiceHandle, ServiceManager, SimulatedNodes, Stage,
        StatefulSetHandle, StatefulSetManager, TestNamespace, When,
    };
    #[cfg(feature = "exec")]
    pub use crate::{Exec, HttpRequest, HttpResponse};
    #[cfg(feature = "rstest")]
    pub use crate::{ns, sim};
}
