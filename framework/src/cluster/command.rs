//! The one place that runs an external program for a cluster.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::store::trouble;
use super::unusable;
use crate::explain::text::{command_line, last_lines};
use crate::{Context, Result};

type Progress = Box<dyn Fn(&str) + Send + Sync>;

pub(super) struct Command {
    words: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
    stdin: Option<File>,
    progress: Option<Progress>,
}

/// duct neither kills on drop nor reaches grandchildren.
struct Group(duct::Handle);

impl Drop for Group {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            for leader in self.0.pids().into_iter().filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
                let _ = kill_process_group(leader, Signal::KILL);
            }
            let _ = self.0.wait();
        }
    }
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { words: vec![program.as_ref().to_owned()], env: Vec::new(), stdin: None, progress: None }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn env(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name, value.as_ref().to_owned()));
        self
    }

    /// Shares a lock with the program, which so keeps it should this process be killed first.
    pub fn holding(self, lock: &File) -> Result<Self> {
        Ok(Self { stdin: Some(lock.try_clone()?), ..self })
    }

    /// Calls `progress` with each line of standard error as it appears.
    pub fn reporting(self, progress: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Box::new(progress)), ..self }
    }

    /// Returns standard output. An error holds the command, ready to paste, and what it printed.
    pub async fn run(self, context: &Context) -> Result<String> {
        let line = command_line(&self.words);
        tracing::debug!(command = line, "running");
        // Files, since a pipe that nobody drains would block the program.
        let scratch = || tempfile::tempfile().map_err(|error| trouble(&std::env::temp_dir(), &error));
        let (stdout, stderr) = (scratch()?, scratch()?);
        let command = duct::cmd(&self.words[0], &self.words[1..]).unchecked();
        let command = self.env.iter().fold(command, |command, (name, value)| command.env(name, value));
        let command = self.stdin.map_or_else(|| command.stdin_null(), |lock| command.stdin_file(lock));
        let command =
            command.stdout_file(stdout.try_clone()?).stderr_file(stderr.try_clone()?).before_spawn(|child| {
                child.process_group(0);
                Ok(())
            });
        let group =
            Group(command.start().map_err(|error| unusable(format!("cannot run `{line}`: {error}")))?);

        let mut reported = 0;
        let check = || {
            let status = group.0.try_wait().map(|output| output.map(|output| output.status));
            if let Some(progress) = &self.progress {
                let said = contents(&stderr);
                let whole = said.rfind('\n').map_or(0, |last| last + 1);
                said.get(std::mem::replace(&mut reported, whole)..whole)
                    .unwrap_or_default()
                    .lines()
                    .for_each(progress);
            }
            std::future::ready(status.map_err(Into::into))
        };
        let error = match context.poll(&format!("`{line}`"), Duration::from_millis(10), check).await {
            Ok(status) if status.success() => return Ok(contents(&stdout)),
            Ok(status) => unusable(format!("`{line}` failed with {status}")),
            Err(error) => error,
        };
        let printed = contents(&stdout) + &contents(&stderr);
        Err(error.details(last_lines(&printed, 30).map(|line| format!("| {line}"))))
    }
}

/// By position, because the program shares the file's cursor.
fn contents(file: &File) -> String {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; usize::try_from(length).unwrap_or_default()];
    let _ = file.read_exact_at(&mut bytes, 0);
    String::from_utf8_lossy(&bytes).into_owned()
}
