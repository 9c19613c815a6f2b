//! One HTTP request through the API server's proxy, for a server that listens on its pod's address alone.
//! A port forward reaches only the pod's loopback.

use http::header::{AUTHORIZATION, HOST, LOCATION};
use http_body_util::{BodyExt, Limited};
use kube::core::Status;

use super::dial::Target;
use super::message::{HttpRequest, HttpResponse};
use super::message::{MOST_BYTES, Sent};
use crate::Result;
use crate::base::error::causes;
use crate::state::Scope;

pub(super) async fn send(scope: &Scope, target: &Target, request: &HttpRequest) -> Result<Sent> {
    // The API server would take these for its own.
    if request.has_header(&AUTHORIZATION) || request.has_header(&HOST) {
        return Ok(Sent::Refused);
    }
    let prefix = format!("/api/v1/namespaces/{}/pods/{}:{}/proxy", scope.namespace, target.pod, target.port);
    let (mut head, body) = request.build(&target.host)?.into_parts();
    head.headers.remove(HOST);
    head.uri = format!("{prefix}{}", head.uri).parse().unwrap_or_default();
    let body = body.into_inner().unwrap_or_default().to_vec();
    let exchange = async {
        let (head, body) =
            scope.api.client.send(http::Request::from_parts(head, body.into())).await?.into_parts();
        Ok::<_, tower::BoxError>((head, Limited::new(body, MOST_BYTES).collect().await?.to_bytes()))
    };
    let (mut head, body) = match exchange.await {
        Ok(response) => response,
        Err(error) => return Ok(Sent::Broken(causes(&*error))),
    };
    let is_of_api_server = |status: &Status| status.is_failure() && status.code == head.status.as_u16();
    if let Some(status) = serde_json::from_slice(&body).ok().filter(is_of_api_server) {
        let has_connected = status.code >= 500 && !status.message.contains("dial tcp");
        return Ok(if has_connected { Sent::Broken(status.message) } else { Sent::Refused });
    }
    // The proxy has made redirects and the links of a page lead through itself.
    let location =
        head.headers.get(LOCATION).and_then(|it| it.to_str().ok()?.split_once(&prefix)?.1.parse().ok());
    head.headers.extend(location.map(|it| (LOCATION, it)));
    let body = str::from_utf8(&body).map_or_else(|_| body.to_vec(), |text| text.replace(&prefix, "").into());
    Ok(Sent::Answered(HttpResponse::new(head, body)))
}
