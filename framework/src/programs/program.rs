use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use crate::base::text::{self, command_line};

/// A program for [`TestNamespace::run`](crate::TestNamespace::run). An array of words converts to one.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let pods = ns.run(["kubectl", "get", "pods", "-o", "name"]).await?;
/// ns.run(Program::new(["./smoke.sh"]).env("PODS", pods.stdout())).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Program {
    pub(super) words: Vec<OsString>,
    pub(super) env: Vec<(OsString, OsString)>,
    pub(super) stdin: Option<Vec<u8>>,
    pub(super) folder: Option<PathBuf>,
    pub(super) is_checked: bool,
}

impl Program {
    /// The program and its arguments. No shell is involved.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            words: command.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            stdin: None,
            folder: None,
            is_checked: true,
        }
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.words.push(argument.into());
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets a variable, unless `env` does.
    pub(crate) fn by_default(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.insert(0, (name.into(), value.into()));
        self
    }

    /// Has another program start it, whose words these are.
    pub(crate) fn behind(mut self, wrapper: Vec<OsString>) -> Self {
        self.words.splice(..0, wrapper);
        self
    }

    pub(crate) fn working_folder(&self) -> std::io::Result<PathBuf> {
        self.folder.as_ref().map_or_else(std::env::current_dir, std::path::absolute)
    }

    /// Feeds it these bytes. Otherwise its input is empty.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(bytes.into()), ..self }
    }

    /// Runs it in this folder.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Makes any exit code a result, rather than an error.
    pub fn unchecked(self) -> Self {
        Self { is_checked: false, ..self }
    }
}

impl<const N: usize> From<[&str; N]> for Program {
    fn from(command: [&str; N]) -> Self {
        Self::new(command)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Program({})", text::quoted(&command_line(&self.words)))
    }
}
