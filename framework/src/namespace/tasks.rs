//! Controllers that run in the test's process and end with it.

use std::panic::AssertUnwindSafe;
use std::sync::Mutex;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{TestNamespace, panics};
use crate::sync::locked;

/// A task from [`TestNamespace::spawn`]. Dropping this leaves it running.
#[derive(Clone, Debug)]
pub struct Task {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Task {
    /// Drops the task's future wherever it stands, as a crash would, and returns once that is done.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

#[derive(Default)]
pub(super) struct Tasks(Mutex<Vec<Task>>);

impl Tasks {
    pub fn any_spawned(&self) -> bool {
        !locked(&self.0).is_empty()
    }

    pub async fn stop(&self) {
        let tasks = locked(&self.0).clone();
        for task in tasks {
            task.stop().await;
        }
    }
}

impl TestNamespace {
    /// Runs a controller for this test, on kindtest's thread and with a client of its own, whose
    /// default namespace is this one. It must not block that thread.
    ///
    /// If it panics, the test's waits end and the test fails. During teardown it runs on until the
    /// objects in the namespace that carry finalizers are gone.
    ///
    /// ```no_run
    /// # async fn my_controller(_: kindtest::kube::Client) {}
    /// # fn example(ns: kindtest::TestNamespace) {
    /// ns.spawn(|client| my_controller(client));
    /// # }
    /// ```
    pub fn spawn<F>(&self, controller: impl FnOnce(kube::Client) -> F + Send + 'static) -> Task
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = Task { stop: CancellationToken::new(), stopped: CancellationToken::new() };
        locked(&self.site.tasks.0).push(task.clone());
        let (site, stop, stopped) = (self.site.clone(), task.stop.clone(), task.stopped.clone().drop_guard());
        let run = async move {
            let _stopped = stopped;
            let client = site.new_client();
            let controller = AssertUnwindSafe(Box::pin(async { controller(client).await })).catch_unwind();
            if let Some(Err(_)) = stop.run_until_cancelled(controller).await {
                locked(&site.host.crashes)
                    .push(format!("a spawned task {}", panics::described(&panics::last()).message));
                site.plan.context.cancel();
            }
        };
        self.site.host.runtime.spawn(run.in_current_span());
        task
    }
}
