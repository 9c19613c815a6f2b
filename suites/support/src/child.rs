//! Real child processes, to be harmed.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use kindtest::Context;
pub use rustix::process::Signal;

/// A running process whose output is collected. It is killed when dropped.
pub struct Child {
    process: std::process::Child,
    output: tempfile::NamedTempFile,
}

/// The command that runs one ignored test of this same binary, as `cargo test` would.
pub fn test(name: &str) -> Command {
    let mut command = program(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--ignored"]).env("KINDTEST_REPORT", "never");
    command
}

/// A command that does not take itself for part of this run.
pub fn program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    for name in [
        "NEXTEST",
        "GITHUB_ACTIONS",
        "KINDTEST_KEEP",
        "KINDTEST_REPORT",
        "KINDTEST_REPORT_DIR",
        "RUST_BACKTRACE",
    ] {
        command.env_remove(name);
    }
    command
}

/// From within a child: tells the parent something, past libtest's capture.
pub fn tell(key: &str, value: &str) {
    use std::io::Write;
    std::io::stdout().write_all(format!("\n{key}={value}\n").as_bytes()).unwrap();
}

fn patience() -> Context {
    Context::new().with_timeout(Duration::from_mins(10))
}

impl Child {
    /// Starts it in a process group of its own.
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(&output).unwrap();
        let process =
            command.stdin(std::process::Stdio::null()).stdout(sink()).stderr(sink()).process_group(0);
        Self { process: process.spawn().unwrap(), output }
    }

    /// Runs it to its end.
    pub async fn run(command: &mut Command) -> (ExitStatus, String) {
        Self::start(command).finish().await
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into_owned()
    }

    /// Waits for a line that contains `text`, and returns what follows that.
    pub async fn says(&mut self, text: &str) -> String {
        let check = || {
            let has_ended = self.process.try_wait().unwrap().is_some();
            let output = self.output();
            let rest =
                output.split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(rest.is_some() || !has_ended, "it ended without saying {text:?}:\n{output}");
            std::future::ready(Ok(rest))
        };
        patience().poll_until(text, Duration::from_millis(10), check).await.unwrap()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for its end.
    pub async fn finish(mut self) -> (ExitStatus, String) {
        let check = || std::future::ready(Ok(self.process.try_wait().unwrap()));
        let status = patience().poll_until("the child to end", Duration::from_millis(10), check).await;
        (status.unwrap_or_else(|error| panic!("{error}\n{}", self.output())), self.output())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The value that a child [`tell`]s under `key`.
pub fn told(output: &str, key: &str) -> String {
    let value = output.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {key} in:\n{output}")).to_owned()
}
