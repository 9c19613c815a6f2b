//! Results go to standard output, and warnings and errors to standard error.

use std::io::Write;

use kindtest::{Error, Remedy};

/// The same error, advising this program's flags rather than the library's methods.
pub fn with_flags(error: Error) -> Error {
    let advice = match error.remedy() {
        Some(Remedy::MoreTime) => "allow more time with --timeout or KINDTEST_TIMEOUT_SCALE",
        Some(Remedy::SupplyMissing) => {
            "create what is missing first, or raise --patience if it is supplied late"
        }
        Some(Remedy::FixFailure) => "fix what the evidence shows",
        Some(Remedy::FindDeleter) => "find what deletes it",
        Some(Remedy::ChooseNamespace) => {
            "remove that field, or use --override-namespace or --allow-other-namespaces"
        }
        Some(Remedy::NoWait) => {
            "leave out Helm's own wait with --no-wait; kindtest still waits for the workloads"
        }
        Some(Remedy::LoadImage) => "load the image with --load-image first",
        Some(Remedy::CheckImage) => "check the image's name, or load a local one with --load-image",
        _ => return error,
    };
    error.with_advice(advice)
}

/// Not `println!`, which panics when a reader such as `head` has left.
pub fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn warn(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kindtest: {text}");
}

pub fn describe(error: &Error) -> String {
    format!("{:#}", with_flags(error.clone()))
}

pub fn complain(error: &Error) {
    warn(describe(error));
}
