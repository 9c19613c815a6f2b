//! The limit on open files. Each watch and each followed log takes one, and macOS allows 256.

use std::sync::Once;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;

/// The most that macOS accepts.
const WANTED: u64 = 10_240;

/// Raises this process's soft limit, as far as the hard one allows.
pub(crate) fn raise_limit() {
    static RAISE: Once = Once::new();
    RAISE.call_once(|| {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
        if current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    });
}

/// Names the limit in an error that it caused.
pub(crate) fn name_limit(error: Error) -> Error {
    let system_says = std::io::Error::from(rustix::io::Errno::MFILE).to_string();
    if !error.findings().any(|line| line.contains(&system_says)) {
        return error;
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    error
        .advise(format!("this process may open {limit} files: raise `ulimit -n`, or run fewer tests at once"))
}
