//! What the players of one namespace share.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::adapting::Adaptation;
use super::assumptions::Assumptions;
use super::script::{PodScript, Scripts};
use crate::api::{AT_ONCE, Api};
use crate::base::sync::{Flag, locked};
use crate::recorder::Recorder;
use crate::timeline::RecordId;

pub(crate) struct Simulation {
    /// Its context ends with the simulation.
    pub(super) api: Api,
    pub recorder: Arc<Recorder>,
    pub(super) namespace_uid: String,
    pub(super) is_real_time: bool,
    pub adaptation: Arc<Adaptation>,
    pub(super) assumptions: Arc<Assumptions>,
    pub(super) scripts: Arc<Mutex<Scripts>>,
    pub(super) nodes: Arc<Mutex<Nodes>>,
    /// One for each other namespace in which the test's pods are simulated. They share all that is in an `Arc` here.
    pub(super) elsewhere: Mutex<Vec<Arc<Simulation>>>,
    /// The names of those namespaces, and the test's own.
    pub(super) namespaces: Arc<Mutex<Vec<String>>>,
    pub(super) players: Mutex<HashMap<RecordId, Inbox>>,
    /// Each request takes a connection, so only a few are sent at once.
    pub(super) requests: Semaphore,
    pub(super) is_closing: AtomicBool,
    /// Teardown is deleting every pod with no grace period, so only those that a finalizer holds are still simulated.
    pub is_emptying: Flag,
    /// What the API server has refused.
    pub(super) faults: Arc<Mutex<Vec<String>>>,
}

#[derive(Default)]
pub(super) struct Nodes {
    pub by_name: BTreeMap<String, Node>,
    /// How many names have been given out.
    pub named: u32,
    /// The node that the namespace began with, until the test adds its own.
    pub default: Option<String>,
}

#[derive(Default)]
pub(super) struct Node {
    /// Empty while it is being created.
    pub uid: String,
    pub is_lost: bool,
}

pub(super) struct Inbox {
    pub node: String,
    pub sender: mpsc::UnboundedSender<Message>,
}

pub(super) enum Message {
    /// The pod has changed, or its node has.
    Look,
    /// Answered with the pod's resource version afterwards, or dropped if no container runs to obey it.
    Command(Command, oneshot::Sender<u64>),
}

pub(super) enum Command {
    Follow(Box<PodScript>),
    SetHealthy(bool),
    LoseNode,
}

impl Simulation {
    pub(super) fn new(
        api: Api,
        recorder: Arc<Recorder>,
        namespace_uid: &str,
        is_real_time: bool,
        adaptation: Arc<Adaptation>,
    ) -> Self {
        Self {
            api,
            namespaces: Arc::new(vec![recorder.namespace.clone()].into()),
            recorder,
            namespace_uid: namespace_uid.to_owned(),
            is_real_time,
            adaptation,
            assumptions: Arc::default(),
            scripts: Arc::default(),
            nodes: Arc::default(),
            elsewhere: Mutex::default(),
            players: Mutex::default(),
            requests: Semaphore::new(AT_ONCE),
            is_closing: AtomicBool::new(false),
            is_emptying: Flag::default(),
            faults: Arc::default(),
        }
    }

    /// The same simulation, for the pods of another namespace.
    pub(super) fn moved_to(&self, recorder: Arc<Recorder>) -> Self {
        Self {
            assumptions: self.assumptions.clone(),
            scripts: self.scripts.clone(),
            nodes: self.nodes.clone(),
            namespaces: self.namespaces.clone(),
            faults: self.faults.clone(),
            ..Self::new(
                self.api.clone(),
                recorder,
                &self.namespace_uid,
                self.is_real_time,
                self.adaptation.clone(),
            )
        }
    }

    /// This, and those of the other namespaces.
    pub(super) fn with_others(self: &Arc<Self>) -> Vec<Arc<Self>> {
        [self.clone()].into_iter().chain(locked(&self.elsewhere).clone()).collect()
    }

    /// Since the Unix epoch, on a clock that never goes back.
    pub(super) fn now(&self) -> Duration {
        self.recorder.started.duration_since(UNIX_EPOCH).unwrap_or_default() + self.recorder.now()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    pub fn has_node(&self, name: &str) -> bool {
        locked(&self.nodes).by_name.contains_key(name)
    }

    pub(super) fn is_lost(&self, node: &str) -> bool {
        locked(&self.nodes).by_name.get(node).is_some_and(|node| node.is_lost)
    }

    pub(super) fn wake_players(self: &Arc<Self>) {
        for simulation in self.with_others() {
            locked(&simulation.players).values().for_each(|inbox| drop(inbox.sender.send(Message::Look)));
        }
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.api.context.spawn(Box::pin(self.recorder.secrets.over(task)));
    }

    pub(super) fn fault(&self, what: String) {
        let mut faults = locked(&self.faults);
        if faults.len() < 5 && !faults.contains(&what) {
            faults.push(what);
        }
    }
}
