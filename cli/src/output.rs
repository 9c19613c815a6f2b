//! Results go to standard output, and warnings and errors to standard error.

use std::io::Write;

use kindtest::Error;

/// The library's advice, with this program's flags for its methods.
pub fn describe(error: &Error) -> String {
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
pub fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn warn(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kindtest: {text}");
}

pub fn complain(error: &Error) {
    warn(describe(error));
}
