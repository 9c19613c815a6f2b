//! What happens when a test ends: the summary, the report, and keeping or tearing down.

use std::time::Duration;

use serde_json::json;

use super::ending::Ending;
use super::evidence;
use super::options::{Options, ResultSource};
use crate::api::Collection;
use crate::base::names::KEPT;
use crate::base::sync::locked;
use crate::base::text;
use crate::cleanup::{Finalizers, teardown};
use crate::cluster::{Admission, NamespaceLock};
use crate::host::announce;
use crate::operator::Operators;
use crate::report::{FailureEntry, Report, github};
use crate::simulation::Simulation;
use crate::state::TestState;
use crate::timeline::Object;
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind, Result, When, explain};

pub(crate) struct Concluded {
    /// An error if something was left behind, or if what ran beside the test has failed.
    pub outcome: Result,
    /// Only a `Run` gets it, unwritten, since its findings are not complete yet.
    pub report: Option<Report>,
}

pub(super) async fn conclude(
    options: &Options,
    operators: &Operators,
    admission: Admission,
    lock: NamespaceLock,
    ending: Ending,
) -> Concluded {
    let test = &*operators.test;
    end_body(test, operators, &ending, options.result_source);
    let has_side_failures = !locked(&test.side_failures).is_empty();
    let looks_failed = has_side_failures || ending.panic().is_some() || !ending.errors().is_empty();
    let report = report_before_teardown(options, test, &ending, looks_failed).await;
    print_summary(test, &ending);
    let mut failures: Vec<_> = ending.errors().iter().map(FailureEntry::from).collect();
    failures.extend(ending.panic().map(FailureEntry::from));

    let removed = if options.keep.applies(looks_failed) {
        keep(test, &options.title, lock).await
    } else {
        // In a named cluster, a finalizer may guard something real, such as a load balancer.
        let may_strip = (has_side_failures || !ending.may_pass()) && test.cluster().is_own();
        let finalizers = if may_strip { Finalizers::Strip } else { Finalizers::Await };
        Box::pin(teardown::tear_down(test, lock, finalizers)).await
    };
    // This does nothing if that went well, since the test has then removed its lock record.
    test.session.turns.abandon();
    test.tasks.stop().await;
    locked(&test.shared_namespaces).clear();
    test.closed.cancel();
    test.terms.context.cancel();
    let restored = admission.leave().await;
    let outcome = with_side_failures(test, removed.and(restored));
    if matches!(ending, Ending::Signal) {
        return Concluded { outcome: outcome.inspect_err(|error| announce(error.headline())), report: None };
    }

    let report = || report.unwrap_or_else(|| evidence::report_so_far(test, &options.title));
    if options.result_source == ResultSource::Run {
        return Concluded { outcome, report: (options.report != When::Never).then(report) };
    }
    failures.extend(outcome.as_ref().err().map(FailureEntry::from));
    // A run tells GitHub of its rounds itself.
    if options.report != When::Never && !options.terms.is_run {
        github::publish(&options.title, &failures);
    }
    if wants_report(options, !failures.is_empty()) {
        let mut report = report();
        report.conclude(failures);
        if let Err(error) = report.write(&options.report_dir) {
            eprintln!("kindtest: {error}");
        }
    }
    Concluded { outcome: outcome.map_err(|error| error.footer(&test.terms.footer)), report: None }
}

