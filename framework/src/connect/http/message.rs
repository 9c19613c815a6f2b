//! Requests and responses.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HOST, HeaderName, HeaderValue};
use http_body_util::Full;
use hyper::body::Bytes;
use serde::de::DeserializeOwned;

use crate::base::error::Topic;
use crate::base::text;
use crate::base::text::secrets::Secrets;
use crate::base::unchecked::Receipt;
use crate::{Error, ErrorKind, Result};

/// A request to a Service. A path converts to a `GET`.
///
/// ```
/// # use kindtest::prelude::*;
/// let order = HttpRequest::post("/orders").header("Authorization", "Bearer 1").json(json!({"tea": 2}));
/// ```
#[derive(Clone)]
#[must_use]
pub struct HttpRequest {
    method: String,
    path: String,
    headers: Vec<(String, String)>,
    body: Bytes,
    is_json: bool,
    pub(super) is_checked: bool,
    pub(super) port: Option<u16>,
}

impl HttpRequest {
    /// `path` starts with a slash, and may end in a query.
    pub fn new(method: &str, path: &str) -> Self {
        Self {
            method: method.to_owned(),
            path: path.to_owned(),
            headers: Vec::new(),
            body: Bytes::new(),
            is_json: false,
            is_checked: true,
            port: None,
        }
    }

    /// A `GET`.
    pub fn get(path: &str) -> Self {
        Self::new("GET", path)
    }

    /// A `POST`.
    pub fn post(path: &str) -> Self {
        Self::new("POST", path)
    }

    /// Adds a header. Unless one is given, `Host` is the Service's name and port.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sends these bytes.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into().into(), is_json: false, ..self }
    }

    /// Sends this as `application/json`.
    pub fn json(self, body: impl Into<serde_json::Value>) -> Self {
        Self { is_json: true, ..self.body(body.into().to_string()) }
    }

    /// Sends it to this port of the Service. The default is the only port, or the one named `http`, or 80.
    pub fn port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Says that the test does not care which status it gets.
    pub fn unchecked(self) -> Self {
        Self { is_checked: false, ..self }
    }

    pub(super) fn has_header(&self, wanted: &HeaderName) -> bool {
        self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted.as_str()))
    }

    pub(in crate::connect) fn build(&self, host: &str) -> Result<http::Request<Full<Bytes>>> {
        let invalid =
            |why: &dyn fmt::Display| Error::new(ErrorKind::Usage, format!("cannot send {self}: {why}"));
        if !self.path.starts_with('/') {
            return Err(invalid(&"the path must start with a slash"));
        }
        let request = http::Request::builder().method(self.method.as_str()).uri(&self.path);
        let mut request = request.body(Full::new(self.body.clone())).map_err(|error| invalid(&error))?;
        let headers = request.headers_mut();
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header
                .ok_or_else(|| invalid(&format!("the header {name:?} has a character that HTTP forbids")))?;
            headers.append(name, value);
        }
        headers.entry(HOST).or_insert(HeaderValue::try_from(host).map_err(|error| invalid(&error))?);
        if self.is_json {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(request)
    }
}

impl From<&str> for HttpRequest {
    fn from(path: &str) -> Self {
        Self::get(path)
    }
}

/// Such as `GET /healthz`.
impl fmt::Display for HttpRequest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&text::quoted(&format!("{} {}", self.method, self.path)))
    }
}

/// Leaves out headers and body, which may hold credentials.
impl fmt::Debug for HttpRequest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "HttpRequest({self})")
    }
}

/// What a Service answered.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(api: ServiceHandle) -> kindtest::Result {
/// let orders: Vec<String> = api.get("/orders").await?.success()?.json()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct HttpResponse {
    status: http::StatusCode,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    secrets: Arc<Secrets>,
    pub(super) topic: Option<Topic>,
    pub(super) receipt: Receipt,
}

impl HttpResponse {
    pub(in crate::connect) fn new(head: http::response::Parts, body: Vec<u8>) -> Self {
        let http::response::Parts { status, headers, .. } = head;
        let headers = headers
            .iter()
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
        Self {
            status,
            headers: headers.collect(),
            body,
            secrets: Secrets::current(),
            topic: None,
            receipt: Receipt::default(),
        }
    }

    /// The status code, such as 200.
    #[must_use]
    pub fn status(&self) -> u16 {
        self.receipt.check_off();
        self.status.as_u16()
    }

    /// The first header of that name, in any case.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// All headers, with their names in lower case.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The body as it came.
    #[must_use]
    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    /// The body, with bytes that are not UTF-8 replaced.
    #[must_use]
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body as JSON.
    ///
    /// # Errors
    /// [`ErrorKind::Mismatch`], with the status and the start of the body.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        match serde_json::from_slice(&self.body) {
            Ok(value) => Ok(value),
            Err(why) => Err(self.mismatch(&format!("the response is not the JSON that was expected: {why}"))),
        }
    }

    /// Itself, if the status is from 200 to 299.
    ///
    /// # Errors
    /// [`ErrorKind::Mismatch`], with the status and the start of the body.
    #[track_caller]
    pub fn success(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.mismatch("the response is no success")) }
    }

    #[track_caller]
    fn mismatch(&self, headline: &str) -> Error {
        self.receipt.check_off();
        self.secrets
            .within(|| Error::new(ErrorKind::Mismatch, headline).details(self.describe()))
            .about(self.topic.clone())
            .at(Location::caller())
    }

    pub(super) fn describe(&self) -> Vec<String> {
        let body = self.text();
        let lines = body.lines().take(1000).map(|line| format!("| {}", text::quoted(line)));
        [vec![format!("it answered {}", self.status)], text::abridged(lines, 10)].concat()
    }
}

impl fmt::Debug for HttpResponse {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "HttpResponse({})", self.secrets.within(|| self.describe()).join("\n"))
    }
}

pub(super) const MOST_BYTES: usize = 64 << 20;

pub(super) enum Sent {
    Answered(HttpResponse),
    /// The server has seen nothing of the request.
    Refused,
    Broken(String),
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::another_host(HttpRequest::get("http://example.com/"), "must start with a slash")]
    #[case::a_second_request(HttpRequest::get("/ HTTP/1.1\r\n"), "invalid uri")]
    #[case::a_second_header(HttpRequest::get("/").header("a", "b\r\nc: d"), "header \"a\"")]
    #[case::a_bad_method(HttpRequest::new("GET /", "/"), "invalid HTTP method")]
    fn text_cannot_change_where_a_request_goes(#[case] request: HttpRequest, #[case] why: &str) {
        let error = request.build("site").unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(why), "{error}");
    }

    #[test]
    fn a_given_header_replaces_the_default() {
        let request = HttpRequest::post("/").header("Host", "shop.example").json(1).build("site").unwrap();
        assert_eq!(
            [&request.headers()[HOST], &request.headers()[CONTENT_TYPE]],
            ["shop.example", "application/json"]
        );
    }
}
