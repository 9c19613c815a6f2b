//! `kindtest`: a thin shell over the library's public API.

mod arguments;
mod cluster;
mod junit;
mod run;
mod screen;
mod workflows;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use kindtest::{Error, ErrorKind, Result};

use arguments::{Arguments, Command};

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const NO_CLUSTER: u8 = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match dispatch(Arguments::parse().command).await {
        Ok(code) => code.into(),
        Err(error) => {
            complain(&error);
            exit_code(&error).into()
        }
    }
}

async fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(options) => Box::pin(run::run(options)).await,
        Command::Up(spec) => cluster::up(&spec).await,
        Command::Down { names } => cluster::down(&names).await,
        Command::Status => cluster::status().await,
        Command::Kubeconfig(spec) => cluster::kubeconfig(&spec).await,
        Command::Doctor => Ok(cluster::doctor().await),
        Command::Sweep { force, kept } => cluster::sweep(force, kept).await,
        Command::Monitor(options) => workflows::monitor(options).await,
        Command::Ensure(options) => workflows::ensure(options).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kindtest", &mut script);
            say(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
    }
}

fn exit_code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::Manifest | ErrorKind::Usage => BAD_INPUT,
        ErrorKind::Cluster | ErrorKind::Forbidden => NO_CLUSTER,
        _ => FAILED,
    }
}

/// The library's advice, with this program's flags for its methods.
fn describe(error: &Error) -> String {
    const FLAGS: [(&str, &str); 6] = [
        ("`.within(..)`", "--timeout"),
        ("wait with `.patient()`", "raise --patience"),
        (", or await `failed()` if this failure is the point", ""),
        (
            "the manifest's `override_namespace` or `allow_other_namespaces`",
            "--override-namespace or --allow-other-namespaces",
        ),
        ("`Cluster::load_image`", "--load-image"),
        ("; a handle stays with one UID, so take a new one for a successor", ""),
    ];
    let translate = |line: &str| match line.strip_prefix("  next: ") {
        Some(_) => FLAGS.iter().fold(line.to_owned(), |line, (method, flag)| line.replace(method, flag)),
        None => line.to_owned(),
    };
    format!("{error:#}").lines().map(translate).collect::<Vec<_>>().join("\n")
}

/// Not `println!`, which panics when a reader such as `head` has left.
fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn warn(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kindtest: {text}");
}

fn complain(error: &Error) {
    warn(describe(error));
}
