//! The proxy of one operator, or of a test's own clients, and the way of each request through it.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::faults::Faults;
use super::injection::Effect;
use super::message::{self, Answered, Asked, Reply};
use super::refusals;
use super::request::Request;
use super::rivals::Rivals;
use super::traffic::Traffic;
use crate::Context;
use crate::api::{Api, refusal};
use crate::base::sync::{Flag, locked};
use crate::host::announce;
use crate::isolation::Origin;
use crate::state::TestState;
use crate::timeline::{ControllerRecord, Fields, Object, WriteRecord};

/// How long kindtest's own requests on behalf of the proxy may take.
const OWN_REQUESTS: std::time::Duration = std::time::Duration::from_mins(1);

pub(crate) struct Proxy {
    pub(super) test: Arc<TestState>,
    pub(super) traffic: Arc<Traffic>,
    pub record: Arc<Mutex<ControllerRecord>>,
    /// It has the operator's identity.
    pub(super) server: kube::Client,
    pub(super) caller: Caller,
    life: Mutex<Arc<Life>>,
    /// The paths of the Leases that the operator has created.
    pub(super) leases: Mutex<Vec<String>>,
    rivals: Rivals,
}

/// Whose requests they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    /// The test's own clients and programs. They get no faults, and only neighbours' custom kinds are hidden from them.
    Test,
    /// As `Test`, for the Helm of a chart, whose turns have been taken beforehand.
    Helm {
        /// Also the kinds of those that the test has not named.
        finds_installs: bool,
    },
    /// The test command of a run. It gets no faults, and sees no neighbour.
    Command,
    Operator,
    OperatorOfWholeCluster,
}

impl Caller {
    /// Whether it finds a custom kind of that origin. Most callers are told later that they lean on an install.
    pub(super) fn finds(self, origin: Origin) -> bool {
        match origin {
            Origin::Own => true,
            Origin::UnnamedInstall => self != Self::Helm { finds_installs: false },
            Origin::Neighbour => self == Self::OperatorOfWholeCluster,
        }
    }

    pub(super) fn is_the_tests(self) -> bool {
        matches!(self, Self::Test | Self::Helm { .. } | Self::Command)
    }
}

/// From one start of an operator to its crash or its stop.
#[derive(Default)]
pub(crate) struct Life {
    pub ended: CancellationToken,
    /// It has made a request, or served one of the API server's.
    pub is_up: Flag,
    pub has_met_fault: Flag,
    /// Its id, if it is a program.
    pub process: OnceLock<u32>,
}

impl Proxy {
    /// `server` must belong to the namespace's thread.
    pub fn new(
        test: &Arc<TestState>,
        traffic: &Arc<Traffic>,
        name: &str,
        server: kube::Client,
        caller: Caller,
    ) -> Arc<Self> {
        let record = ControllerRecord {
            name: name.to_owned(),
            from: test.recorder.now(),
            ..ControllerRecord::default()
        };
        Arc::new(Self {
            test: test.clone(),
            traffic: traffic.clone(),
            record: Arc::new(Mutex::new(record)),
            server,
            caller,
            life: Mutex::default(),
            leases: Mutex::default(),
            rivals: Rivals::default(),
        })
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
        let life = Arc::new(Life { ended: stop.child_token(), ..Life::default() });
        *locked(&self.life) = life.clone();
        self.traffic.activity.begin_anew();
        life
    }

    /// What the earlier version was refused says nothing of the new one, and only the new one gets faults.
    pub fn begin_new_version(&self) {
        let mut record = locked(&self.record);
        record.refusals.clear();
        record.denials.clear();
        self.faults().inspect(|faults| faults.set_paused(false));
    }

    pub fn crash(&self, why: &str) {
        self.say(&format!("kindtest crashed it {why}"));
        locked(&self.life).ended.cancel();
    }

    pub fn life(&self) -> Arc<Life> {
        locked(&self.life).clone()
    }

    /// The API server has called a webhook of its. For some operators that is all their work.
    pub fn note_call(&self) {
        self.life().is_up.raise();
        locked(&self.record).has_served_webhook = true;
    }

    pub fn is_running(&self) -> bool {
        locked(&self.record).to.is_none()
    }

    /// Whether it has made a request since its last start.
    pub fn is_up(&self) -> bool {
        let life = locked(&self.life);
        life.is_up.is_raised() && !life.ended.is_cancelled()
    }

    /// With the test's own rights.
    pub(super) fn api(&self) -> Api {
        self.test.api.under(&Context::new().with_timeout(OWN_REQUESTS))
    }

    /// Enters a fault in its log.
    pub(super) fn tell_of_fault(&self, line: &str) {
        self.life().has_met_fault.raise();
        self.say(line);
    }

    /// Enters something that kindtest has done to the operator in its log, and on the timeline.
    pub fn say(&self, line: &str) {
        let mut record = locked(&self.record);
        record.print(line);
        record.interventions.push((self.test.recorder.now(), line.to_owned()));
    }

    /// Those of the round, if this is a round and the caller is one that gets faults.
    pub(super) fn faults(&self) -> Option<&Arc<Faults>> {
        self.traffic.faults.get().filter(|_| !self.caller.is_the_tests())
    }

