//! Helm charts, from Rust and from the command line. This suite belongs to the package of the CLI, so that cargo builds
//! the binary for it.

mod generated;
mod releases;
mod shipped;
mod verdicts;

use std::process::Command;

use support::cli::exits;

const BINARY: &str = env!("CARGO_BIN_EXE_kindtest");

fn kindtest(arguments: &[&str]) -> Command {
    support::cli::command(BINARY, arguments)
}
