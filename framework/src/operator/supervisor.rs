//! Keeps an operator running until it is stopped, and fails the test if it ends by itself.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::{Dispatch, Instrument};

use super::client::{self, Observer};
use super::host::Host;
use super::identity::Account;
use super::tasks::{Task, on_own_thread};
use super::tracing_tee::Tee;
use crate::api::connect;
use crate::sync::locked;
use crate::timeline::ControllerRecord;
use crate::{Context, Error, ErrorKind, Program, Result, explain, panics, text};

/// Its output is what it has returned, as text.
pub(super) type Controller = Arc<dyn Fn(kube::Client) -> BoxFuture<'static, String> + Send + Sync>;
type Record = Arc<Mutex<ControllerRecord>>;

const READING: Duration = Duration::from_millis(20);

pub(super) async fn in_process(
    host: Arc<Host>,
    context: &Context,
    name: &str,
    account: Option<Account>,
    controller: Controller,
) -> Result<Task> {
    let config = match account {
        Some(account) => account.config(&host, context).await?,
        None => host.config(),
    };
    Ok(supervise(host.clone(), name, async move |record, stop| {
        // Only a crash test's crash ends it with nothing to say while it is still wanted.
        while !stop.is_cancelled() {
            if let Some(end) =
                run_once(&host, &record, config.clone(), controller.clone(), stop.child_token()).await
            {
                return Some(end);
            }
        }
        None
    }))
}

/// Returns how it has ended by itself. When `stop` ends it, its whole runtime is dropped, with every task.
async fn run_once(
    host: &Arc<Host>,
    record: &Record,
    config: kube::Config,
    controller: Controller,
    stop: CancellationToken,
) -> Option<String> {
    let observer = Observer::new(
        host.clone(),
        record.clone(),
        host.faults.get().map(|faults| (faults.clone(), stop.clone())),
    );
    let run = async move {
        match connect::client(config) {
            Ok(client) => format!("returned {}", controller(client::observed(client, observer)).await),
            Err(error) => format!("could not start: {}", error.headline()),
        }
    };
    let guarded = async move {
        let ended = stop.run_until_cancelled(AssertUnwindSafe(run).catch_unwind()).await?;
        Some(ended.unwrap_or_else(|_| panics::last().describe()))
    };
    let (guarded, (done, ended)) =
        (host.test.recorder.secrets.over(guarded).in_current_span(), oneshot::channel());
    let tee =
        Dispatch::new(Tee { users: tracing::dispatcher::get_default(Clone::clone), record: record.clone() });
    match tracing::dispatcher::with_default(&tee, || on_own_thread(guarded, |end| drop(done.send(end)))) {
        Ok(_) => ended.await.ok().flatten(),
        Err(error) => Some(format!("could not start: {error}")),
    }
}

pub(super) async fn child_process(
    host: Arc<Host>,
    context: &Context,
    name: &str,
    account: Option<Account>,
    program: Program,
) -> Result<Task> {
    if host.faults.get().is_some() {
        return Err(Error::new(ErrorKind::Usage, "a crash test cannot see the writes of a child process"));
    }
    let mut program = program.by_default("POD_NAMESPACE", &host.scope.namespace);
    if let Some(account) = account {
        program = program.env("KUBECONFIG", account.kubeconfig(&host, context).await?);
    }
    let running = host.toolbox.spawn(context, program).await?;
    Ok(supervise(host, name, async move |record, stop| {
        let (mut read, unbounded) = ([0; 2], Context::new());
        let mut copy = || locked(&record).push(&running.printed_since(&mut read));
        let copying = async {
            loop {
                copy();
                tokio::time::sleep(READING).await;
            }
        };
        let ended = tokio::select! {
            ended = stop.run_until_cancelled(running.exit(&unbounded)) => ended,
            never = copying => never,
        };
        running.signal(rustix::process::Signal::KILL);
        copy();
        Some(ended?.map_or_else(|error| error.headline().to_owned(), |status| format!("ended with {status}")))
    }))
}

/// `run` returns how the operator has ended, or `None` if it was stopped.
fn supervise<F>(host: Arc<Host>, name: &str, run: impl FnOnce(Record, CancellationToken) -> F) -> Task
where
    F: Future<Output = Option<String>> + Send + 'static,
{
    let record = Arc::new(Mutex::new(ControllerRecord {
        name: name.to_owned(),
        from: host.test.recorder.now(),
        ..ControllerRecord::default()
    }));
    locked(&host.test.controllers).push(record.clone());
    let ((task, stop, stopped), secrets) = (host.tasks.add(), host.test.recorder.secrets.clone());
    let running = run(record.clone(), stop);
    let watch = async move {
        let end = running.await;
        let mut record = locked(&record);
        record.to = Some(host.test.recorder.now());
        if let Some(end) = end.filter(|_| !host.test.is_ending.load(Ordering::Relaxed)) {
            let evidence = explain::controller(&record)[1..].join("\n");
            host.test
                .crash(host.context(), format!("{} {end}\n{evidence}", text::name("operator", &record.name)));
        }
        drop(stopped);
    };
    tokio::spawn(secrets.over(watch).in_current_span());
    task
}
