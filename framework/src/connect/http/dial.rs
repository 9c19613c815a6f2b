//! Whether a pod takes connections at its own address.
//!
//! A port forward reaches the pod's loopback, so a server that listens only there would pass though its
//! Service is broken. The API server's proxy dials the pod's address. It is told to speak TLS, so that no
//! handler of the server takes this for a request.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use crate::api::{Collection, refusal};
use crate::base::settings;
use crate::base::sync::locked;
use crate::state::Scope;
use crate::timeline::Object;
use crate::{Error, ErrorKind, Result};

/// A port that nothing listens on refuses at once. A server may keep silent for ever.
const DIALLING: Duration = Duration::from_secs(1);
pub(super) const BETWEEN_TRIES: Duration = Duration::from_millis(200);

/// The pods' UIDs and ports that have taken a connection.
static DIALLED: Mutex<BTreeSet<(String, u16)>> = Mutex::new(BTreeSet::new());

/// A ready pod of a Service.
pub(super) struct Target {
    pub pod: String,
    pub port: u16,
    /// Such as `site:80`.
    pub host: String,
    pub uid: String,
    pub is_headless: bool,
    pub is_probed: bool,
    pub declared_ports: String,
}

#[derive(Debug, PartialEq, Eq)]
enum Explanation {
    Connected,
    Refused,
    Forbidden,
    /// The status may be the pod's or the API server's.
    Unclear,
    /// The API server did not get as far as the pod.
    Untried,
}

pub(super) async fn refuses(scope: &Scope, target: &Target) -> Result<bool> {
    let key = (target.uid.clone(), target.port);
    if target.is_probed || locked(&DIALLED).contains(&key) {
        return Ok(false);
    }
    let refuses = dial(scope, target).await?;
    if !refuses {
        locked(&DIALLED).insert(key);
    }
    Ok(refuses)
}

/// For a message, so it has its own time, and takes any trouble for a no.
pub(super) async fn connects(scope: &Scope, target: &Target) -> bool {
    matches!(tokio::time::timeout(2 * settings::scaled(DIALLING), dial(scope, target)).await, Ok(Ok(false)))
}

/// Returns whether the connection was refused.
async fn dial(scope: &Scope, target: &Target) -> Result<bool> {
    let pods = Collection::of("Pod", &scope.namespace);
    let call = pods.proxy(&format!("https:{}:{}", target.pod, target.port), "");
    let is_there = async || {
        Ok::<_, Error>(scope.api.get(&pods, &target.pod).await?.is_some_and(|pod| pod.uid() == target.uid))
    };
    loop {
        // It is the pod that is silent only if the API server answers something else meanwhile.
        let silence = async {
            tokio::time::sleep(settings::scaled(DIALLING)).await;
            is_there().await
        };
        let outcome = tokio::select! {
            biased;
            reply = scope.api.once(&call) => match reply {
                Ok(_) => Explanation::Connected,
                Err(kube::Error::Api(status)) => outcome(status.code, &status.message),
                Err(_) => Explanation::Untried,
            },
            is_there = silence => if is_there? { Explanation::Connected } else { Explanation::Refused },
        };
        match outcome {
            // The API server has a 401 and a 404 of its own, for lapsed credentials and for a pod that has gone.
            Explanation::Unclear if !is_there().await? => return Ok(true),
            Explanation::Connected | Explanation::Unclear => return Ok(false),
            Explanation::Refused => return Ok(true),
            Explanation::Untried => tokio::time::sleep(BETWEEN_TRIES).await,
            Explanation::Forbidden => {
                let why =
                    "not allowed to get pods/proxy, which shows whether a pod listens on its own address";
                return Err(Error::new(ErrorKind::Forbidden, why)
                    .advise("grant that, or give the pod a readiness probe on this port"));
            }
        }
    }
}

/// A server that speaks TLS answers with any status of its own.
fn outcome(code: u16, message: &str) -> Explanation {
    if message.contains("dial tcp") || message.contains("connection refused") {
        Explanation::Refused
    } else if refusal::lacks_rights(code, message) && message.contains("pods/proxy") {
        Explanation::Forbidden
    } else if code == 429 || message.contains("etcdserver") || message.contains("apiserver is shutting down")
    {
        Explanation::Untried
    } else if matches!(code, 401 | 404) {
        Explanation::Unclear
    } else {
        Explanation::Connected
    }
}

#[cfg(test)]
mod tests {
    use super::Explanation;

    #[rstest::rstest]
    #[case(
        503,
        "error trying to reach service: dial tcp 10.0.0.1:80: connect: connection refused",
        Explanation::Refused
    )]
    #[case(
        503,
        "error trying to reach service: dial tcp 10.0.0.1:80: connect: no route to host",
        Explanation::Refused
    )]
    #[case(
        503,
        "error trying to reach service: tls: first record does not look like a TLS handshake",
        Explanation::Connected
    )]
    #[case(403, "Forbidden", Explanation::Connected)]
    #[case(401, "Unauthorized", Explanation::Unclear)]
    #[case(404, r#"pods "a" not found"#, Explanation::Unclear)]
    #[case(
        403,
        r#"pods "a" is forbidden: User "b" cannot get resource "pods/proxy""#,
        Explanation::Forbidden
    )]
    #[case(429, "Too many requests, please try again later.", Explanation::Untried)]
    fn only_an_answer_from_the_pod_counts(
        #[case] code: u16,
        #[case] message: &str,
        #[case] expected: Explanation,
    ) {
        assert_eq!(super::outcome(code, message), expected);
    }
}
