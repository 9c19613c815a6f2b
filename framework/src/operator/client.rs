//! The client that a controller is given. It records what the controller asks, and injects faults.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use kube::client::Body;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::faults::{Fault, Faults};
use super::host::Host;
use super::request::Request;
use super::rivals;
use super::tasks::Task;
use crate::api::refusal;
use crate::cluster::announce;
use crate::sync::locked;
use crate::timeline::{ControllerRecord, Fields};

pub(super) struct Observer {
    pub host: Arc<Host>,
    record: Arc<Mutex<ControllerRecord>>,
    /// With the token that crashes the controller.
    faults: Option<(Arc<Faults>, CancellationToken)>,
    watched: Mutex<HashSet<String>>,
}

pub(super) fn observed(client: kube::Client, observer: Observer) -> kube::Client {
    let (namespace, observer) = (client.default_namespace().to_owned(), Arc::new(observer));
    let send = move |request| {
        let (client, observer) = (client.clone(), observer.clone());
        async move { observer.send(&client, request).await }
    };
    kube::Client::new(tower::service_fn(send), namespace)
}

impl Host {
    /// Runs a controller that has the test's own rights, and may return.
    pub fn spawn<F>(self: &Arc<Self>, controller: impl FnOnce(kube::Client) -> F + Send + 'static) -> Task
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let observer = Observer::new(self.clone(), Arc::default(), None);
        self.tasks.spawn(&self.test, self.context(), async move {
            let client = observer.host.client();
            controller(observed(client, observer)).await;
        })
    }
}

impl Observer {
    pub fn new(
        host: Arc<Host>,
        record: Arc<Mutex<ControllerRecord>>,
        faults: Option<(Arc<Faults>, CancellationToken)>,
    ) -> Self {
        Self { host, record, faults, watched: Mutex::default() }
    }

    async fn send(
        &self,
        client: &kube::Client,
        mut http: http::Request<Body>,
    ) -> Result<http::Response<Body>, BoxError> {
        let Some(request) = Request::of(http.method(), http.uri()) else {
            return Ok(client.send(http).await?);
        };
        self.warn_of_rivals(&request).await;
        let faults = self.faults.as_ref().filter(|_| request.is_write());
        if let Some((_, crashed)) = faults.filter(|(_, crashed)| crashed.is_cancelled()) {
            return halt(crashed).await;
        }
        let faults = faults.filter(|(faults, _)| !faults.is_over());
        if let Some((faults, _)) = faults.filter(|(faults, _)| faults.may_refuse(&request))
            && let Some(reply) = foresee(client, &request, &mut http).await?
            && let Some(code) = faults.refusal(&request, &reply)
        {
            locked(&self.record).print(&format!("kindtest refused {request} with {code}"));
            let reason = if code == 409 { "Conflict" } else { "InternalError" };
            let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": "refused by a crash test"});
            return Ok(http::Response::builder()
                .status(code)
                .body(status.to_string().into_bytes().into())?);
        }

        let failed = |why: &dyn std::fmt::Display| {
            locked(&self.record)
                .note_failure(format!("{request} {}: {why}", request.name.as_deref().unwrap_or("*")));
        };
        let response = client.send(http).await.inspect_err(|error| failed(error))?;
        let code = response.status().as_u16();
        // A watch or an upgraded connection has no end to read up to.
        if code < 400 && (faults.is_none() || code == 101) {
            locked(&self.record).rights.insert(request.to_string());
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.collect_bytes().await?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if refusal::lacks_rights(code, reply["message"].text()) {
            locked(&self.record).note_denial(request.to_string(), reply["message"].text());
        } else {
            locked(&self.record).rights.insert(request.to_string());
            // Controllers look whether something exists all the time.
            if code >= 400 && (code, request.verb) != (404, "get") {
                failed(&format_args!("{code} {}", reply["message"].text()));
            }
        }
        match faults
            .filter(|_| code < 400)
            .and_then(|(faults, crashed)| Some((faults.written(&request, &reply)?, crashed)))
        {
            Some((Fault::Crash, crashed)) => {
                locked(&self.record).print(&format!("kindtest crashed it after {request}"));
                halt(crashed).await
            }
            Some(_) => {
                locked(&self.record).print(&format!("kindtest lost the reply to {request}"));
                Err(std::io::Error::new(
                    std::io::ErrorKind::ConnectionReset,
                    "a crash test has lost the reply",
                )
                .into())
            }
            None => Ok(http::Response::from_parts(head, body.into())),
        }
    }

    async fn warn_of_rivals(&self, request: &Request) {
        if matches!(request.verb, "list" | "watch") && locked(&self.watched).insert(request.resource()) {
            for warning in rivals::warnings(&self.host.cluster, &self.host.scope.namespace, request).await {
                announce(&format!("warning: {warning}"));
                locked(&self.record).warnings.push(warning);
            }
        }
    }
}

/// The reply that a write would get, or `None` if its object exists already or is gone. Operators make such
/// writes, and writes that change nothing, all the time. One of those must not use up a round's fault.
async fn foresee(
    client: &kube::Client,
    request: &Request,
    http: &mut http::Request<Body>,
) -> Result<Option<Value>, BoxError> {
    let body = std::mem::replace(http.body_mut(), Body::empty()).collect_bytes().await?;
    *http.body_mut() = body.clone().into();
    // A delete takes its options from its body, so `dryRun` in its query would be ignored.
    let trial = if request.verb.starts_with("delete") {
        http::Request::get(http.uri().path()).body(Body::empty())?
    } else {
        let uri = format!("{}?dryRun=All&{}", http.uri().path(), http.uri().query().unwrap_or_default());
        let mut trial = http::Request::builder().method(http.method()).uri(uri).body(body.into())?;
        trial.headers_mut().clone_from(http.headers());
        trial
    };
    let (head, reply) = client.send(trial).await?.into_parts();
    let reply = serde_json::from_slice(&reply.collect_bytes().await?).unwrap_or_default();
    Ok((!matches!(head.status.as_u16(), 404 | 409)).then_some(reply))
}

/// A controller that has crashed gets no reply, and sends nothing more.
async fn halt<T>(crashed: &CancellationToken) -> T {
    crashed.cancel();
    std::future::pending().await
}
