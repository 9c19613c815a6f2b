//! Helm charts, from Rust and from the command line. This suite belongs to the package of the CLI, so that cargo builds
//! the binary for it.

mod generated;
mod life;
mod releases;
mod rendering;
mod repository;
mod shipped;
mod verdicts;

use std::process::Command;

use support::cli::exits;

const BINARY: &str = env!("CARGO_BIN_EXE_kindtest");

fn kindtest(arguments: &[&str]) -> Command {
    support::cli::command(BINARY, arguments)
}

fn git(repository: &std::path::Path, words: &[&str]) {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    duct::cmd("git", identity.iter().chain(words)).dir(repository).stdout_null().run().unwrap();
}

fn commit(repository: &std::path::Path) {
    git(repository, &["init", "--quiet"]);
    git(repository, &["-c", "advice.addEmbeddedRepo=false", "add", "."]);
    git(repository, &["commit", "--message=a change"]);
}
