//! Failures as annotations and a step summary, on GitHub Actions.

use std::fmt::Write as _;
use std::io::Write as _;

use super::FailureEntry;

pub(crate) fn publish(test: &str, failures: &[FailureEntry]) {
    if failures.is_empty() || std::env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return;
    }
    let annotations: Vec<_> = failures.iter().map(|failure| annotation(test, failure)).collect();
    // Past libtest's capture, and on a line of its own.
    let _ = std::io::stderr().write_all(format!("\n{}\n", annotations.join("\n")).as_bytes());
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY") {
        let file = std::fs::File::options().create(true).append(true).open(path);
        let _ = file.and_then(|mut file| file.write_all(summary(test, failures).as_bytes()));
    }
}

fn annotation(test: &str, failure: &FailureEntry) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let mut command = format!("::error title={}", property(test));
    if let Some((file, line)) = failure.file.as_ref().zip(failure.line) {
        let _ = write!(command, ",file={},line={line}", property(file));
    }
    format!("{command}::{}", data(&failure.message))
}

/// Indented blocks, which no text can end early.
fn summary(test: &str, failures: &[FailureEntry]) -> String {
    let lines = std::iter::once(test)
        .chain(failures.iter().map(|failure| failure.message.as_str()))
        .flat_map(str::lines);
    lines.fold("\n### A test failed\n\n".to_owned(), |text, line| text + "    " + line + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_a_command_or_markup() {
        let failure = FailureEntry {
            message: "50%\n::stop-commands::x\n```".into(),
            file: Some("a,b.rs".into()),
            line: Some(9),
            ..FailureEntry::default()
        };
        assert_eq!(
            annotation("db::up", &failure),
            "::error title=db%3A%3Aup,file=a%2Cb.rs,line=9::50%25%0A::stop-commands::x%0A```"
        );
        assert_eq!(
            summary("t", &[failure]),
            "\n### A test failed\n\n    t\n    50%\n    ::stop-commands::x\n    ```\n"
        );
    }
}
