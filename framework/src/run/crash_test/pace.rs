//! How many rounds run at once. They mostly wait, so another begins whenever the machine has a processor to spare.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use crate::TestNamespace;
use crate::base::sync::locked;
use crate::host::load;
use crate::isolation::TestSession;

const LOOKING: Duration = Duration::from_millis(100);
const USUAL: usize = 4;
/// Real pods take a place on the node, and their cost comes late.
const MOST_WITH_REAL_PODS: usize = 8;
const MOST_SIMULATED: usize = 32;

pub(super) struct Pace {
    pub at_once: RangeInclusive<usize>,
    running: Mutex<Vec<Weak<Place>>>,
    queue: tokio::sync::Mutex<()>,
}

/// A round counts for as long as this lives.
#[derive(Default)]
pub(super) struct Place(OnceLock<Arc<TestSession>>);

impl Place {
    pub fn begin(&self, namespace: &TestNamespace) {
        self.0.get_or_init(|| namespace.test.session.clone());
    }

    /// More rounds would only queue behind one that has no namespace yet, or waits for its turn.
    fn is_under_way(&self) -> bool {
        self.0.get().is_some_and(|session| !session.turns.is_waiting())
    }
}

impl Pace {
    pub fn new(chosen: Option<usize>, is_simulated: bool) -> Self {
        let most = if is_simulated { MOST_SIMULATED } else { MOST_WITH_REAL_PODS };
        let at_once = chosen.map_or(USUAL..=most, |rounds| rounds..=rounds);
        Self { at_once, running: Mutex::default(), queue: tokio::sync::Mutex::default() }
    }

    pub async fn admit(&self) -> Arc<Place> {
        let _first_in_the_queue = self.queue.lock().await;
        let mut has_spare_time = Some(false);
        loop {
            let running: Vec<_> = locked(&self.running).iter().filter_map(Weak::upgrade).collect();
            let has_room = running.len() < *self.at_once.end()
                && running.iter().filter(|place| !place.is_under_way()).count() < 2
                && has_spare_time.unwrap_or(running.len() < MOST_WITH_REAL_PODS);
            if running.len() < *self.at_once.start() || has_room {
                let place = Arc::default();
                *locked(&self.running) = running.iter().chain([&place]).map(Arc::downgrade).collect();
                return place;
            }
            drop(running);
            has_spare_time = load::has_spare_time(LOOKING).await;
        }
    }
}
