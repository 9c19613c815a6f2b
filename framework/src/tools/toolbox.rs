//! Runs programs where they can reach nothing but the test's namespace and cluster.

use std::io::{Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::Signal;

use super::program::{Program, ProgramOutput};
use crate::base::error::Topic;
use crate::base::text::command_line;
use crate::base::text::secrets::Secrets;
use crate::host::process::{Command, Running, with_output};
use crate::timeline::{Log, ProgramRecord};
use crate::waiting::{GATHERING, Scope};
use crate::{Cluster, Context, Error, ErrorKind, Result};

/// How long a program gets between SIGTERM and SIGKILL. Helm needs that to mark its release as failed.
const STOPPING: Duration = Duration::from_secs(3);

pub(crate) struct Toolbox {
    pub(super) scope: Scope,
    pub(super) cluster: Cluster,
    /// The test's namespace, which has the folders. That of the scope is Helm's default.
    home: String,
    kubeconfig: OnceLock<PathBuf>,
    /// Cancelled once what dead tests left is gone, which could otherwise stand in an install's way.
    pub swept: Context,
}

/// A program at work. When this is dropped, it is killed with all its children and entered in the report.
pub(super) struct Started<'a> {
    toolbox: &'a Toolbox,
    running: Running,
    command: String,
    from: Duration,
    exit_code: Option<i32>,
}

impl Toolbox {
    pub fn new(scope: Scope, cluster: Cluster) -> Self {
        Self {
            home: scope.namespace.clone(),
            scope,
            cluster,
            kubeconfig: OnceLock::new(),
            swept: Context::new(),
        }
    }

    /// The same, with Helm at work in that scope.
    pub(super) fn within(&self, scope: Scope) -> Self {
        Self { home: self.home.clone(), swept: self.swept.clone(), ..Self::new(scope, self.cluster.clone()) }
    }

    pub(super) fn is_at_home(&self) -> bool {
        self.scope.namespace == self.home
    }

    pub fn kubeconfig(&self) -> Result<&Path> {
        self.scope.test.as_ref().inspect(|test| test.openings.gave_kubeconfig.raise());
        self.written_kubeconfig()
    }

    fn written_kubeconfig(&self) -> Result<&Path> {
        if let Some(path) = self.kubeconfig.get() {
            return Ok(path);
        }
        let path = self.cluster.write_kubeconfig(&self.home)?;
        Ok(self.kubeconfig.get_or_init(|| path))
    }

    /// Writing the kubeconfig makes it.
    pub fn folder(&self) -> Result<PathBuf> {
        self.written_kubeconfig().map(|_| self.cluster.tools_folder(&self.home))
    }

    pub async fn run(&self, context: &Context, program: Program) -> Result<ProgramOutput> {
        let is_checked = program.is_checked;
        let mut started = self.start(context, program).await?;
        let output = started.output(context).await?;
        if is_checked && output.exit_code != 0 {
            return Err(started.failure(context, ErrorKind::Failed).await);
        }
        Ok(output)
    }

    /// Starts a program whose output is not for the report's list of programs.
    pub async fn spawn(&self, context: &Context, program: Program) -> Result<Running> {
        let Some((name, arguments)) = program.words.split_first() else {
            return Err(Error::new(ErrorKind::Usage, "the command is empty"));
        };
        context.bound("the sweep of what dead tests left", self.swept.done()).await?;
        let command = Command::new(name, ErrorKind::Usage).args(arguments).in_folder(program.folder);
        let mut command = isolated(command, self.kubeconfig()?, &self.folder()?);
        if !self.is_at_home() {
            command = command.env("HELM_NAMESPACE", &self.scope.namespace);
        }
        command = program.env.iter().fold(command, |command, (name, value)| command.env(name, value));
        if let Some(bytes) = &program.stdin {
            let mut file = tempfile::tempfile()?;
            file.write_all(bytes).and_then(|()| file.rewind())?;
            command = command.stdin(file);
        }
        command.start().map(Running::tied_to_this_process).map_err(|error| {
            let advice = format!("check that {} is installed, and on PATH", name.display());
            if error.has_advice() { error } else { error.advise(advice) }
        })
    }

    pub(super) async fn start(&self, context: &Context, program: Program) -> Result<Started<'_>> {
        let command = command_line(&program.words);
        let running = self.spawn(context, program).await?;
        Ok(Started { toolbox: self, running, command, from: self.now(), exit_code: None })
    }

    fn now(&self) -> Duration {
        self.scope.test.as_ref().map_or(Duration::ZERO, |test| test.recorder.now())
    }
}

/// Some of Helm's variables lead to another cluster, and the others to the user's own folders.
pub(super) fn isolated(command: Command, kubeconfig: &Path, folder: &Path) -> Command {
    let inherited = std::env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| name.as_encoded_bytes().starts_with(b"HELM_"));
    let command = inherited
        .fold(command, Command::without_env)
        .without_env("KUBERNETES_MASTER")
        .env("KUBECONFIG", kubeconfig);
    let folders = [
        ("KUBECACHEDIR", "kube"),
        ("HELM_CACHE_HOME", "cache"),
        ("HELM_CONFIG_HOME", "config"),
        ("HELM_DATA_HOME", "data"),
    ];
    folders.into_iter().fold(command, |command, (variable, name)| command.env(variable, folder.join(name)))
}

impl Started<'_> {
    /// Waits for its exit, and stops it if the context ends first.
    pub async fn output(&mut self, context: &Context) -> Result<ProgramOutput> {
        match self.running.exit(context).await {
            Ok(status) => {
                let exit_code = *self
                    .exit_code
                    .insert(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()));
                let (stdout, stderr) = self.running.printed();
                Ok(ProgramOutput { stdout, stderr, exit_code, secrets: Secrets::current() })
            }
            Err(error) => {
                let (stdout, stderr) = self.running.printed();
                self.stop().await;
                self.toolbox.scope.learn_secrets(context).await;
                // It was worded before those were known.
                Err(with_output(Error::new(error.kind(), error.headline()), &stdout, &stderr)
                    .about(Topic::Program(self.from)))
            }
        }
    }

    pub async fn stop(&self) {
        self.running.signal(Signal::TERM);
        drop(self.running.exit(&Context::new().with_timeout(STOPPING)).await);
        self.running.signal(Signal::KILL);
    }

    /// For a program that has exited with a code other than zero.
    pub async fn failure(&self, context: &Context, kind: ErrorKind) -> Error {
        self.toolbox.scope.learn_secrets(&context.overtime(GATHERING)).await;
        let (stdout, stderr) = self.running.printed();
        let error = Error::new(
            kind,
            format!("`{}` ended with exit code {}", self.command, self.exit_code.unwrap_or_default()),
        );
        with_output(error, &stdout, &stderr).about(Topic::Program(self.from))
    }

    /// Keeps what it prints out of the report.
    pub fn unreported(&mut self) {
        self.command.clear();
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.running.signal(Signal::KILL);
        let Some(test) = self.toolbox.scope.test.as_ref().filter(|_| !self.command.is_empty()) else {
            return;
        };
        let (mut output, (stdout, stderr)) = (Log::default(), self.running.printed());
        for text in [&stdout, &stderr] {
            output.push(text.as_bytes());
        }
        let (command, to, size) =
            (std::mem::take(&mut self.command), self.toolbox.now(), stdout.len() + stderr.len());
        let mut timeline = test.recorder.timeline();
        timeline.programs.push(ProgramRecord {
            command,
            from: self.from,
            to,
            exit_code: self.exit_code,
            output,
        });
        timeline.grow(size);
    }
}
