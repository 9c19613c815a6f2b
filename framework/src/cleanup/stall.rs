//! Removing things takes as long as it needs, provided that it gets on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::Context;
use crate::base::context::Clock;
use crate::base::settings;
use crate::base::sync::locked;
use crate::base::uptime;
use crate::recorder::Recorder;
use crate::timeline::{POD, Record};

/// How long Kubernetes may make no progress.
const STALL: Duration = Duration::from_mins(1);
/// After this long, progress earns no more time.
pub(crate) const OUTER_LIMIT: Duration = Duration::from_mins(10);
const LOOKING: Duration = Duration::from_millis(250);

pub(crate) struct StallTimer {
    /// It ends once there has been no progress for too long, and comes back with the next.
    pub context: Context,
    pub began: Instant,
    clock: Arc<Clock>,
    last: Mutex<Instant>,
}

impl StallTimer {
    /// Only cancelling `context` counts, and not its deadline.
    pub fn new(context: &Context) -> Self {
        let (clock, began) = (Arc::default(), Instant::now());
        Self { context: context.on_clock(&clock).overtime(STALL), began, clock, last: Mutex::new(began) }
    }

    pub fn note(&self) {
        if uptime::elapsed(self.began) < settings::scaled(OUTER_LIMIT) {
            self.clock.skip_since(self.began);
            *locked(&self.last) = Instant::now();
        }
    }

    pub fn has_stalled_for(&self, duration: Duration) -> bool {
        uptime::elapsed(*locked(&self.last)) >= settings::scaled(duration)
    }

    /// Runs `work`, during which each pod that is deleted, stops a container or goes is progress.
    pub async fn following<T>(&self, recorder: &Recorder, work: impl Future<Output = T>) -> T {
        let steps_left =
            |pod: &Record| 1 + usize::from(pod.terminating.is_none()) + pod.running_attempts().count();
        let follow = async {
            let mut fewest = usize::MAX;
            loop {
                tokio::time::sleep(LOOKING).await;
                let left = recorder.timeline().of_kind(&POD).filter(|pod| pod.exists()).map(steps_left).sum();
                if left < fewest {
                    fewest = left;
                    self.note();
                }
            }
        };
        tokio::select! {
            output = work => output,
            never = follow => never,
        }
    }
}
