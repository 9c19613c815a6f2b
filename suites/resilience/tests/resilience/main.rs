//! Harms real child test processes and the way to the API server, then looks at the cluster and its
//! nodes without kindtest's help.

mod admission;
mod clusters;
mod exclusive;
mod faults;
mod hosts;
mod messages;
mod named;
mod output;
mod processes;
mod refusals;
mod shared_objects;
mod sharing;
mod stalls;
mod teardown;
mod victims;

use std::process::Command;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kindtest::prelude::*;
use kube::api::ListParams;
use support::child;

fn victim(name: &str) -> Command {
    child::test(&format!("victims::{name}"))
}

/// The command, run by a program such as `nohup`.
fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = child::program(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

/// Another machine on the same cluster: it has its own state, so no other test sweeps what it leaves.
struct Machine {
    home: tempfile::TempDir,
    cluster: Cluster,
}

impl Machine {
    async fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), cluster: Cluster::shared().await.unwrap() }
    }

    fn victim(&self, name: &str) -> Command {
        let mut command = victim(name);
        command
            .env("KINDTEST_HOME", self.home.path())
            .env("KINDTEST_KUBECONFIG", self.cluster.kubeconfig().unwrap());
        command
    }

    /// Runs a victim that must pass, and returns its output.
    async fn passes(&self, name: &str) -> String {
        passes(&mut self.victim(name)).await
    }

    fn namespace_locks(&self) -> usize {
        self.files_under("live")
    }

    /// How many tests wait for a slot or a cluster.
    fn queued(&self) -> usize {
        self.files_under("queues")
    }

    fn files_under(&self, folder: &str) -> usize {
        let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
        let files = entries(self.home.path().join(folder)).flat_map(|it| entries(it.path()));
        files.filter(|file| !file.file_name().to_string_lossy().starts_with('.')).count()
    }
}

async fn passes(command: &mut Command) -> String {
    let (status, output) = child::Child::run(command).await;
    assert!(status.success() && output.contains("1 passed"), "{output}");
    output
}

/// Waits for something that cannot be watched.
async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let check = || std::future::ready(Ok(holds().then_some(())));
    let context = Context::new().with_timeout(Duration::from_mins(2));
    context.poll_until(what, Duration::from_millis(10), check).await.unwrap();
}

/// Starts a pod with a long grace period, and returns once it has had an Event with that reason.
async fn hold_up_the_kubelet(
    ns: &TestNamespace,
    container: serde_json::Value,
    reason: &str,
) -> kindtest::Result {
    let pod = PodBuilder::new("pod").shell(support::FOREVER).container(container);
    ns.pods()
        .create(pod.pod_spec(json!({"terminationGracePeriodSeconds": 600, "restartPolicy": "Always"})))
        .await?;
    await_event(ns, &format!("reason={reason}")).await
}

async fn await_event(ns: &TestNamespace, fields: &str) -> kindtest::Result {
    let (events, wanted) = (support::raw::<Event>(ns), ListParams::default().fields(fields));
    let has_happened = async || Ok(events.list(&wanted).await?.items.pop());
    ns.context().poll_until(fields, Duration::from_millis(100), has_happened).await.map(drop)
}
