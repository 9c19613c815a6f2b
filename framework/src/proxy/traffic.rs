use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use super::activity::Activity;
use super::faults::Faults;
use super::injection::Injections;
use super::request::Request;
use crate::base::sync::locked;
use crate::isolation::{Located, TestSession, Visibility};

/// What the proxies of one test's operators share.
pub(crate) struct Traffic {
    pub visibility: Visibility,
    pub activity: Activity,
    pub injections: Injections,
    /// Set for a round of a crash test.
    pub faults: OnceLock<Arc<Faults>>,
    /// Held while a request waits for its turn. It has each object that is to be put back, as that was at first.
    pub claiming: tokio::sync::Mutex<HashMap<String, Located>>,
    /// The namespaces of no test that send their pods to this one's simulated nodes.
    pub steered: tokio::sync::Mutex<HashSet<String>>,
    /// The custom resources, such as `widgets.example.com`, whose CRD has been found not to be hidden.
    pub served: Mutex<HashSet<String>>,
    /// The CRDs that a client has read or written. `None` stands for any, after a list or a create.
    definitions: Mutex<HashSet<Option<String>>>,
}

impl Traffic {
    pub fn new(session: Arc<TestSession>) -> Self {
        Self {
            visibility: Visibility::new(session),
            activity: Activity::default(),
            injections: Injections::default(),
            faults: OnceLock::new(),
            claiming: tokio::sync::Mutex::default(),
            steered: tokio::sync::Mutex::default(),
            served: Mutex::default(),
            definitions: Mutex::default(),
        }
    }

    pub fn note_definition(&self, request: &Request) {
        if request.is_about_definitions() {
            locked(&self.definitions).insert(request.name.clone());
        }
    }

    /// A client that has asked for the CRD would probably have installed it on a new cluster, with its operator.
    pub fn has_asked_for_definition(&self, request: &Request) -> bool {
        locked(&self.definitions)
            .iter()
            .any(|name| name.as_ref().is_none_or(|it| *it == request.main_resource()))
    }
}
