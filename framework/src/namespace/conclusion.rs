//! What happens when a test ends: the summary, the report, and keeping or tearing down.

use std::time::Duration;

use serde_json::json;

use super::environment::Environment;
use super::labels::KEPT;
use super::{teardown, unwatched};
use crate::api::Collection;
use crate::base::error::Unhandled;
use crate::base::sync::locked;
use crate::base::text;
use crate::base::together::{self, ALL};
use crate::cluster::NamespaceLock;
use crate::host::announce;
use crate::host::panics::{self, Panic};
use crate::ownership::Finalizers;
use crate::report::{Finding, Report, github};
use crate::timeline::{EVENT, Kind, Object, POD};
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind, Result, When, explain, kinds};

/// How the test ended, as far as its own thread can tell.
#[derive(Default)]
pub(super) struct Ending {
    panic: Option<Panic>,
    errors: Vec<Error>,
    /// The namespace was dropped, not closed. A test that calls `close` goes on, so an error that it holds may be
    /// expected.
    is_dropped: bool,
    by_signal: bool,
    /// The test's result, where that is known: the text of any error that it has returned.
    returned: Option<Result<(), String>>,
}

impl Ending {
    pub fn of_this_thread(is_dropped: bool) -> Self {
        let panic = std::thread::panicking().then(panics::last);
        Self { panic, errors: Unhandled::on_this_thread(), is_dropped, ..Self::default() }
    }

    pub fn returned(failure: Option<&str>) -> Self {
        let returned = Some(failure.map_or(Ok(()), |text| Err(text.to_owned())));
        Self { errors: Unhandled::on_this_thread(), is_dropped: true, returned, ..Self::default() }
    }

    /// Keeps only the errors that the test has returned. Any other failure then counts as a panic does.
    fn apply_result(&mut self) {
        let Some(returned) = self.returned.take() else { return };
        self.errors.retain(|error| returned.as_ref().is_err_and(|text| text.contains(error.headline())));
        // One that came from kube or the system explains nothing.
        if let Some(text) = returned.err().filter(|_| !self.errors.iter().any(Error::has_advice)) {
            (self.panic, self.errors) = (Some(Panic::returned(text)), Vec::new());
        }
    }

    pub fn by_signal() -> Self {
        Self { by_signal: true, ..Self::default() }
    }
}

pub(super) async fn conclude(environment: &Environment, mut ending: Ending, lock: NamespaceLock) -> Result {
    let Environment { options, test, .. } = environment;
    locked(&test.errors).collect_into(&mut ending.errors);
    ending.apply_result();
    test.is_ending.store(true, std::sync::atomic::Ordering::Relaxed);
    // Without a signal, the context stays open through teardown, for the controllers that run under it.
    if ending.by_signal {
        options.context.cancel();
    }
    let errors_are_fatal = ending.is_dropped || options.standalone;
    let may_pass = !ending.by_signal && (ending.errors.is_empty() || !errors_are_fatal);
    // A pass would prove nothing if a script or a fault went unused, so these fail the test as a task's panic does.
    if let Some(simulation) = test.simulation.get().filter(|_| may_pass) {
        locked(&test.crashes).extend(simulation.doubts());
    }
    let unfired = environment.operators.withdraw_injected();
    if may_pass && ending.panic.is_none() {
        locked(&test.crashes).extend(unfired);
    }
    environment.operators.warn_of_unused_accounts();
    environment.scope.restarted_operators().iter().for_each(|it| announce(&format!("warning: {it}")));
    let has_crashed = ending.panic.is_some() || !locked(&test.crashes).is_empty();
    let failed = has_crashed || !ending.errors.is_empty();
    // A test may print an error that it expected, and the report that this names must exist.
    let wants_report = |failed: bool| options.report.applies(failed || options.footer.was_shown());
    let mut report = None;
    if !ending.by_signal && (failed || wants_report(false)) {
        // That takes some dozens of requests, which a test that passes makes only if it asked for a report.
        let unwatched = if options.report.applies(failed) {
            Some(Box::pin(unwatched::read(environment)).await)
        } else {
            None
        };
        gather_evidence(environment).await;
        let report = report.insert(snapshot(environment));
        if let Some(timeline) = &unwatched {
            report.add_unwatched(timeline);
        }
    } else if options.report.applies(true) && !ending.by_signal {
        // If teardown fails, a report is written after the Secrets are gone, and it must still censor their values.
        environment.scope.learn_secrets(&Context::new().with_timeout(GATHERING)).await;
    }
    let mut failures = findings(environment, &ending);

    let outcome = if options.keep.applies(failed) {
        keep(environment, lock).await
    } else {
        let cannot_pass = ending.by_signal || has_crashed || (failed && errors_are_fatal);
        // In a named cluster, a finalizer may guard something real, such as a load balancer.
        let finalizers =
            if cannot_pass && environment.cluster.is_own() { Finalizers::Strip } else { Finalizers::Await };
        Box::pin(teardown::tear_down(environment, lock, finalizers)).await
    };
    // The owner has left already, unless `keep` failed early. Then the next test must disarm what this one has left.
    let is_disarmed = false;
    environment.owner.leave(is_disarmed);
    environment.operators.tasks.stop().await;
    test.closed.cancel();
    options.context.cancel();
    let restored = environment.admission.leave().await;
    let crashes = locked(&test.crashes).join("\n");
    let outcome = match outcome.and(restored) {
        outcome if crashes.is_empty() => outcome,
        Ok(()) => Err(Error::new(ErrorKind::Teardown, crashes)),
        Err(error) => Err(error.details(crashes.lines())),
    };
    if ending.by_signal {
        return outcome.inspect_err(|error| announce(error.headline()));
    }

    failures.extend(outcome.as_ref().err().map(Finding::from));
    if options.report != When::Never {
        github::publish(&options.title, &failures);
    }
    if wants_report(!failures.is_empty()) {
        let mut report = report.unwrap_or_else(|| snapshot(environment));
        report.conclude(failures);
        match report.write(&options.report_dir) {
            // A program was asked for the report. For a test it is a by-product.
            Err(error) if options.standalone => return outcome.and(Err(error)),
            Err(error) => eprintln!("kindtest: {error}"),
            Ok(()) => {}
        }
    }
    outcome.map_err(|error| error.footer(&options.footer))
}

