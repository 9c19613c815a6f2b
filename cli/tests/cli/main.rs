//! The binary, as a user runs it.

mod cases;
mod charts;
mod cluster;
mod generated;
mod operators;
mod run;
mod simulate;
mod verdicts;
mod workflows;

use std::process::Command;

use support::child::{self, Child};

const BINARY: &str = env!("CARGO_BIN_EXE_kindtest");

fn kindtest(arguments: &[&str]) -> Command {
    let mut command = child::program(BINARY);
    command.args(arguments).current_dir(support::fixture_path("cases"));
    command
}

/// Runs it, checks its exit code, and returns all that it printed.
async fn exits(code: i32, command: &mut Command) -> String {
    let (status, output) = Child::run(command).await;
    assert_eq!(status.code(), Some(code), "{output}");
    output
}
