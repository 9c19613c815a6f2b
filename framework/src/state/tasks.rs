//! Controllers that run in the test's process and end with it.

use std::sync::Mutex;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Context;
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::host::announce;

/// How long teardown waits for a task that blocks its thread, and so cannot be dropped.
const STOPPING: Duration = Duration::from_secs(2);
/// How long a test that stops such a task waits for it.
const BLOCKING: Duration = Duration::from_secs(10);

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
pub(crate) struct Tasks(Mutex<Vec<Task>>);

impl Tasks {
    pub fn any_spawned(&self) -> bool {
        !locked(&self.0).is_empty()
    }

    /// A new task, the token that asks it to stop, and a guard to drop once it has.
    pub(crate) fn add(&self) -> (Task, CancellationToken, DropGuard) {
        let task = Task { stop: CancellationToken::new(), stopped: CancellationToken::new() };
        locked(&self.0).push(task.clone());
        (task.clone(), task.stop, task.stopped.drop_guard())
    }

    pub async fn stop(&self) {
        let tasks = locked(&self.0).clone();
        drop(tokio::time::timeout(STOPPING, together::all(ALL, tasks.iter().map(Task::stop))).await);
    }
}
