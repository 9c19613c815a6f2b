//! Commands in a pod, and ports out of it.

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::forward::{self, PortForward};
use crate::base::text::command_line;
use crate::timeline::Fields;
use crate::verdict::goal::{Goal, Needs};
use crate::verdict::pod;
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter};
use crate::{Error, ErrorKind, Handle, Output, Result, Wait};

const MOST_OUTPUT: u64 = 64 << 20;

/// A command for [`exec`](Handle::exec). An array of words converts to one.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(pod: PodHandle) -> kindtest::Result {
/// pod.exec(Exec::new(["psql"]).container("db").stdin("select 1;")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Exec {
    command: Vec<String>,
    container: Option<String>,
    stdin: Option<Vec<u8>>,
}

impl Exec {
    /// The program and its arguments. No shell is involved.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), container: None, stdin: None }
    }

    /// Runs it in this container rather than the pod's first.
    pub fn container(self, name: &str) -> Self {
        Self { container: Some(name.to_owned()), ..self }
    }

    /// Feeds it these bytes, then the end of input.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(bytes.into()), ..self }
    }
}

impl<const N: usize> From<[&str; N]> for Exec {
    fn from(command: [&str; N]) -> Self {
        Self::new(command)
    }
}

impl Handle<Pod> {
    /// Runs a command once the container is running. Output over 64 MiB is an error.
    #[track_caller]
    pub fn exec(&self, command: impl Into<Exec>) -> Wait<Output> {
        let exec = command.into();
        self.wait(async move |subject, terms| {
            let (pods, container) = running(&subject, &terms, exec.container.as_deref()).await?;
            let what = format!("`{}` in {}", command_line(&exec.command), subject.label());
            let outcome =
                terms.context.bound(&what, Box::pin(run(&pods, subject.name(), &container, &exec))).await?;
            if !outcome.as_ref().is_ok_and(|output| output.exit_code() == 0) {
                subject.scope.learn_secrets(&terms.context).await;
            }
            outcome.map_err(|error| {
                let kind = error.kind();
                error.because(kind, format!("could not run {what}"))
            })
        })
    }

    /// Opens a free local port that leads to `port` of the pod, once that is running.
    #[track_caller]
    pub fn port_forward(&self, port: u16) -> Wait<PortForward> {
        self.wait(async move |subject, terms| {
            running(&subject, &terms, None).await?;
            // A refusal would otherwise show only as a closed connection.
            terms
                .context
                .bound("a port forward", forward::open(&subject.scope, subject.name(), port))
                .await??;
            forward::listen(move || {
                let subject = subject.clone();
                async move { forward::open(&subject.scope, subject.name(), port).await }
            })
            .await
        })
    }
}

/// Waits for the container, by default the first, and returns its name.
async fn running(
    subject: &Subject,
    terms: &Terms,
    container: Option<&str>,
) -> Result<(kube::Api<Pod>, String)> {
    subject.scope.refuse_if_simulated("run a command or forward a port", "a simulated pod has no process")?;
    let waiter = Waiter::new(subject, terms, Goal::present("to be running").needing(Needs::Readiness));
    let container = waiter.on_object(|_, record, _| pod::container_runs(record, container)).await?;
    Ok((kube::Api::namespaced(subject.scope.api.client.clone(), &subject.scope.namespace), container))
}

async fn run(pods: &kube::Api<Pod>, name: &str, container: &str, exec: &Exec) -> Result<Output> {
    let options = AttachParams::default().container(container).stdin(exec.stdin.is_some());
    let mut process = pods.exec(name, exec.command.clone(), &options).await?;
    let (stdin, stdout, stderr) = (process.stdin(), process.stdout(), process.stderr());
    let status = process.take_status();
    let feed = async {
        if let Some((mut stdin, bytes)) = stdin.zip(exec.stdin.as_ref()) {
            // A command need not read its input.
            let _ = stdin.write_all(bytes).await;
            let _ = stdin.shutdown().await;
        }
        std::future::pending().await
    };
    let (stdout, stderr) = tokio::select! {
        outputs = async { tokio::try_join!(collect(stdout), collect(stderr)) } => outputs?,
        never = feed => never,
    };
    let status = futures::future::OptionFuture::from(status).await.flatten();
    let status = status
        .ok_or_else(|| Error::new(ErrorKind::Unknown, "the connection closed before the exit code came"))?;
    let status = serde_json::to_value(status)?;
    let code = status["details"]["causes"].items().iter().find(|cause| cause["reason"] == "ExitCode");
    let exit_code = code.and_then(|cause| cause["message"].text().parse().ok());
    match exit_code.or((status["status"] == "Success").then_some(0)) {
        Some(exit_code) => Ok(Output::new(stdout, &stderr, exit_code)),
        None => Err(Error::new(ErrorKind::Api, status["message"].text())),
    }
}

async fn collect(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(MOST_OUTPUT + 1).read_to_end(&mut bytes).await? as u64 > MOST_OUTPUT
    {
        return Err(Error::new(ErrorKind::Other, "it printed more than 64 MiB"));
    }
    Ok(bytes)
}
