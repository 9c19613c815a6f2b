//! Controllers that run in the test's process and end with it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::Context;
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::host::{announce, on_own_thread, panics};
use crate::waiting::TestState;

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
    pub(super) fn add(&self) -> (Task, CancellationToken, DropGuard) {
        let task = Task { stop: CancellationToken::new(), stopped: CancellationToken::new() };
        locked(&self.0).push(task.clone());
        (task.clone(), task.stop, task.stopped.drop_guard())
    }

    /// Runs `controller` until it is stopped. If it panics, that is noted in `test`, and `context` is cancelled.
    pub fn spawn(
        &self,
        test: &Arc<TestState>,
        context: &Context,
        controller: impl Future<Output = ()> + Send + 'static,
    ) -> Task {
        let (task, stop, stopped) = self.add();
        let (state, waits, secrets) = (test.clone(), context.clone(), &test.recorder.secrets);
        let run = async move {
            if let Some(Err(_)) = stop.run_until_cancelled(AssertUnwindSafe(controller).catch_unwind()).await
            {
                state.crash(&waits, format!("a spawned task {}", panics::last().describe()));
            }
            drop(stopped);
            // The tasks that it has spawned need the runtime.
            state.closed.done().await;
        };
        if let Err(error) = on_own_thread(secrets.over(run).in_current_span(), drop) {
            test.crash(context, format!("a task could not be spawned: {error}"));
        }
        task
    }

    pub async fn stop(&self) {
        let tasks = locked(&self.0).clone();
        drop(tokio::time::timeout(STOPPING, together::all(ALL, tasks.iter().map(Task::stop))).await);
    }
}
