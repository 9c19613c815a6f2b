//! Findings as JUnit XML: a suite for each run, and a case for each finding but the warnings.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::findings::{Findings, Outcome};
use crate::{Error, Result};

pub(super) fn render(findings: &Findings) -> Result<String> {
    let runs = if findings.is_summary { &findings.runs } else { std::slice::from_ref(findings) };
    let mut report = Report::new("kindtest");
    report.add_test_suites(runs.iter().map(suite));
    // XML has no way to write these. The other characters that it forbids are escaped in every message.
    Ok(report.to_string().map_err(Error::other)?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn suite(run: &Findings) -> TestSuite {
    let mut suite = TestSuite::new(run.title());
    for finding in run.all().filter(|finding| finding.outcome() != Outcome::Warning) {
        let text = finding.to_string();
        let mut status = TestCaseStatus::success();
        if let Some(error) = finding.error() {
            status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status
                .set_type(format!("{:?}", error.kind()))
                .set_message(error.headline())
                .set_description(text);
        } else if finding.outcome() != Outcome::Passed {
            status = TestCaseStatus::skipped();
            status.set_message(text);
        }
        let mut case = TestCase::new(finding.subject(), status);
        case.set_classname(run.title()).set_time(finding.duration());
        suite.add_test_case(case);
    }
    suite
}
