//! One HTTP request over a port forward.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;

use super::dial::Target;
use super::message::{HttpRequest, HttpResponse, MOST_BYTES, Sent};
use super::proxy;
use crate::Result;
use crate::base::error::causes;
use crate::connect::forward::{self, Tunnel};
use crate::state::Scope;

/// The kubelet says why a connection failed only after it has closed it.
const EXCUSE: Duration = Duration::from_secs(1);

pub(super) async fn send(scope: &Scope, target: &Target, request: &HttpRequest) -> Result<Sent> {
    match forwarded(scope, target, request).await? {
        Sent::Refused => proxy::send(scope, target, request).await,
        sent => Ok(sent),
    }
}

async fn forwarded(scope: &Scope, target: &Target, request: &HttpRequest) -> Result<Sent> {
    let request = request.build(&target.host)?;
    let mut tunnel = match forward::open(scope, &target.pod, target.port).await {
        // The pod has just been deleted.
        Err(error) if error.code() == Some(404) => return Ok(Sent::Refused),
        tunnel => tunnel?,
    };
    let Tunnel { stream, failure, .. } = &mut tunnel;
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let receive = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MOST_BYTES).collect().await?;
            Ok::<_, tower::BoxError>(HttpResponse::new(head, body.to_bytes().into()))
        };
        let drive = async {
            drop(connection.await);
            std::future::pending().await
        };
        tokio::select! { received = receive => received, never = drive => never }
    };
    let refusal = async {
        if !failure.await.is_some_and(|why| is_refusal(&why)) {
            std::future::pending::<()>().await;
        }
    };
    tokio::pin!(refusal);
    Ok(tokio::select! {
        () = &mut refusal => Sent::Refused,
        exchanged = exchange => match exchanged {
            Ok(response) => Sent::Answered(response),
            Err(error) => tokio::time::timeout(EXCUSE, refusal).await.map_or_else(|_| Sent::Broken(causes(&*error)), |()| Sent::Refused),
        },
    })
}

pub(super) async fn listens_on_loopback(scope: &Scope, target: &Target) -> bool {
    let Ok(Ok(mut tunnel)) =
        tokio::time::timeout(2 * EXCUSE, forward::open(scope, &target.pod, target.port)).await
    else {
        return false;
    };
    tokio::time::timeout(EXCUSE, &mut tunnel.failure).await.is_err()
}

fn is_refusal(why: &str) -> bool {
    why.contains("connection refused")
}
