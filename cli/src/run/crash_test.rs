//! `--crash-test`: the whole run again, once for each fault.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use kindtest::{CrashTest, Error, ErrorKind, Progress, RoundOutcome, TestNamespace, When};

use super::input::Input;
use super::judge::Judge;
use crate::arguments::Run;
use crate::exit::FAILED;
use crate::screen::Screen;
use crate::verdict::{Findings, NotJudged, Verdict};

const SUBJECT: &str = "the crash test";

/// The verdicts of a round that has failed.
struct Failed(Findings);

impl fmt::Debug for Failed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failures = self.0.verdicts.iter().filter(|it| it.outcome.is_err());
        out.write_str(&failures.map(Verdict::text).collect::<Vec<_>>().join("\n"))
    }
}

/// Adds a verdict for each round to those of the run.
pub async fn run(options: &Run, input: &Input, screen: &Screen, findings: &mut Findings) {
    let body = async |namespace: &TestNamespace| {
        let silent = Screen::collecting(Arc::default());
        let findings = Box::pin(Judge::run_round(namespace, options, &silent, input)).await;
        silent.finish();
        if findings.exit_code() == 0 { Ok(()) } else { Err(Failed(findings)) }
    };
    let (began, findings, bar) = (Instant::now(), RefCell::new(findings), screen.progress_bar("rounds"));
    let pronounce = |verdict: Verdict| {
        screen.verdict(&verdict);
        findings.borrow_mut().verdicts.push(verdict);
    };
    let tell = |progress| match progress {
        Progress::Planned(rounds) => {
            bar.set_position(0);
            bar.set_length(rounds as u64);
        }
        Progress::Note(note) => screen.note(&note),
        Progress::Ended { id, title, time, outcome } => {
            bar.inc(1);
            let subject = format!("the round with {title}");
            let outcome = match outcome {
                RoundOutcome::Failed(failure) => Err(failure_of(&subject, &id, &failure)),
                RoundOutcome::Skipped(why) => {
                    return findings.borrow_mut().not_judged.push(NotJudged::new(subject, why));
                }
                _ => Ok(format!("has ended as the clean round did, after {:.1}s", time.as_secs_f64())),
            };
            let exit_code = if outcome.is_ok() { 0 } else { FAILED };
            pronounce(Verdict { subject, time, outcome, exit_code });
        }
        _ => {}
    };
    let outcome = Box::pin(described(options).run_telling(body, tell)).await;
    bar.finish_and_clear();
    // A round that has failed has its verdict already.
    let is_told = findings.borrow().exit_code() != 0;
    match outcome {
        Err(error) if error.kind() == ErrorKind::Failed && is_told => {}
        outcome => pronounce(Verdict::new(
            SUBJECT,
            began,
            outcome.map(|faults| format!("has injected {faults} faults")),
        )),
    }
}

fn described(run @ Run { operator, limits, report_dir, .. }: &Run) -> CrashTest {
    let namespace = match report_dir.as_deref().map(|it: &Path| it.join("rounds")) {
        Some(folder) => super::namespace(run).report(When::Failed).report_dir(folder),
        None => super::namespace(run).report(When::Never),
    };
    let namespace = if run.keep { namespace.keep(When::Failed) } else { namespace };
    let test =
        CrashTest::new().namespace(namespace).thorough().allow_unfired().at_once(operator.at_once.get());
    let test = test.quiet_time(operator.quiet_time).with_flags(
        operator.round.clone(),
        limits.timeout,
        limits.patience,
    );
    let exempt = operator.exempt.iter().map(|it| it.split_once(':').unwrap_or((it, "")));
    exempt.fold(test, |test, (resource, path)| test.exempt(resource, path))
}

fn failure_of(subject: &str, id: &str, failure: &str) -> Error {
    let lines: Vec<_> = failure.lines().map(|line| format!("\n  {line}")).collect();
    Error::other(format!("{subject} has failed{}", lines.concat()))
        .with_advice(format!("to run it alone, add --round {id}"))
}
