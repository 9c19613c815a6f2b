//! Whole Job workflows, built on the managers. They need only a client, so they serve in production
//! as well as in tests.
//!
//! | pattern | what it does |
//! | --- | --- |
//! | [`Monitor`] | removes a StatefulSet of workers when their launcher Job completes |
//! | [`Ensure`] | runs a system Job once for each version of its manifest |
//! | [`Measurements`] | runs Jobs as the numbered measurements of a metric |
//! | `Reaper` (feature `reaper`) | a controller that marks a parent completed and deletes its Job |

mod ensure;
mod measure;
mod monitor;
#[cfg(feature = "reaper")]
mod reaper;

pub use ensure::{Ensure, Ensured, JobState};
pub use measure::{Measurement, MeasurementPhase, Measurements};
pub use monitor::Monitor;
#[cfg(feature = "reaper")]
pub use reaper::Reaper;

use crate::api::connect;
use crate::base::settings;
use crate::wait::Defaults;
use crate::{Cluster, Error, ErrorKind, Wait};

/// A client for the cluster that `KINDTEST_KUBECONFIG` or `KINDTEST_CONTEXT` names, or else for the
/// one that this process runs in. Never creates a cluster.
#[track_caller]
pub fn client() -> Wait<kube::Client> {
    Wait::new(&Defaults::default(), async |terms| {
        let settings = settings::get()?;
        if settings.kubeconfig.is_some() || settings.context.is_some() {
            return Cluster::shared().on(&terms).await?.client();
        }
        connect::client(kube::Config::incluster().map_err(|why| {
            Error::new(ErrorKind::Cluster, "no cluster is named, and this is not a pod")
                .detail(why.to_string())
                .advise("set KINDTEST_KUBECONFIG or KINDTEST_CONTEXT")
        })?)
    })
}
