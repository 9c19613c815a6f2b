//! The writes of a controller, and the one fault of a crash test's round.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Mutex;

use serde_json::Value;

use super::request::Request;
use crate::sync::locked;
use crate::timeline::Object;

/// The `ordinal`-th write with that verb to that resource, counting only those that changed something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Write {
    verb: String,
    resource: String,
    ordinal: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Crash,
    Refusal(u16),
    LostReply,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Round {
    fault: Fault,
    write: Write,
}

const FAULTS: [(&str, Fault); 4] = [
    ("crash", Fault::Crash),
    ("409", Fault::Refusal(409)),
    ("500", Fault::Refusal(500)),
    ("lost", Fault::LostReply),
];

/// Shared by all controllers of one namespace, through their restarts.
pub(crate) struct Faults {
    round: Option<Round>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    writes: Vec<Write>,
    counts: HashMap<(&'static str, String), usize>,
    /// The UID and resource version in each reply. A write that gives one again has changed nothing.
    versions: HashSet<(String, u64)>,
    has_fired: bool,
}

impl Faults {
    /// Without a round, it only records.
    pub fn new(round: Option<Round>) -> Self {
        Self { round, state: Mutex::default() }
    }

    /// A round for each fault of each write so far.
    pub fn rounds(&self) -> Vec<Round> {
        locked(&self.state)
            .writes
            .iter()
            .flat_map(|write| FAULTS.map(|(_, fault)| Round { fault, write: write.clone() }))
            .collect()
    }

    pub fn has_fired(&self) -> bool {
        locked(&self.state).has_fired
    }

    /// The status with which to refuse this write, rather than send it.
    pub(super) fn refusal(&self, request: &Request) -> Option<u16> {
        let (mut state, Fault::Refusal(code)) = (locked(&self.state), self.round.as_ref()?.fault) else {
            return None;
        };
        let write = state.next(request);
        self.fire(&mut state, &write).map(|_| code)
    }

    /// Notes a write that has succeeded, and returns the fault that is due after it.
    pub(super) fn written(&self, request: &Request, reply: &Value) -> Option<Fault> {
        let mut state = locked(&self.state);
        let is_new = state.versions.insert((reply.uid().to_owned(), reply.resource_version()));
        if !is_new && matches!(request.verb, "patch" | "update") {
            return None;
        }
        let write = state.next(request);
        state.counts.insert((request.verb, request.resource()), write.ordinal);
        state.writes.push(write.clone());
        self.round.as_ref().filter(|round| !matches!(round.fault, Fault::Refusal(_)))?;
        self.fire(&mut state, &write)
    }

    fn fire(&self, state: &mut State, write: &Write) -> Option<Fault> {
        let round = self.round.as_ref().filter(|round| round.write == *write && !state.has_fired)?;
        state.has_fired = true;
        Some(round.fault)
    }
}

impl State {
    fn next(&self, request: &Request) -> Write {
        let ordinal = self.counts.get(&(request.verb, request.resource())).map_or(1, |count| count + 1);
        Write { verb: request.verb.to_owned(), resource: request.resource(), ordinal }
    }
}

impl Round {
    /// Such as `crash:create:configmaps:1`.
    pub fn id(&self) -> String {
        let (Write { verb, resource, ordinal }, name) =
            (&self.write, FAULTS.iter().find(|it| it.1 == self.fault));
        format!("{}:{verb}:{resource}:{ordinal}", name.map_or("", |it| it.0))
    }

    pub fn parse(id: &str) -> Option<Self> {
        let [fault, verb, resource, ordinal] = id.split(':').collect::<Vec<_>>()[..] else { return None };
        let write =
            Write { verb: verb.to_owned(), resource: resource.to_owned(), ordinal: ordinal.parse().ok()? };
        Some(Self { fault: FAULTS.iter().find(|it| it.0 == fault)?.1, write })
    }
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Write { verb, resource, ordinal } = &self.write;
        let write = format!("{verb} {resource} #{ordinal}");
        match self.fault {
            Fault::Crash => write!(out, "a crash after {write}"),
            Fault::Refusal(code) => write!(out, "{write} refused with {code}"),
            Fault::LostReply => write!(out, "the reply to {write} lost"),
        }
    }
}
