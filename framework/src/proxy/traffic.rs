use std::sync::{Arc, OnceLock};

use super::activity::Activity;
use super::faults::Faults;
use super::injection::Injections;
use crate::isolation::{TestSession, Visibility};

/// What the proxies of one test's operators share.
pub(crate) struct Traffic {
    pub visibility: Visibility,
    pub activity: Activity,
    pub injections: Injections,
    /// Set for a round of a crash test.
    pub faults: OnceLock<Arc<Faults>>,
    /// Held while an operator's request waits for the turn on a name.
    pub claiming: tokio::sync::Mutex<()>,
}

impl Traffic {
    pub fn new(session: Arc<TestSession>) -> Self {
        Self {
            visibility: Visibility::new(session),
            activity: Activity::default(),
            injections: Injections::default(),
            faults: OnceLock::new(),
            claiming: tokio::sync::Mutex::default(),
        }
    }
}
