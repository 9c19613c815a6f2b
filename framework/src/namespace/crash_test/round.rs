//! One round: the test's body, and the checks that follow it.

use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::CrashTest;
use crate::base::names;
use crate::base::text::abridged;
use crate::host::panics;
use crate::namespace::conclusion::Ending;
use crate::operator::Host;
use crate::operator::comparison::{Baseline, EndState};
use crate::operator::faults::Faults;
use crate::operator::round::{Fault, Round};
use crate::verdict::patience;
use crate::wait::Terms;
use crate::{Error, ErrorKind, Result, TestNamespace, Wait};

const MOST_DIFFERENCES: usize = 12;

pub(super) struct Ended {
    pub faults: Arc<Faults>,
    pub failure: Option<String>,
    /// That of a clean round, if rounds are compared.
    pub end: Option<EndState>,
    pub time: Duration,
}

/// What follows the body.
#[derive(Clone)]
struct Afterwards {
    test: CrashTest,
    host: Arc<Host>,
    faults: Arc<Faults>,
    fault: Option<Fault>,
    baseline: Option<Arc<Baseline>>,
}

impl CrashTest {
    pub(super) async fn round<E: Debug>(
        &self,
        round: Option<&Round>,
        baseline: Option<&Arc<Baseline>>,
        body: &impl AsyncFn(&TestNamespace) -> Result<(), E>,
    ) -> Result<Ended> {
        let name = round.map_or_else(|| "clean".to_owned(), |round| names::slug(&round.id(), 100));
        let mut ns = self.namespace.clone().for_round(&name).create().await?;
        let (began, host, faults) = (
            Instant::now(),
            ns.environment.operators.clone(),
            Arc::new(Faults::new(round.cloned(), self.checks)),
        );
        host.faults.get_or_init(|| faults.clone());
        let mut failure = match AssertUnwindSafe(body(&ns)).catch_unwind().await {
            Ok(result) => result.map_err(|error| (format!("{error:?}"), Some(error))),
            Err(_) => Err((panics::last().describe(), None)),
        }
        .err();

        let mut checked = Ok(None);
        if failure.is_none() {
            let afterwards = Afterwards {
                test: self.clone(),
                host,
                faults: faults.clone(),
                fault: round.map(|it| it.fault),
                baseline: baseline.cloned(),
            };
            let wait = Wait::new(&ns.environment.scope.defaults, async move |terms| {
                Box::pin(afterwards.check(&terms)).await
            });
            let wait = self.timeout.into_iter().fold(wait.allowing(3 * self.quiet), Wait::within);
            checked =
                self.patience.into_iter().fold(wait, Wait::patience).await.map_err(Error::without_location);
            failure = checked.as_ref().err().map(|error| (format!("{error:?}"), None));
        }
        faults.end();
        faults.catching_up.cancel();
        // The errors themselves are still alive here, so that the report has their evidence.
        let closed = ns.thread.close(Ending::returned(failure.as_ref().map(|it| it.0.as_str()))).await;
        let failure = failure.map(|it| it.0).or(closed.err().map(|error| error.to_string()));
        Ok(Ended { faults, failure, end: checked.ok().flatten(), time: began.elapsed() })
    }
}

impl Afterwards {
    async fn check(&self, terms: &Terms) -> Result<Option<EndState>> {
        let Self { test: CrashTest { checks, quiet, .. }, host, faults, .. } = self;
        if !checks.settles {
            return self.see_it_start_again(terms).await.map(|()| None);
        }
        host.settled(terms, *quiet).await?;
        if faults.begin_stale_state() {
            host.crash_all("to show it a stale state");
            host.see_it_run(terms, *quiet).await?;
            faults.catching_up.cancel();
            host.settled(terms, *quiet).await?;
        }
        match &self.baseline {
            Some(baseline) => self.compare(terms, baseline).await.map(|()| None),
            None if checks.compares => host.end_state(&terms.context, faults, None).await.map(Some),
            None => Ok(None),
        }
    }

    /// An operator that cannot start after its crash would otherwise pass, if that came at its last write.
    async fn see_it_start_again(&self, terms: &Terms) -> Result {
        self.faults.end();
        terms.context.bound("the operator's last write", self.host.writes_have_ended()).await?;
        if self.fault != Some(Fault::Crash) || !self.faults.has_fired() {
            return Ok(());
        }
        match self.host.see_it_run(terms, self.test.quiet).await {
            // Nothing has asked that it makes requests.
            Err(error) if error.kind() == ErrorKind::Stuck => Ok(()),
            outcome => outcome,
        }
    }

    /// An operator may wait for longer than the quiet time before it tries again, so a difference gets the patience.
    async fn compare(&self, terms: &Terms, baseline: &Baseline) -> Result {
        let (exempt, began) = (&self.test.exempt, Instant::now());
        loop {
            let end = self.host.end_state(&terms.context, &self.faults, Some(&baseline.written)).await?;
            let mut lines = baseline.excesses(&end, exempt);
            let is_final = !lines.is_empty() || patience::has_run_out(terms.patience, began.elapsed());
            // An operator that has missed a state may rightly have had less to do.
            if self.fault != Some(Fault::MissedState) {
                lines.extend(baseline.shortfalls(&end, exempt));
            }
            lines.extend(baseline.differences(&end, exempt));
            if lines.is_empty() {
                return Ok(());
            } else if is_final || self.host.settled(terms, self.test.quiet).await.is_err() {
                return Err(Error::new(ErrorKind::Failed, "it has not ended as the clean round did")
                    .details(abridged(lines, MOST_DIFFERENCES))
                    .details(self.host.evidence())
                    .advise("mend the operator, or exempt what may rightly differ"));
            }
        }
    }
}
