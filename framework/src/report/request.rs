//! One HTTP request of a report.

use serde::Serialize;

use super::seconds;
use crate::base::text::{self, secrets};
use crate::timeline::RequestRecord;

/// Left out of a body that was cut, where it could hold the first part of a secret.
const UNSURE_BYTES: usize = 4096;

#[derive(Serialize)]
pub(super) struct Request {
    service: String,
    text: String,
    pod_uid: String,
    from: f64,
    to: f64,
    count: u64,
    status: Option<u16>,
    error: Option<String>,
    /// The start of the response's body.
    #[serde(skip)]
    pub body: String,
}

impl Request {
    pub fn new(request: &RequestRecord) -> Self {
        let body = String::from_utf8_lossy(&request.body);
        let mut body = secrets::hide(&body).into_owned();
        if request.body.len() < request.body_size {
            body.truncate(body.floor_char_boundary(body.len().saturating_sub(UNSURE_BYTES)));
            body = format!("{body}\n[... the body had {} bytes ...]", request.body_size);
        }
        Self {
            service: request.service.clone(),
            text: text::quoted(&request.text),
            pod_uid: request.pod_uid.clone(),
            from: seconds(request.from),
            to: seconds(request.to),
            count: request.count,
            status: request.outcome.as_ref().ok().copied(),
            error: request.outcome.as_ref().err().map(|why| text::line(why)),
            body,
        }
    }
}
