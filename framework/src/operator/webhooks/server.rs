//! A TLS server that answers JSON with JSON.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tower::BoxError;

use super::endpoint::Endpoint;
use crate::Result;
use crate::host::panics;
use crate::state::TestState;

/// The API server sends no request this large.
const MOST_BYTES: usize = 64 << 20;

pub(super) type Handler = Arc<dyn Fn(Value) -> BoxFuture<'static, serde_json::Result<Value>> + Send + Sync>;

/// Serves until teardown, on a thread of its own, and returns the `clientConfig`.
pub(super) fn serve(test: &Arc<TestState>, endpoint: &Endpoint, handler: Handler) -> Result<Value> {
    let (listener, address) = endpoint.listen()?;
    listener.set_nonblocking(true)?;
    let tls = endpoint.certificate.acceptor()?;
    let own = test.clone();
    let run = async move {
        let Ok(listener) = tokio::net::TcpListener::from_std(listener) else { return };
        let connection = async |socket| {
            let service = hyper::service::service_fn(|request| answer(own.clone(), handler.clone(), request));
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(tls.accept(socket).await.ok()?), service)
                .await
                .ok()
        };
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => connections.extend(accepted.map(|(socket, _)| connection(socket))),
                Some(_) = connections.next() => {}
            }
        }
    };
    test.spawn(run);
    Ok(endpoint.client_config(address.port(), "/"))
}

async fn answer(
    test: Arc<TestState>,
    handler: Handler,
    request: http::Request<Incoming>,
) -> Result<http::Response<Full<Bytes>>, BoxError> {
    let review =
        serde_json::from_slice(&Limited::new(request.into_body(), MOST_BYTES).collect().await?.to_bytes())?;
    let answer = AssertUnwindSafe(async { handler(review).await }).catch_unwind().await.map_err(|_| {
        test.fail(format!("a webhook {}", panics::last().describe()));
        "the handler has panicked"
    })??;
    Ok(http::Response::builder()
        .header("content-type", "application/json")
        .body(Full::new(answer.to_string().into()))?)
}
