//! The `kindtest` binary, as a user runs it. Only the tests of its own package know where it is.

use std::process::Command;

use crate::child::{self, Child};
use crate::fixture_path;
use crate::table::{self, Row};

/// It runs in `fixtures/cases`.
pub fn command(binary: &str, arguments: &[&str]) -> Command {
    let mut command = child::program(binary);
    command.args(arguments).current_dir(fixture_path("cases"));
    command
}

/// Runs it, checks its exit code, and returns all that it printed.
pub async fn exits(code: i32, command: &mut Command) -> String {
    let (status, output) = Child::run(command).await;
    assert_eq!(status.code(), Some(code), "{output}");
    output
}

/// The row of that folder's `expected.tsv`, and the command that it is about.
pub fn case(binary: &str, folder: &str, case: &str) -> (Row, Command) {
    let folder = fixture_path(folder);
    let row = table::rows(&folder).into_iter().find(|row| row.command == case).unwrap();
    let parts = case.split('"').enumerate();
    let mut words =
        parts.flat_map(
            |(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() },
        );
    let path = folder.join(words.next().unwrap());
    let mut command = command(binary, &["run"]);
    command
        .current_dir(folder)
        .arg(if path.is_dir() { path } else { path.with_extension("yaml") })
        .args(words);
    (row, command)
}

/// Runs a row, and asserts all that it says.
pub async fn check((row, mut command): (Row, Command)) {
    row.assert_texts(&exits(row.code, &mut command).await);
}
