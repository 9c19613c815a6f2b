//! What happens when a test ends: the summary, the report, and keeping or tearing down.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::thread::{KEPT, Site};
use super::{panics, teardown};
use crate::api::Collection;
use crate::cluster::announce;
use crate::cluster::{Access, NamespaceLock};
use crate::error::Unhandled;
use crate::explain::{self, text};
use crate::managers::SETTLING;
use crate::report::{Finding, Report, github};
use crate::sync::locked;
use crate::timeline::POD;
use crate::{Context, Error, ErrorKind, Result};

/// How the test ended, as far as its own thread can tell.
#[derive(Default)]
pub(super) struct Ending {
    panic: Option<Finding>,
    errors: Vec<Error>,
    by_signal: bool,
}

impl Ending {
    pub fn of_this_thread() -> Self {
        Self {
            panic: std::thread::panicking().then(panics::last),
            errors: Unhandled::on_this_thread(),
            by_signal: false,
        }
    }

    pub fn by_signal() -> Self {
        Self { by_signal: true, ..Self::default() }
    }
}

pub(super) async fn conclude(site: &Site, mut ending: Ending, claim: NamespaceLock) -> Result {
    let plan = &site.plan;
    locked(&site.host.errors).collect_into(&mut ending.errors);
    // Otherwise it stays open through teardown, for the controllers that run under it.
    if ending.by_signal {
        plan.context.cancel();
    }
    let failed =
        ending.panic.is_some() || !ending.errors.is_empty() || !locked(&site.host.crashes).is_empty();
    let mut report = None;
    if !ending.by_signal && (failed || plan.report.applies(false)) {
        gather_evidence(site).await;
        report = Some(snapshot(site));
    } else if plan.report.applies(true) && !ending.by_signal {
        // Should teardown fail, its report is written after they are gone.
        site.scope.learn_secrets(&Context::new().with_timeout(SETTLING)).await;
    }
    let mut failures = findings(site, &ending);

    let outcome = if plan.keep.applies(failed) {
        keep(site, claim).await
    } else {
        teardown::tear_down(site, claim).await
    };
    site.tasks.stop().await;
    site.host.closed.cancel();
    plan.context.cancel();
    // Other namespaces of the test may still depend on what it did to the nodes.
    let is_last = site.stay.access == Access::Exclusive && Arc::strong_count(&site.stay) == 1;
    let restored = if is_last { site.cluster.restore_nodes(&Context::new()).await } else { Ok(()) };
    let crashes = locked(&site.host.crashes).join("\n");
    let outcome = match outcome.and(restored) {
        outcome if crashes.is_empty() => outcome,
        Ok(()) => Err(Error::new(ErrorKind::Teardown, crashes)),
        Err(error) => Err(error.details(crashes.lines())),
    };
    if ending.by_signal {
        return outcome.inspect_err(|error| announce(error.headline()));
    }

    failures.extend(outcome.as_ref().err().map(Finding::from));
    github::publish(&plan.title, &failures);
    if plan.report.applies(!failures.is_empty()) {
        let mut report = report.unwrap_or_else(|| snapshot(site));
        report.conclude(failures);
        match report.write(&plan.report_dir) {
            // A program was asked for the report. For a test it is a by-product.
            Err(error) if plan.standalone => return outcome.and(Err(error)),
            Err(error) => eprintln!("kindtest: {error}"),
            Ok(()) => {}
        }
    }
    outcome.map_err(|error| error.footer(&plan.footer))
}

/// Why the test failed. One that failed for reasons of its own gets the namespace's summary too.
fn findings(site: &Site, ending: &Ending) -> Vec<Finding> {
    let mut failures: Vec<_> = ending.errors.iter().map(Finding::from).collect();
    let Some(panic) = &ending.panic else { return failures };
    // An `unwrap()` of kindtest's error has explained itself.
    if !panic.message.contains("\n  next: ") {
        let mut lines = explain::summary(&site.ledger.recorder.timeline());
        lines.extend(site.scope.testimony());
        let lines: Vec<_> = lines.iter().chain(&site.plan.footer).map(|line| text::line(line)).collect();
        eprintln!("namespace {} when the test failed:\n  {}", site.scope.namespace, lines.join("\n  "));
    }
    failures.push(panics::described(panic));
    failures
}

async fn gather_evidence(site: &Site) {
    let (recorder, context) = (&site.ledger.recorder, &Context::new().with_timeout(SETTLING));
    let catch_up =
        async |kind| drop(recorder.catch_up(context, &Collection::of(kind, &recorder.namespace).all()).await);
    tokio::join!(
        catch_up("Job"),
        catch_up("StatefulSet"),
        catch_up("Pod"),
        catch_up("Event"),
        site.scope.learn_secrets(context)
    );
    let pods: Vec<_> = recorder.timeline().of_kind(&POD).map(|pod| pod.id).collect();
    drop(recorder.drain(context, &pods).await);
}

fn snapshot(site: &Site) -> Report {
    let recorder = &site.ledger.recorder;
    let mut report = Report::new(
        &site.plan.title,
        &recorder.namespace,
        recorder.started,
        recorder.now(),
        &recorder.timeline(),
    );
    for witness in locked(&site.ledger.witnesses).iter() {
        report.add_objects(&witness.timeline(), recorder.now().saturating_sub(witness.now()));
    }
    report
}

async fn keep(site: &Site, claim: NamespaceLock) -> Result {
    let name = &site.scope.namespace;
    let api = site.scope.api.under(&Context::new().with_timeout(Duration::from_secs(30)));
    api.patch(&Collection::of("Namespace", ""), name, "", &json!({"metadata": {"labels": {KEPT: "true"}}}))
        .await?;
    site.cluster.mark_kept(name)?;
    claim.release();
    let kubectl = text::command_line(&site.cluster.kubectl());
    announce(&format!("kept namespace {name} of {}", site.plan.title));
    announce(&format!("  look:   {kubectl} -n {name} get all,events"));
    announce(&format!("  remove: {kubectl} delete namespace {name}, or kindtest sweep --kept"));
    Ok(())
}
