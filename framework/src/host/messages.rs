//! Errors and progress lines about clusters.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::Duration;

use crate::{Error, ErrorKind};

/// An error which means that there is no usable cluster.
pub(crate) fn unusable(message: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Cluster, message)
}

/// Tells the user something even while the test's output is captured.
pub(crate) fn announce(message: &str) {
    let line = format!("kindtest: {}\n", crate::base::text::line(message));
    tracing::info!("{}", line.trim_end());
    // libtest captures only the print macros. nextest captures the descriptor, but not the terminal.
    let _ = std::io::stderr().write_all(line.as_bytes());
    if std::env::var_os("NEXTEST").is_some() && !std::io::stderr().is_terminal() {
        let _ = std::fs::File::options()
            .write(true)
            .open("/dev/tty")
            .and_then(|mut tty| tty.write_all(line.as_bytes()));
    }
}

/// For a call that does nothing, which many tests of one process may make.
pub(crate) fn warn_once(warning: &str) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if crate::base::sync::locked(&GIVEN).insert(warning.to_owned()) {
        announce(&format!("warning: {warning}"));
    }
}

/// Runs `wait`, and says what it is for if that takes longer than `usual`.
pub(crate) async fn announce_if_slow<T>(what: &str, usual: Duration, wait: impl Future<Output = T>) -> T {
    let mut wait = std::pin::pin!(wait);
    if let Ok(output) = tokio::time::timeout(usual, &mut wait).await {
        return output;
    }
    announce(&format!("waiting for {what}"));
    wait.await
}
