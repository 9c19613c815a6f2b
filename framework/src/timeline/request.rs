//! The test's HTTP requests to Services.

use std::time::Duration;

use super::Timeline;

/// How much of a response's body is kept, and for how many of the latest requests.
const BODY_BYTES: usize = 16 << 10;
const MOST_BODIES: usize = 200;

/// One request, or several alike in a row that ended alike. Its own headers and body are not kept, since
/// they may hold credentials.
pub(crate) struct RequestRecord {
    pub service: String,
    /// Such as `GET /healthz`.
    pub text: String,
    pub pod_uid: String,
    pub from: Duration,
    pub to: Duration,
    pub count: u64,
    /// The response's status, or why there was none.
    pub outcome: Result<u16, String>,
    pub body: Vec<u8>,
    pub body_size: usize,
}

impl Timeline {
    /// Returns its place in `requests`.
    #[cfg_attr(not(feature = "exec"), allow(dead_code))]
    pub fn record_request(&mut self, mut request: RequestRecord, body: &[u8]) -> usize {
        (request.body, request.body_size) = (body[..body.len().min(BODY_BYTES)].to_vec(), body.len());
        let is_alike = |last: &mut RequestRecord| {
            (&last.service, &last.text, &last.pod_uid, &last.outcome)
                == (&request.service, &request.text, &request.pod_uid, &request.outcome)
        };
        if let Some(last) = self.requests.pop_if(is_alike) {
            (request.from, request.count) = (last.from, last.count + 1);
        }
        if let Some(old) = self.requests.len().checked_sub(MOST_BODIES) {
            self.requests[old].body = Vec::new();
        }
        self.requests.push(request);
        self.requests.len() - 1
    }
}