/// Why the test failed. One that failed for reasons of its own gets the namespace's summary too.
fn findings(environment: &Environment, ending: &Ending) -> Vec<Finding> {
    let Environment { options, scope, test, .. } = environment;
    if ending.panic.as_ref().is_some_and(|panic| !panic.is_explained) {
        let mut lines = explain::summary(&test.recorder.timeline());
        lines.extend(scope.included_logs(|pod| pod.namespace() == scope.namespace));
        let lines: Vec<_> =
            lines.iter().map(|line| text::line(line)).chain(options.footer.show().to_vec()).collect();
        eprintln!("namespace {} when the test failed:\n  {}", scope.namespace, lines.join("\n  "));
    } else if options.footer.is_held_back && (ending.panic.is_some() || !ending.errors.is_empty()) {
        options.footer.show().iter().for_each(|line| eprintln!("{line}"));
    }
    ending.errors.iter().map(Finding::from).chain(ending.panic.iter().map(Finding::from)).collect()
}

async fn gather_evidence(environment: &Environment) {
    let (recorder, context) = (&environment.test.recorder, &Context::new().with_timeout(GATHERING));
    let catch_up = async |kind: &Kind| {
        drop(recorder.catch_up(context, &Collection::of(&kind.name, &recorder.namespace).all()).await);
    };
    let kinds = kinds::TABLE.iter().map(|entry| entry.kind).chain([&EVENT]);
    tokio::join!(together::all(ALL, kinds.map(catch_up)), environment.scope.learn_secrets(context));
    let pods: Vec<_> = recorder.timeline().of_kind(&POD).map(|pod| pod.id).collect();
    drop(recorder.await_logs(context, &pods).await);
}

fn snapshot(Environment { options, test, .. }: &Environment) -> Report {
    let recorder = &test.recorder;
    let mut report = Report::new(
        &options.title,
        &recorder.namespace,
        recorder.started,
        recorder.now(),
        &recorder.timeline(),
    );
    report.simulated = recorder.is_played();
    if let Some(simulation) = test.simulation.get() {
        (report.assumed, report.set_aside) = (simulation.assumed(), simulation.adaptation.all_set_aside());
    }
    locked(&test.controllers).iter().for_each(|record| report.add_controller(&locked(record)));
    let included: Vec<_> = locked(&test.included_logs).iter().map(|it| it.recorder.clone()).collect();
    for other in included.iter().chain(locked(&test.other_recorders).iter()) {
        report.add_objects(&other.timeline(), recorder.now().saturating_sub(other.now()));
    }
    report
}

async fn keep(environment: &Environment, lock: NamespaceLock) -> Result {
    let Environment { options, cluster, scope, test, .. } = environment;
    let disarmed = Box::pin(teardown::disarm(environment)).await;
    let (name, api) =
        (&scope.namespace, scope.api.under(&Context::new().with_timeout(Duration::from_secs(30))));

    api.patch(&Collection::of("Namespace", ""), name, "", &json!({"metadata": {"labels": {KEPT: "true"}}}))
        .await?;
    cluster.mark_kept(name)?;
    lock.release();
    environment.owner.leave(disarmed.is_ok());
    let kubectl = text::command_line(&cluster.kubectl());
    announce(&format!("kept namespace {name} of {}", options.title));
    announce(&format!("  look:   {kubectl} -n {name} get all,events"));
    // Nobody would finish a simulated namespace's pods.
    let by_hand = if test.recorder.is_played() {
        String::new()
    } else {
        format!("{kubectl} delete namespace {name}, or ")
    };
    announce(&format!("  remove: {by_hand}kindtest sweep --kept"));
    disarmed
}
