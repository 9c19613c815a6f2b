use std::sync::LazyLock;

use regex::Regex;

use crate::base::text;
use crate::timeline::ControllerRecord;

/// Denials come first, since they explain the most.
pub(crate) fn controller(record: &ControllerRecord) -> Vec<String> {
    let mut lines: Vec<_> = record.denials.iter().map(|right| format!("denied: {right}")).collect();
    lines.extend(record.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(record.failures.iter().map(|failure| format!("request failed: {}", text::quoted(failure))));
    lines.extend(
        super::deployed::collapsed(&without_frames(&record.output.text()), 10)
            .iter()
            .map(|line| format!("| {line}")),
    );
    if lines.is_empty() {
        lines.push(
            if record.rights.is_empty() {
                "it has logged nothing, and no request of its is known"
            } else {
                "it has logged nothing"
            }
            .to_owned(),
        );
    }
    [format!("{}:", text::name("operator", &record.name))]
        .into_iter()
        .chain(lines.into_iter().map(|line| format!("  {line}")))
        .collect()
}

/// A stack trace would push its own message out of the last lines. The report has all of it.
fn without_frames(log: &str) -> String {
    // Those of Go have two lines, and those of Java and JavaScript one.
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(.*\n\t.*\.go:[0-9]+.*|[ \t]+at .*:[0-9]+.*)\n").expect("the pattern is fixed")
    });
    FRAME.replace_all(log, "").into_owned()
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("denied\nmain.run\n\t/src/main.go:12 +0x1\nmain.main\n\t/src/main.go:3\n", "denied\n")]
    #[case("Error: gone\n    at run (main.js:1:2)\n\tat a.B.run(B.java:3)\n", "Error: gone\n")]
    #[case("at noon: 12\n", "at noon: 12\n")]
    fn frames_are_left_out(#[case] log: &str, #[case] shown: &str) {
        assert_eq!(super::without_frames(log), shown);
    }
}
