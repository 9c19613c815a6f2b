//! Requests and replies, as the proxy passes them on.

use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING, UPGRADE,
};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes};
use serde_json::{Value, json};
use tower::BoxError;

use super::request::Request;

/// The API server takes no request nearly this large.
const MOST_BYTES: usize = 64 << 20;

pub(crate) type Asked = http::Request<Bytes>;
pub(crate) type Stream = UnsyncBoxBody<Bytes, BoxError>;
pub(crate) type Reply = http::Response<Stream>;
pub(crate) type Answered = Result<Reply, BoxError>;

pub(crate) fn impersonates(headers: &http::HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().starts_with("impersonate-"))
}

pub(crate) async fn whole<B>(request: http::Request<B>) -> Result<Asked, BoxError>
where
    B: Body<Error: Into<BoxError>>,
{
    let (head, body) = request.into_parts();
    Ok(Asked::from_parts(head, Limited::new(body, MOST_BYTES).collect().await?.to_bytes()))
}

/// A copy without the headers that belong to the connection with the proxy.
pub(crate) fn for_server(asked: &Asked) -> http::Request<kube::client::Body> {
    let mut request = asked.clone().map(kube::client::Body::from);
    for header in [HOST, AUTHORIZATION, ACCEPT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING] {
        request.headers_mut().remove(header);
    }
    request
}

/// The same request for another URL.
pub(crate) fn redirected(asked: &Asked, url: &str) -> Result<Asked, BoxError> {
    let mut asked = asked.clone();
    *asked.uri_mut() = url.parse()?;
    Ok(asked)
}

/// The same request with that object for its body. JSON is YAML too, so an apply stays one.
pub(crate) fn set_object(asked: &mut Asked, object: &Value) {
    *asked.body_mut() = object.to_string().into();
    if !is_apply(asked) {
        asked.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    }
}

/// A client may ask for a table, or for metadata alone.
pub(crate) fn plain(asked: &Asked) -> Asked {
    let mut asked = asked.clone();
    change_accepted(&mut asked, |_| "application/json".to_owned());
    asked
}

pub(crate) fn ask_for_json(asked: &mut Asked, request: &Request) {
    if request.subresource.as_deref() != Some("proxy") {
        accept_json(asked);
    }
}

/// A Go client asks for protobuf, but takes JSON all the same.
pub(crate) fn accept_json(asked: &mut Asked) {
    let others = ["vnd.kubernetes.protobuf", "cbor-seq", "cbor", "yaml"];
    change_accepted(asked, |accepted| {
        others.iter().fold(accepted.to_owned(), |text, it| text.replace(it, "json"))
    });
}

/// The proxy could not look into a watch over a WebSocket. fabric8 falls back to plain HTTP on a 200 that has ended.
pub(crate) fn refusal_of_websocket(asked: &Asked, request: &Request) -> Option<Reply> {
    let is_one = request.verb == "watch" && asked.headers().contains_key(UPGRADE);
    is_one.then(|| status(200, "kindtest serves watches over plain HTTP, and not over a WebSocket"))
}

pub(crate) fn is_apply(asked: &Asked) -> bool {
    let content_type = asked.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type.is_some_and(|value| value.contains("apply-patch"))
}

pub(crate) fn accepted(asked: &Asked) -> &str {
    asked.headers().get(ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or("*/*")
}

pub(crate) fn change_accepted(asked: &mut Asked, change: impl FnOnce(&str) -> String) {
    if let Ok(changed) = change(accepted(asked)).parse() {
        asked.headers_mut().insert(ACCEPT, changed);
    }
}

pub(crate) fn streamed(body: kube::client::Body) -> Stream {
    body.map_err(BoxError::from).boxed_unsync()
}

pub(crate) fn full(bytes: impl Into<Bytes>) -> Stream {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

/// Reads it to its end, and returns it with its content, which is null unless it is JSON.
pub(crate) async fn read(reply: Reply) -> Result<(Reply, Value), BoxError> {
    let (head, body) = reply.into_parts();
    let bytes = body.collect().await?.to_bytes();
    let content = serde_json::from_slice(&bytes).unwrap_or_default();
    Ok((Reply::from_parts(head, full(bytes)), content))
}

pub(crate) fn with_body(reply: Reply, body: Stream) -> Reply {
    let mut reply = reply.map(|_| body);
    reply.headers_mut().remove(CONTENT_LENGTH);
    reply
}

/// A failure as the API server would word it.
pub(crate) fn status(code: u16, message: &str) -> Reply {
    let status = http::StatusCode::from_u16(code).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    let reason = match code {
        410 => "Expired".to_owned(),
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        504 => "Timeout".to_owned(),
        _ => status.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    let body = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message});
    let mut reply = Reply::new(full(body.to_string()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    reply
}

pub(crate) fn broken(why: &'static str) -> BoxError {
    std::io::Error::new(std::io::ErrorKind::ConnectionReset, why).into()
}
