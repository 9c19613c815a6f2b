use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::base::error::Topic;
use crate::base::text::secrets::{self, Secrets};
use crate::base::unchecked::Receipt;
use crate::host::process::with_output;
use crate::{Error, ErrorKind, Result};

/// What a [`Program`](crate::Program) or a command in a pod has printed, and how it has ended.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let diff = ns.run(Program::new(["kubectl", "diff", "-f", "deploy"]).unchecked()).await?;
/// assert_eq!(diff.exit_code(), 0, "{}", diff.stdout());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Output {
    stdout_bytes: Vec<u8>,
    stdout: String,
    stderr: String,
    exit_code: i32,
    /// Such as `` `ls` in pod web ``.
    command: String,
    topic: Topic,
    pub(crate) receipt: Receipt,
    secrets: Arc<Secrets>,
}

impl Output {
    pub(crate) fn new(
        command: String,
        topic: Topic,
        stdout_bytes: Vec<u8>,
        stderr: &[u8],
        exit_code: i32,
    ) -> Self {
        let stdout = String::from_utf8_lossy(&stdout_bytes).into_owned();
        let stderr = String::from_utf8_lossy(stderr).into_owned();
        Self {
            stdout_bytes,
            stdout,
            stderr,
            exit_code,
            command,
            topic,
            receipt: Receipt::default(),
            secrets: Secrets::current(),
        }
    }

    /// Standard output, with bytes that are not UTF-8 replaced.
    #[must_use]
    pub fn stdout(&self) -> &str {
        &self.stdout
    }

    /// Standard output as it was.
    #[must_use]
    pub fn stdout_bytes(&self) -> &[u8] {
        &self.stdout_bytes
    }

    /// Standard error, with bytes that are not UTF-8 replaced.
    #[must_use]
    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// As a shell gives it: 128 plus its number for a signal.
    #[must_use]
    pub fn exit_code(&self) -> i32 {
        self.receipt.check_off();
        self.exit_code
    }

    /// Itself, if the exit code is zero.
    ///
    /// # Errors
    /// [`ErrorKind::Failed`], with the command, its exit code and the end of what it has printed.
    #[track_caller]
    pub fn success(self) -> Result<Self> {
        if self.exit_code() == 0 { Ok(self) } else { Err(self.failure().at(Location::caller())) }
    }

    pub(crate) fn failure(&self) -> Error {
        self.secrets.within(|| {
            let error = Error::new(
                ErrorKind::Failed,
                format!("{} ended with exit code {}", self.command, self.exit_code),
            );
            with_output(error, &self.stdout, &self.stderr).about(self.topic.clone())
        })
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stdout, stderr] =
            self.secrets.within(|| [&self.stdout, &self.stderr].map(|text| secrets::hide(text)));
        write!(out, "Output {{ stdout: {stdout:?}, stderr: {stderr:?}, exit_code: {} }}", self.exit_code)
    }
}