    /// `object` is the content of the reply, if that has been read.
    pub(super) fn note_write(&self, request: &Request, status: u16, object: &Value) {
        if request.is_routine() {
            return;
        }
        locked(&self.record).writes.push(WriteRecord {
            at: self.test.recorder.now(),
            request: request.to_string(),
            resource: request.main_resource(),
            namespace: request.namespace.clone().unwrap_or_default(),
            name: request.name.as_deref().unwrap_or(object.name()).to_owned(),
            status,
        });
    }

    pub fn warn(&self, warning: String) {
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
        if self.caller == Caller::Command {
            life.is_up.raise();
        }
        let Some(request) = Request::of(asked.method(), asked.uri()) else {
            return Box::pin(self.discover(asked)).await;
        };
        let mut request = request.with_body(asked.body());
        Box::pin(self.keep_from_hidden_kind(&mut request, &mut asked)).await?;
        if self.caller.is_the_tests() || request.is_write() {
            self.traffic.note_definition(&request);
        }
        if matches!(self.caller, Caller::Test | Caller::Helm { .. }) {
            return Box::pin(self.answer_test(&request, asked, &life)).await;
        } else if let Some(refusal) = message::refusal_of_websocket(&asked, &request) {
            return Ok(refusal);
        }
        life.is_up.raise();
        message::ask_for_json(&mut asked, &request);
        if self.caller == Caller::Command {
            return Box::pin(self.answer_command(&request, asked, &life)).await;
        }
        self.traffic.activity.note_request(&request);
        let activity = &self.traffic.activity;
        let under_way = if request.stores() { &activity.writes_under_way } else { &activity.reads_under_way };
        let _under_way = (!request.is_routine()).then(|| under_way.add());
        for warning in self.rivals.warnings(&self.test, &request).await {
            self.warn(warning);
        }

        let injected = self.traffic.injections.take(&request);
        match injected {
            Some(Effect::Refuse(status)) => return Ok(self.refuse(&request, status)),
            Some(Effect::Lose) => {
                self.tell_of_fault(&format!("kindtest lost {request}"));
                return Err(message::broken("a test has lost the request"));
            }
            Some(Effect::Delay(delay)) => {
                self.tell_of_fault(&format!("kindtest delayed {request}"));
                tokio::time::sleep(delay).await;
            }
            Some(Effect::LoseReply) | None => {}
        }
        let reply = if let Some(refusal) = Box::pin(self.refusal_to_reach_neighbour(&request, &asked)).await?
        {
            refusal
        } else if request.stores() {
            Box::pin(self.write(&request, asked, &life)).await?
        } else {
            Box::pin(self.read(&request, &asked)).await?
        };
        if injected == Some(Effect::LoseReply) { Err(self.lose_reply(&request)) } else { Ok(reply) }
    }

    async fn answer_test(self: &Arc<Self>, request: &Request, mut asked: Asked, life: &Life) -> Answered {
        if let Some(refusal) = Box::pin(self.refusal_to_reach_neighbour(request, &asked)).await? {
            return Ok(refusal);
        } else if request.is_about_definitions() && !request.is_write() {
            message::accept_json(&mut asked);
            return Box::pin(self.read(request, &asked)).await;
        } else if !request.stores() || self.caller != Caller::Test {
            return self.forward(&asked).await;
        }
        let _on_its_way = self.test.tasks.admit_write().await.ok_or("the test has ended")?;
        message::ask_for_json(&mut asked, request);
        match self.prepare(request, &mut asked, life).await? {
            Ok(effect) => self.account_for(request, effect, self.forward(&asked).await?).await,
            Err(refusal) => Ok(refusal),
        }
    }

    pub(super) async fn forward(&self, asked: &Asked) -> Answered {
        Ok(self.server.send(message::for_server(asked)).await?.map(message::streamed))
    }

    pub(super) fn refuse(&self, request: &Request, status: u16) -> Reply {
        self.tell_of_fault(&format!("kindtest refused {request} with {status}"));
        if request.stores() {
            self.note_write(request, status, &Value::Null);
        }
        message::status(status, "refused by a crash test")
    }

    pub(super) fn lose_reply(&self, request: &Request) -> tower::BoxError {
        self.tell_of_fault(&format!("kindtest lost the reply to {request}"));
        message::broken("a crash test has lost the reply")
    }

    /// Sends it, and records the right that it has used or why it has failed.
    pub(super) async fn send(&self, request: &Request, asked: &Asked) -> Answered {
        let failed = |why: &dyn std::fmt::Display| {
            locked(&self.record)
                .note_failure(format!("{request} {}: {why}", request.name.as_deref().unwrap_or("*")));
        };
        let reply = self.forward(asked).await.inspect_err(|error| failed(error))?;
        let code = reply.status().as_u16();
        if code < 400 {
            let mut record = locked(&self.record);
            record.rights.insert(request.to_string());
            record.refusals.retain(|refusal| !refusals::is_overcome_by(refusal, request, None));
            return Ok(reply);
        }
        let (reply, status): (_, Value) = message::read(reply).await?;
        if let Some(refusal) = refusals::lasting(request, asked, code, &status, self.test.recorder.now()) {
            locked(&self.record).note_refusal(refusal);
        }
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
