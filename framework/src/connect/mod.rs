//! Connections to pods and Services: exec, files, port forwards and HTTP. They all need the feature `exec`.

mod exec;
mod files;
mod forward;
mod http;
#[cfg(feature = "metrics")]
mod metrics;

pub use exec::Exec;
pub use forward::PortForward;
pub use http::{HttpRequest, HttpResponse};
#[cfg(feature = "metrics")]
pub use metrics::{Metrics, Sample};
