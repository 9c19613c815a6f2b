//! Controllers that run in the test's process and end with it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::cluster::announce;
use crate::sync::locked;
use crate::together::{self, ALL};
use crate::waiting::TestState;
use crate::{Context, panics};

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

/// Runs a future on a new thread, with its own runtime and the caller's `tracing` subscriber. `then` gets
/// the output once the runtime is gone.
pub(crate) fn on_own_thread<T>(
    future: impl Future<Output = T> + Send + 'static,
    then: impl FnOnce(T) + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let runtime = Runtime(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?));
    std::thread::Builder::new().name("kindtest".to_owned()).stack_size(8 << 20).spawn(move || {
        // Setting "none" here would switch call sites off for a subscriber that a later test installs.
        let is_set = !subscriber.is::<tracing::subscriber::NoSubscriber>();
        let _subscribed = is_set.then(|| tracing::dispatcher::set_default(&subscriber));
        let output = runtime.0.as_ref().map(|runtime| runtime.block_on(Box::pin(future)));
        drop(runtime);
        if let Some(output) = output {
            then(output);
        }
    })
}

/// Unlike tokio's own, it can be dropped inside another runtime, and waits for no blocking task.
struct Runtime(Option<tokio::runtime::Runtime>);

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
