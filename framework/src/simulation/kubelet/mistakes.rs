//! What the API server accepts in a pod's spec, and no node can set up.

use serde_json::Value;

use crate::timeline::{Fields, Object};
use crate::verdict::quantity;

const LONGEST_HOST_NAME: usize = 64;
/// No runtime starts a process in less.
const LEAST_MEMORY: f64 = 256.0 * 1024.0;

/// Why its sandbox cannot be made.
pub(super) fn of_sandbox(pod: &Value) -> Option<String> {
    let spec = &pod["spec"];
    let host = spec["hostname"].as_str().unwrap_or(pod.name());
    let full = format!("{host}.{}.{}.svc.cluster.local", spec["subdomain"].text(), pod.namespace());
    if spec["setHostnameAsFQDN"] == true && spec["subdomain"].is_string() && full.len() > LONGEST_HOST_NAME {
        return Some(format!("FQDN {full} is too long ({LONGEST_HOST_NAME} characters is the max)"));
    }
    let is_tiny = |limit: &&Value| (f64::MIN_POSITIVE..LEAST_MEMORY).contains(&quantity::approximate(limit));
    let limit = pod.containers().map(|it| &it["resources"]["limits"]["memory"]).find(is_tiny)?;
    Some(format!("a memory limit of {} bytes is too low; m is milli, and Mi is mebi", limit.text()))
}

pub(super) fn of_volume(pod: &Value, volume: &Value) -> Option<String> {
    let has_huge_pages =
        |it: &Value| it["resources"]["limits"].pairs().keys().any(|name| name.starts_with("hugepages-"));
    match volume["emptyDir"]["medium"].text() {
        "" | "Memory" => None,
        medium if !medium.starts_with("HugePages") => Some(format!("unknown storage medium {medium:?}")),
        medium => (!pod.containers().any(has_huge_pages))
            .then(|| format!("medium {medium} is not among its limits")),
    }
}
