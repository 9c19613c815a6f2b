//! Verdicts as JUnit XML, a test case for each.

use kindtest::{Error, Result};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::verdict::Findings;

/// A suite for each run, under its title.
pub fn render<'a>(runs: impl IntoIterator<Item = (&'a str, &'a Findings)>) -> Result<String> {
    let mut report = Report::new("kindtest");
    report.add_test_suites(runs.into_iter().map(|(title, findings)| suite(title, findings)));
    // XML has no way to write these. The other characters that it forbids are escaped in every message.
    Ok(report.to_string().map_err(Error::other)?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn suite(title: &str, Findings { verdicts, not_judged, notes }: &Findings) -> TestSuite {
    let mut suite = TestSuite::new(title);
    for verdict in verdicts {
        let mut status = TestCaseStatus::success();
        if let Err(error) = &verdict.outcome {
            let text = verdict.text();
            status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status
                .set_type(format!("{:?}", error.kind()))
                .set_message(text.lines().next().unwrap_or_default());
            status.set_description(text);
        }
        let mut case = TestCase::new(verdict.subject.as_str(), status);
        case.set_classname(title).set_time(verdict.time);
        suite.add_test_case(case);
    }
    let skipped =
        not_judged.iter().map(|it| (&it.subject, it.text())).chain(notes.iter().map(|it| (it, it.clone())));
    for (name, message) in skipped {
        let mut status = TestCaseStatus::skipped();
        status.set_message(message);
        let mut case = TestCase::new(name.as_str(), status);
        case.set_classname(title);
        suite.add_test_case(case);
    }
    suite
}
