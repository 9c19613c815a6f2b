//! What one test's managers share, and what its teardown needs to know.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use crate::api::Collection;
use crate::base::error::{Footer, Unhandled};
use crate::base::sync::{Flag, locked};
use crate::recorder::Recorder;
use crate::simulation::Simulation;
use crate::timeline::ControllerRecord;
use crate::wait::Test;
use crate::{Context, Error, ErrorKind};

pub(crate) struct TestState {
    pub namespace_uid: String,
    /// Of the test's namespace.
    pub recorder: Arc<Recorder>,
    pub simulation: OnceLock<Arc<Simulation>>,
    /// In its own namespace.
    pub created: Mutex<Vec<Created>>,
    pub openings: Openings,
    pub included_logs: Mutex<Vec<IncludedLogs>>,
    /// Those of objects outside the namespace that an error was about.
    pub other_recorders: Mutex<Vec<Arc<Recorder>>>,
    /// That of kindtest's thread for this test.
    pub runtime: tokio::runtime::Handle,
    /// Cancelled once the namespace has been torn down.
    pub closed: Context,
    pub footer: Arc<Footer>,
    /// It is a program, whose users have no line of a test to look at.
    pub is_standalone: bool,
    /// The panics of its spawned tasks.
    pub crashes: Mutex<Vec<String>>,
    pub errors: Mutex<Unhandled>,
    pub controllers: Mutex<Vec<Arc<Mutex<ControllerRecord>>>>,
    /// The test's body is over, and teardown may take away what a controller needs.
    pub is_ending: AtomicBool,
}

/// The ways in which the test has let others write to the cluster. Teardown searches only for what those may have made.
#[derive(Default)]
pub(crate) struct Openings {
    /// Programs may have made anything, releases of Helm's too.
    pub gave_kubeconfig: Flag,
    /// It has bound a role, so its pods may be operators.
    pub gave_rights: Flag,
    /// It has a Service or an address of its own at which a webhook can be registered.
    pub can_serve_webhooks: Flag,
}

#[derive(Clone)]
pub(crate) struct Created {
    pub collection: Collection,
    pub name: String,
    pub uid: String,
}

/// Pods whose logs belong in every failure, such as an operator's.
#[derive(Clone)]
pub(crate) struct IncludedLogs {
    pub recorder: Arc<Recorder>,
    /// A label selector, with `matchLabels` and `matchExpressions`.
    pub selector: Value,
}

impl TestState {
    /// Call it on the thread that will run the test's waits.
    pub fn new(
        namespace_uid: String,
        recorder: Arc<Recorder>,
        footer: Arc<Footer>,
        is_standalone: bool,
    ) -> Self {
        Self {
            namespace_uid,
            recorder,
            simulation: OnceLock::new(),
            created: Mutex::default(),
            openings: Openings::default(),
            included_logs: Mutex::default(),
            other_recorders: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
            closed: Context::new(),
            footer,
            is_standalone,
            crashes: Mutex::default(),
            errors: Mutex::default(),
            controllers: Mutex::default(),
            is_ending: AtomicBool::new(false),
        }
    }

    /// Fails the test on behalf of something that runs beside it, and ends its waits.
    pub fn crash(&self, context: &Context, what: String) {
        locked(&self.crashes).push(what);
        context.cancel();
    }

    /// Whether the collection lies in the test's own namespace.
    pub fn contains(&self, collection: &Collection) -> bool {
        collection.namespace.as_ref() == Some(&self.recorder.namespace)
    }
}

impl Test for TestState {
    fn runtime(&self) -> Option<&tokio::runtime::Handle> {
        (!self.closed.is_cancelled()).then_some(&self.runtime)
    }

    fn closed(&self) -> Error {
        Error::new(
            ErrorKind::Closed,
            format!("namespace {} was torn down before this call", self.recorder.namespace),
        )
        .advise("keep the `TestNamespace` alive while its handles are used")
    }

    fn deliver(&self, error: Error) -> Error {
        let doubts = self.simulation.get().map(Simulation::doubts).unwrap_or_default();
        let error = self.recorder.secrets.within(|| {
            error.details(locked(&self.crashes).iter().chain(&doubts).flat_map(|text| text.lines()))
        });
        // It is too late for the report that the footer promises.
        let error = if self.closed.is_cancelled() { error } else { error.footer(&self.footer) };
        let error = if self.is_standalone { error.without_location() } else { error };
        locked(&self.errors).add(&error);
        error
    }
}
