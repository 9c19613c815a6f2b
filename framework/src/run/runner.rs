//! A run from its input to its reports: once, for each file of values, or once and then for each fault.

use std::sync::Arc;

use tokio::time::Instant;

use super::allowed::Allowed;
use super::collector::{Collector, Progress};
use super::crash_test::{CrashTest, RoundFailure};
use super::findings::{Finding, Findings};
use super::input::Input;
use super::options::Options;
use super::reports::{ROUNDS, Reports};
use super::schedule::side_by_side;
use super::state::RunState;
use super::steps::{self, Purpose};
use super::value_files::{self, ValueFile};
use crate::cluster::Test;
use crate::namespace::{Concluded, Ending};
use crate::report::Report;
use crate::{Error, ErrorKind, Result, TestNamespace, When};

/// No more files of values are begun at once, however many `KINDTEST_PARALLEL` admits.
const MOST_AT_ONCE: usize = 16;

/// An error means that the run could not take place, or that its summary could not be written.
pub(super) async fn run(options: &Options) -> Result<Findings> {
    let (when, folder) = options.namespace().report_settings(&Test::current())?;
    let reports = Reports { when, folder };
    // Reading may take long, so an earlier report goes first, unless its objects are the input.
    if !options.paths.iter().chain(&options.expected).any(|path| reports.holds(path)) {
        reports.clear()?;
    }
    let input = Input::read(options).await;
    reports.clear()?;
    let input = input?;
    Allowed::check(&options.allowed)?;
    let files = value_files::find(&options.each_values)?;
    options.crash_test.iter().try_for_each(|test| test.chosen_round().map(drop))?;

    let mut findings = if files.is_empty() {
        once(options, &input, None, &reports).await?
    } else {
        files.iter().try_for_each(|file| reports.of(file).clear())?;
        // Otherwise each run would fail for want of it, and only after the others' attempts.
        options.namespace().described_cluster().start().await?;
        let began = Instant::now();
        let for_file = async |file| once(options, &input, Some(file), &reports.of(file)).await;
        let runs = side_by_side(MOST_AT_ONCE, files.iter().map(for_file)).await?;
        Findings { title: options.title(), runs, duration: began.elapsed(), ..Findings::default() }
    };
    reports.finish(&mut findings)?;
    Ok(findings)
}

/// Takes the steps in a fresh namespace and tears that down. If all has passed, the crash test follows.
async fn once(
    options: &Options,
    input: &Input,
    values: Option<&ValueFile>,
    reports: &Reports,
) -> Result<Findings> {
    let title = values.map_or_else(|| options.title(), |file| file.title.clone());
    let collector = Arc::new(Collector::new(&title, options.listener.clone(), &options.allowed));
    let began = Instant::now();
    collector.tell(Progress::Began(values.map(|file| file.path.as_path())));

    let mut builder = options.namespace().report(reports.when).report_dir(&reports.folder);
    if values.is_some() {
        builder = builder.name(&format!("{title}::{}", options.title())).apart();
    }
    let (mut assumed, mut set_aside, mut report) = (Vec::new(), Vec::new(), None);
    match builder.create().await {
        Ok(namespace) => {
            let state = RunState::new(&namespace, options, input, values, &collector);
            collector.following(&namespace.test.recorder, steps::take_all(state, Purpose::Run)).await;
            (assumed, set_aside) = (namespace.assumed(), namespace.set_aside());
            assumed.iter().chain(&set_aside).for_each(|sentence| collector.add(Finding::note(sentence)));
            report = tear_down(namespace, &collector).await;
        }
        // The other files of values go on.
        Err(error) if values.is_some() => drop(collector.verdict("namespace", began, Err(error))),
        Err(error) => return Err(error),
    }
    if let Some(test) = options.crash_test.as_ref().filter(|_| collector.findings().passed()) {
        Box::pin(crash_test(test, options, input, reports, &collector)).await;
    }

    let values = values.map(|file| file.path.clone());
    let mut findings =
        Findings { values, duration: began.elapsed(), assumed, set_aside, ..collector.findings() };
    if let Some(Err(error)) = report.map(|report| reports.write(&mut findings, report)) {
        drop(collector.verdict("the report", Instant::now(), Err(error)));
        findings.own = collector.findings().own;
    }
    collector.tell(Progress::Ended(&findings));
    Ok(findings)
}

async fn tear_down(namespace: TestNamespace, collector: &Collector) -> Option<Report> {
    let errors = collector.findings().errors();
    let ending = if errors.is_empty() { Ending::Passed } else { Ending::Failed { panic: None, errors } };
    let began = Instant::now();
    let Concluded { outcome, report } = namespace.end(ending).await;
    if let Err(error) = outcome {
        drop(collector.verdict("cleanup", began, Err(error)));
    }
    report
}

async fn crash_test(
    test: &CrashTest,
    options: &Options,
    input: &Input,
    reports: &Reports,
    collector: &Collector,
) {
    // Each round that fails writes a report of its own.
    let report = if reports.when == When::Never { When::Never } else { When::Failed };
    let namespace =
        options.namespace().keeping_only_failures().report(report).report_dir(reports.folder.join(ROUNDS));
    // There is no body in which a user could wait for a write that is late.
    let mut test = test.clone().namespace(namespace).allow_unfired();
    if let Some(quiet_time) = options.quiet_time {
        test = test.quiet_time(quiet_time);
    }
    let body = async |namespace: &TestNamespace| {
        let round = Arc::new(Collector::new("", None, &options.allowed));
        steps::take_all(RunState::new(namespace, options, input, None, &round), Purpose::Round).await;
        let errors = round.findings().errors();
        let failures: Vec<_> = errors.iter().map(Error::to_string).collect();
        if errors.is_empty() { Ok(()) } else { Err(RoundFailure { text: failures.join("\n"), errors }) }
    };
    let began = Instant::now();
    let faults = test.run_rounds(body, collector).await;
    let has_failed_round = !collector.findings().passed();
    let is_told_by_that_round =
        has_failed_round && faults.as_ref().is_err_and(|error| error.kind() == ErrorKind::Failed);
    if !is_told_by_that_round {
        drop(collector.verdict(
            "the crash test",
            began,
            faults.map(|count| format!("has injected {count} faults")),
        ));
    }
}
