//! Which workloads may be operators. Their logs explain other objects' failures, and their restarts are warned of.

use super::deployment::DEPLOYMENT;
use crate::timeline::{Kind, Record};

/// How a workload has come into the cluster.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// It is there for all tests, or the test has named it.
    Installed,
    /// It is the test's own, and so most likely what is being tested.
    Applied,
}

pub(crate) fn may_be_one(kind: &Kind, origin: Origin) -> bool {
    match origin {
        Origin::Installed => super::keeps_pods_running(kind),
        Origin::Applied => *kind == DEPLOYMENT,
    }
}

/// Whether a pod of such a workload can act as one. The test's own can only with rights that the test has given.
pub(crate) fn can_act(pod: &Record, origin: Origin, has_given_rights: bool) -> bool {
    match origin {
        Origin::Installed => true,
        Origin::Applied => has_given_rights && pod.latest["spec"]["serviceAccountName"] != "default",
    }
}