/// A pass would prove nothing if a script or a fault went unused, or a failure unnoticed, so these fail the test as a task's panic does.
fn end_body(test: &TestState, operators: &Operators, ending: &Ending, result_source: ResultSource) {
    test.is_ending.raise();
    let unfired = operators.traffic.injections.withdraw(test);
    let unused_scripts = test.simulation.as_ref().map(Simulation::doubts).unwrap_or_default();
    // Where the result is only guessed, an error that is alive may be one that the test has expected.
    let is_guess = result_source == ResultSource::Nobody && ending.panic().is_none();
    if matches!(ending, Ending::Signal) {
        // Otherwise the context stays open through teardown, for the controllers that run under it.
        test.terms.context.cancel();
    } else if ending.may_pass() || is_guess {
        let unchecked = if test.terms.is_run {
            Vec::new()
        } else {
            [test.unchecked.failures(), test.unchecked.waits()].concat()
        };
        locked(&test.side_failures).extend(unused_scripts.into_iter().chain(unfired).chain(unchecked));
        let unused_accounts = operators.unused_accounts();
        locked(&test.side_failures).extend(unused_accounts.into_iter().filter(|_| ending.may_pass()));
    } else if ending.errors().is_empty() {
        // An error names them by itself.
        locked(&test.side_failures).extend(unused_scripts);
    }
    for restart in test.restarted_operators() {
        announce(&format!("warning: {restart}"));
    }
}

/// A test may print an error that it expected, and the report that this names must exist.
fn wants_report(options: &Options, has_failed: bool) -> bool {
    let was_promised = options.terms.footer.was_shown() && !options.terms.is_run;
    options.report.applies(has_failed || was_promised)
}

async fn report_before_teardown(
    options: &Options,
    test: &TestState,
    ending: &Ending,
    looks_failed: bool,
) -> Option<Report> {
    if matches!(ending, Ending::Signal) {
        return None;
    } else if looks_failed || wants_report(options, false) {
        return Some(
            evidence::complete_report(test, &options.title, options.report.applies(looks_failed)).await,
        );
    } else if options.report.applies(true) {
        // If teardown fails, a report is written after the Secrets are gone, and it must still censor their values.
        test.learn_secrets(&Context::new().with_timeout(GATHERING)).await;
    }
    None
}

/// A test that has failed for reasons of its own gets the namespace's summary.
fn print_summary(test: &TestState, ending: &Ending) {
    let footer = &test.terms.footer;
    // A run's findings say it all.
    if ending.panic().is_some_and(|panic| !panic.is_explained) && !test.terms.is_run {
        let mut lines: Vec<_> =
            test.unchecked.failures().iter().flat_map(|text| text.lines()).map(str::to_owned).collect();
        lines.extend(explain::summary(&test.recorder.timeline()));
        lines.extend(test.included_logs(test.namespace(), |pod| pod.namespace() == test.namespace()));
        let lines: Vec<_> = lines.iter().map(|line| text::line(line)).chain(footer.show().to_vec()).collect();
        eprintln!("namespace {} when the test failed:\n  {}", test.namespace(), lines.join("\n  "));
    } else if footer.is_held_back && matches!(ending, Ending::Failed { .. }) {
        footer.show().iter().for_each(|line| eprintln!("{line}"));
    }
}

fn with_side_failures(test: &TestState, outcome: Result) -> Result {
    let side_failures = locked(&test.side_failures).join("\n");
    match outcome {
        outcome if side_failures.is_empty() => outcome,
        Ok(()) => Err(Error::new(ErrorKind::Teardown, side_failures)),
        Err(error) => Err(error.details(side_failures.lines())),
    }
}

async fn keep(test: &TestState, title: &str, lock: NamespaceLock) -> Result {
    let effects_ended = Box::pin(teardown::end_effects(test)).await;
    let name = test.namespace();
    let api = test.api.under(&Context::new().with_timeout(Duration::from_secs(30)));
    api.patch(&Collection::of("Namespace", ""), name, "", &json!({"metadata": {"labels": {KEPT: "true"}}}))
        .await?;
    test.cluster().mark_kept(name)?;
    lock.release();
    if effects_ended.is_ok() {
        test.session.turns.leave();
    }
    let kubectl = text::command_line(&test.cluster().kubectl());
    announce(&format!("kept namespace {name} of {title}"));
    announce(&format!("  look:   {kubectl} -n {name} get all,events"));
    // Nobody would finish a simulated namespace's pods.
    let by_hand = if test.simulation.is_some() {
        String::new()
    } else {
        format!("{kubectl} delete namespace {name}, or ")
    };
    announce(&format!("  remove: {by_hand}kindtest sweep --kept"));
    effects_ended
}
