//! One run of one container.

use super::{Log, Moment};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Init,
    Sidecar,
    Main,
}

/// One run of one container.
pub(crate) struct Attempt {
    pub container: String,
    pub role: Role,
    /// The image that it runs, as the pod's spec has named that.
    pub image: String,
    /// The container's restart count during this run.
    pub number: u64,
    /// The runtime's name for it, without the `containerd://`.
    pub runtime_id: String,
    pub began: Moment,
    /// By the node's clock, in whole seconds.
    pub started_at: String,
    pub exit: Option<Exit>,
    /// The test has killed it on purpose.
    pub is_killed: bool,
    pub log: Log,
    pub sign_of_life: SignOfLife,
}

/// What its runtime has said when it was asked, which a pod's status can lag behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignOfLife {
    NotAsked,
    /// It ran at that time, or the runtime cannot be asked.
    At(Duration),
    Dead,
}

#[derive(Clone, Debug)]
pub(crate) struct Exit {
    pub code: i64,
    pub reason: String,
    pub message: String,
    pub seen: Moment,
    /// By the node's clock, in whole seconds.
    pub finished_at: String,
}

/// Why the kubelet cannot start a container.
pub(crate) struct WaitingReason {
    pub container: String,
    pub reason: String,
    pub message: String,
    /// The image that the pod's spec gives the container.
    pub image: String,
    /// Since when it has waited for any reason, with that image.
    pub since: Moment,
}

impl Attempt {
    pub fn failed(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.code != 0)
    }

    /// The runtime could not start its command.
    pub fn never_ran(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.reason == "StartError")
    }

    pub fn ended(&self) -> Option<Moment> {
        self.exit.as_ref().map(|exit| exit.seen)
    }
}
