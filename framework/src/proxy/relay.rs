//! One operator's proxy, and the way of each request through it.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::injection::Effect;
use super::message::{self, Answered, Asked, Reply};
use super::request::Request;
use super::rivals::Rivals;
use super::traffic::Traffic;
use crate::api::{Api, connect, refusal};
use crate::base::sync::{Flag, locked};
use crate::host::announce;
use crate::state::TestState;
use crate::timeline::{ControllerRecord, Fields};
use crate::{Context, Result};

/// How long kindtest's own requests on behalf of the proxy may take.
const OWN_REQUESTS: std::time::Duration = std::time::Duration::from_mins(1);

pub(crate) struct Proxy {
    pub(super) test: Arc<TestState>,
    pub(super) traffic: Arc<Traffic>,
    pub record: Arc<Mutex<ControllerRecord>>,
    /// It has the operator's identity.
    pub(super) server: kube::Client,
    pub sees_whole_cluster: bool,
    life: Mutex<Arc<Life>>,
    /// The paths of the Leases that the operator has created.
    pub(super) leases: Mutex<Vec<String>>,
    rivals: Rivals,
}

/// From one start of an operator to its crash or its stop.
#[derive(Default)]
pub(crate) struct Life {
    pub ended: CancellationToken,
    has_asked: Flag,
}

impl Proxy {
    /// Call it on the namespace's thread.
    pub fn new(
        test: &Arc<TestState>,
        traffic: &Arc<Traffic>,
        name: &str,
        config: kube::Config,
        sees_whole_cluster: bool,
    ) -> Result<Arc<Self>> {
        let record = ControllerRecord {
            name: name.to_owned(),
            from: test.recorder.now(),
            ..ControllerRecord::default()
        };
        Ok(Arc::new(Self {
            test: test.clone(),
            traffic: traffic.clone(),
            record: Arc::new(Mutex::new(record)),
            server: connect::client(config)?,
            sees_whole_cluster,
            life: Mutex::default(),
            leases: Mutex::default(),
            rivals: Rivals::default(),
        }))
    }

    /// Call it before each start. It also removes the Leases of the last life, which would hold the next up for 15 s.
    pub async fn next_life(&self, stop: &CancellationToken) -> Arc<Life> {
        let leases = std::mem::take(&mut *locked(&self.leases));
        for path in leases {
            let delete = http::Request::delete(path).body(kube::client::Body::empty());
            drop(
                futures::future::OptionFuture::from(delete.ok().map(|it| self.test.api.client.send(it)))
                    .await,
            );
        }
        let life = Arc::new(Life { ended: stop.child_token(), has_asked: Flag::default() });
        *locked(&self.life) = life.clone();
        self.traffic.activity.begin_anew();
        life
    }

    pub fn crash(&self, why: &str) {
        self.say(&format!("kindtest crashed it {why}"));
        locked(&self.life).ended.cancel();
    }

    pub fn is_running(&self) -> bool {
        locked(&self.record).to.is_none()
    }

    /// Whether it has made a request since its last start.
    pub fn is_up(&self) -> bool {
        let life = locked(&self.life);
        life.has_asked.is_raised() && !life.ended.is_cancelled()
    }

    /// With the test's own rights.
    pub(super) fn api(&self) -> Api {
        self.test.api.under(&Context::new().with_timeout(OWN_REQUESTS))
    }

    pub(super) fn say(&self, line: &str) {
        locked(&self.record).print(line);
    }

    pub(super) fn warn(&self, warning: String) {
        let mut record = locked(&self.record);
        if !record.warnings.contains(&warning) {
            announce(&format!("warning: {warning}"));
            record.warnings.push(warning);
        }
    }

    /// An error stands for a broken connection.
    pub(super) async fn answer(self: Arc<Self>, life: Arc<Life>, mut asked: Asked) -> Answered {
        if life.ended.is_cancelled() {
            return Err(message::broken("the operator has ended"));
        }
        let Some(request) = Request::of(asked.method(), asked.uri()) else {
            return Ok(self.server.send(message::for_server(&asked)).await?.map(message::streamed));
        };
        life.has_asked.raise();
        message::ask_for_json(&mut asked, &request);
        self.traffic.activity.note_request(&request);
        let _under_way =
            (request.stores() && !request.is_routine()).then(|| self.traffic.activity.writes_under_way.add());
        for warning in self.rivals.warnings(&self.test, &request).await {
            self.warn(warning);
        }

        let injected = self.traffic.injections.take(&request);
        match injected {
            Some(Effect::Refuse(status)) => return Ok(self.refuse(&request, status)),
            Some(Effect::Lose) => {
                self.say(&format!("kindtest lost {request}"));
                return Err(message::broken("a test has lost the request"));
            }
            Some(Effect::Delay(delay)) => {
                self.say(&format!("kindtest delayed {request}"));
                tokio::time::sleep(delay).await;
            }
            Some(Effect::LoseReply) | None => {}
        }
        let reply = if let Some(refusal) = Box::pin(self.refusal_to_reach_neighbour(&request)).await? {
            refusal
        } else if request.stores() {
            Box::pin(self.write(&request, &asked, &life)).await?
        } else {
            Box::pin(self.read(&request, &asked)).await?
        };
        if injected == Some(Effect::LoseReply) { Err(self.lose_reply(&request)) } else { Ok(reply) }
    }

    pub(super) fn refuse(&self, request: &Request, status: u16) -> Reply {
        self.say(&format!("kindtest refused {request} with {status}"));
        message::status(status, "refused by a crash test")
    }

    pub(super) fn lose_reply(&self, request: &Request) -> tower::BoxError {
        self.say(&format!("kindtest lost the reply to {request}"));
        message::broken("a crash test has lost the reply")
    }

    /// Sends it, and records the right that it has used or why it has failed.
    pub(super) async fn send(&self, request: &Request, asked: &Asked) -> Answered {
        let failed = |why: &dyn std::fmt::Display| {
            locked(&self.record)
                .note_failure(format!("{request} {}: {why}", request.name.as_deref().unwrap_or("*")));
        };
        let reply = self
            .server
            .send(message::for_server(asked))
            .await
            .inspect_err(|error| failed(error))?
            .map(message::streamed);
        let code = reply.status().as_u16();
        if code < 400 {
            locked(&self.record).rights.insert(request.to_string());
            return Ok(reply);
        }
        let (reply, status): (_, Value) = message::read(reply).await?;
        if refusal::lacks_rights(code, status["message"].text()) {
            locked(&self.record).note_denial(request.to_string(), status["message"].text());
        } else {
            locked(&self.record).rights.insert(request.to_string());
            // Controllers look whether something exists all the time.
            if (code, request.verb) != (404, "get") {
                failed(&format_args!("{code} {}", status["message"].text()));
            }
        }
        Ok(reply)
    }
}
