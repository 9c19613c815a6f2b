//! Verdicts as JUnit XML, a test case for each.

use kindtest::{Error, Result};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::verdict::{NotJudged, Verdict};

pub fn render(title: &str, verdicts: &[Verdict], not_judged: &[NotJudged]) -> Result<String> {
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
    for skipped in not_judged {
        let mut status = TestCaseStatus::skipped();
        status.set_message(skipped.text());
        let mut case = TestCase::new(skipped.subject.as_str(), status);
        case.set_classname(title);
        suite.add_test_case(case);
    }
    let mut report = Report::new("kindtest");
    report.add_test_suite(suite);
    // XML has no way to write these. The other characters that it forbids are escaped in every message.
    Ok(report.to_string().map_err(Error::other)?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}
