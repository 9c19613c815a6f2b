//! Controllers that run in the test's process and end with it.

use std::sync::Mutex;
use std::time::Duration;
use tokio::sync::{RwLock, RwLockReadGuard};

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Context;
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::host::announce;

/// How long teardown waits for a task that blocks its thread, and so cannot be dropped.
const STOPPING: Duration = Duration::from_secs(2);
/// How long a test that stops such a task waits for it.
const BLOCKING: Duration = Duration::from_secs(10);

/// After this, the API server has given up on a request.
const LONGEST_WRITE: Duration = Duration::from_mins(1);

/// A controller or an operator that runs beside the test. Dropping this leaves it running.
///
/// ```no_run
/// # async fn example(task: kindtest::Task) {
/// task.stop().await;
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Task {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Task {
    /// Drops the task's future wherever it stands, as a crash would, and returns once that is done.
    ///
    /// A task that blocks its thread cannot be dropped. After 10 s, this warns of that and returns.
    pub async fn stop(&self) {
        self.stop.cancel();
        if Context::new()
            .with_timeout(BLOCKING)
            .bound("a task to stop", self.stopped.cancelled())
            .await
            .is_err()
        {
            announce("warning: a task blocks its thread, and runs on until its next `await`");
        }
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    all: Mutex<Vec<Task>>,
    /// Each of their writes reads this while it is on its way.
    have_ended: RwLock<bool>,
    /// Cancelled when they have been stopped. A write that still waits for its turn is then not sent.
    pub stopped: CancellationToken,
}

impl Tasks {
    pub fn any_spawned(&self) -> bool {
        !locked(&self.all).is_empty()
    }

    /// A new task, the token that asks it to stop, and a guard to drop once it has.
    pub(crate) fn add(&self) -> (Task, CancellationToken, DropGuard) {
        let task = Task { stop: CancellationToken::new(), stopped: CancellationToken::new() };
        locked(&self.all).push(task.clone());
        (task.clone(), task.stop, task.stopped.drop_guard())
    }

    /// A write must keep this until it has its reply. It is `None` once they have all been stopped.
    pub async fn admit_write(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.have_ended.read().await).filter(|have_ended| !**have_ended)
    }

    /// Stops them all, and returns when their last write has landed.
    pub async fn stop(&self) {
        let tasks = locked(&self.all).clone();
        drop(tokio::time::timeout(STOPPING, together::all(ALL, tasks.iter().map(Task::stop))).await);
        self.stopped.cancel();
        if let Ok(mut have_ended) = tokio::time::timeout(LONGEST_WRITE, self.have_ended.write()).await {
            *have_ended = true;
        }
    }
}
