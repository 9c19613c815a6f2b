//! Results go to standard output, and warnings and errors to standard error.

use std::io::Write;

use kindtest::Error;

/// Not `println!`, which panics when a reader such as `head` has left.
pub fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn warn(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kindtest: {text}");
}

pub fn complain(error: &Error) {
    warn(format_args!("{error:#}"));
}
