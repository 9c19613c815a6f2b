//! The writes of a controller, and the one fault of a crash test's round.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Mutex;

use serde_json::Value;

use super::request::Request;
use crate::names;
use crate::sync::locked;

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
    /// A digest of each reply. A write that gives one again has changed nothing.
    replies: HashSet<String>,
    has_fired: bool,
    is_over: bool,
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

    /// No assertion follows a write that begins after the test's body has returned.
    pub fn end(&self) {
        locked(&self.state).is_over = true;
    }

    pub(super) fn is_over(&self) -> bool {
        locked(&self.state).is_over
    }

    /// Whether this is the write to refuse, provided that it would change something.
    pub(super) fn may_refuse(&self, request: &Request) -> bool {
        let state = locked(&self.state);
        let is_due = |it: &Round| matches!(it.fault, Fault::Refusal(_)) && it.write == state.next(request);
        !state.has_fired && self.round.as_ref().is_some_and(is_due)
    }

    /// The status with which to refuse this write, rather than send it. `reply` is the one that it would get.
    pub(super) fn refusal(&self, request: &Request, reply: &Value) -> Option<u16> {
        let (mut state, Fault::Refusal(code)) = (locked(&self.state), self.round.as_ref()?.fault) else {
            return None;
        };
        let write = Some(state.next(request)).filter(|_| state.is_change(request, reply))?;
        self.fire(&mut state, &write).map(|_| code)
    }

    /// Notes a write that has succeeded, and returns the fault that is due after it.
    pub(super) fn written(&self, request: &Request, reply: &Value) -> Option<Fault> {
        let mut state = locked(&self.state);
        if !state.is_change(request, reply) {
            return None;
        }
        state.replies.insert(names::fingerprint(reply.clone()));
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
    fn is_change(&self, request: &Request, reply: &Value) -> bool {
        !matches!(request.verb, "patch" | "update")
            || !self.replies.contains(&names::fingerprint(reply.clone()))
    }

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
