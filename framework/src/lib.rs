#![doc = include_str!("guide.md")]

mod api;
mod cluster;
mod context;
mod descriptors;
mod error;
mod explain;
mod kinds;
mod managers;
mod manifest;
mod names;
mod namespace;
mod panics;
pub mod patterns;
mod process;
mod recorder;
#[cfg(test)]
mod replay;
mod report;
mod settings;
mod signals;
mod simulation;
mod sync;
mod text;
mod timeline;
mod tools;
mod verdict;
mod wait;

pub use cluster::{Check, Cluster, ClusterBuilder, ClusterStatus, doctor};
pub use context::Context;
pub use error::{Error, ErrorKind, Remedy, Result};
pub use managers::{
    Applied, CronJobHandle, CronJobManager, DaemonSetHandle, DaemonSetManager, Dependent, DeploymentHandle,
    DeploymentManager, Failure, Handle, IndexResult, JobHandle, JobManager, Lifecycle, Manager, PodHandle,
    PodManager, PodSelection, ReplicaSetHandle, ReplicaSetManager, RunsPods, ServiceHandle, ServiceManager,
    StatefulSetHandle, StatefulSetManager, Workload,
};
#[cfg(feature = "exec")]
pub use managers::{Exec, ExecOutput, HttpRequest, HttpResponse, PortForward};
pub use manifest::{JobBuilder, Manifest, PodBuilder};
pub use namespace::{Activity, NamespaceBuilder, Sweep, Task, TestNamespace, Update};
#[cfg(feature = "rstest")]
pub use namespace::{ns, sim};
pub use settings::When;
pub use simulation::{PodScript, SimulatedNodes};
pub use timeline::Stage;
pub use tools::{Chart, Program, ProgramOutput, Release, Upgrade};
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
        JobManager, Manifest, PodBuilder, PodHandle, PodManager, PodScript, Program, Release,
        ReplicaSetHandle, ReplicaSetManager, ServiceHandle, ServiceManager, SimulatedNodes, Stage,
        StatefulSetHandle, StatefulSetManager, TestNamespace, When,
    };
    #[cfg(feature = "exec")]
    pub use crate::{Exec, HttpRequest, HttpResponse};
    #[cfg(feature = "rstest")]
    pub use crate::{ns, sim};
}
