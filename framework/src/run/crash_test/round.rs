//! One round: the test's body, and the checks that follow it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;

use crate::base::names;
use crate::base::text::abridged;
use crate::base::text::secrets::Secrets;
use crate::base::uptime;
use crate::host::panics;
use crate::namespace::Ending;
use crate::operator::comparison::{Baseline, EndState, Exemption};
use crate::operator::{Operators, end_state};
use crate::proxy::faults::{Checks, Faults};
use crate::proxy::round::{Fault, Round};
use crate::verdict::patience;
use crate::wait::Terms;
use crate::{Error, ErrorKind, NamespaceBuilder, Result, TestNamespace};

const MOST_DIFFERENCES: usize = 12;

pub(super) struct Ended {
    pub faults: Arc<Faults>,
    pub failure: Option<String>,
    /// That of a clean round, if rounds are compared.
    pub end: Option<EndState>,
    pub time: Duration,
}

/// Why the body of a round has failed.
pub(in crate::run) struct RoundFailure {
    pub text: String,
    /// Those of kindtest's among the causes.
    pub errors: Vec<Error>,
}

/// What all rounds of one crash test have in common.
#[derive(Clone)]
pub(super) struct Rounds {
    pub namespace: NamespaceBuilder,
    pub checks: Checks,
    pub quiet: Duration,
    pub exempt: Vec<Exemption>,
    /// Known after the clean rounds, if rounds are compared.
    pub baseline: Option<Arc<Baseline>>,
    /// Those of the clean rounds, whose values a difference can show.
    pub secrets: Arc<Secrets>,
}

impl Rounds {
    /// `None` is a clean round.
    pub async fn run(
        &self,
        round: Option<&Round>,
        body: &impl AsyncFn(&TestNamespace) -> Result<(), RoundFailure>,
    ) -> Result<Ended> {
        let name = round.map_or_else(|| "clean".to_owned(), |round| names::slug(&round.id(), 100));
        let namespace = self.namespace.clone().for_round(&name).create().await?;
        let began = Instant::now();
        let secrets = namespace.test.recorder.secrets.clone();
        secrets.learn_from(&self.secrets);
        let faults = Arc::new(Faults::new(round.cloned(), self.checks));
        namespace.operators.traffic.faults.get_or_init(|| faults.clone());

        let afterwards = Afterwards {
            rounds: self.clone(),
            operators: namespace.operators.clone(),
            faults: faults.clone(),
            fault: round.map(|round| round.fault),
        };
        let check = namespace
            .wait(async move |_, terms| Box::pin(afterwards.check(&terms)).await)
            .allowing(3 * self.quiet);
        let outcome = match AssertUnwindSafe(body(&namespace)).catch_unwind().await {
            Ok(Ok(())) => check
                .await
                .map_err(Error::without_location)
                .map_err(|error| RoundFailure { text: error.to_string(), errors: vec![error] }),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(RoundFailure { text: panics::last().describe(), errors: Vec::new() }),
        };
        if round.is_none() {
            self.secrets.learn_from(&secrets);
        }
        faults.end();
        faults.catching_up.cancel();
        let (ending, end, failure) = match outcome {
            Ok(end) => (Ending::Passed, end, None),
            Err(RoundFailure { text, errors }) => (Ending::returned(&text, errors), None, Some(text)),
        };
        let left_behind = namespace.end(ending).await.outcome.err().map(|error| error.to_string());
        Ok(Ended { faults, failure: failure.or(left_behind), end, time: began.elapsed() })
    }
}

/// What follows the body.
struct Afterwards {
    rounds: Rounds,
    operators: Arc<Operators>,
    faults: Arc<Faults>,
    fault: Option<Fault>,
}

impl Afterwards {
    async fn check(&self, terms: &Terms) -> Result<Option<EndState>> {
        let Self { rounds: Rounds { checks, quiet, baseline, .. }, operators, faults, .. } = self;
        if !checks.settles {
            return self.see_it_start_again(terms).await.map(|()| None);
        }
        operators.settled(terms, *quiet).await?;
        if faults.begin_stale_state() {
            operators.crash_all("to show it a stale state");
            operators.see_it_run(terms, *quiet).await?;
            faults.catching_up.cancel();
            operators.settled(terms, *quiet).await?;
        }
        match baseline {
            Some(baseline) => self.compare(terms, baseline).await.map(|()| None),
            None if checks.compares => {
                end_state::read(operators, &terms.context, faults, None).await.map(Some)
            }
            None => Ok(None),
        }
    }

    /// An operator that cannot start after its crash would otherwise pass, if that came at its last write.
    async fn see_it_start_again(&self, terms: &Terms) -> Result {
        self.faults.end();
        terms
            .context
            .bound("the operator's last write", self.operators.traffic.activity.writes_under_way.zero())
            .await?;
        if self.fault != Some(Fault::Crash) || !self.faults.has_fired() {
            return Ok(());
        }
        match self.operators.see_it_run(terms, self.rounds.quiet).await {
            // Nothing has asked that it makes requests.
            Err(error) if error.kind() == ErrorKind::Stuck => Ok(()),
            outcome => outcome,
        }
    }

    /// An operator may wait for longer than the quiet time before it tries again, so a difference gets the patience.
    async fn compare(&self, terms: &Terms, baseline: &Baseline) -> Result {
        let (exempt, began) = (&self.rounds.exempt, Instant::now());
        loop {
            let end = end_state::read(&self.operators, &terms.context, &self.faults, Some(&baseline.written))
                .await?;
            let mut lines = baseline.excesses(&end, exempt);
            let is_final =
                !lines.is_empty() || patience::has_run_out(terms.patience, uptime::elapsed(began.into()));
            // An operator that has missed a state may rightly have had less to do.
            if self.fault != Some(Fault::MissedState) {
                lines.extend(baseline.shortfalls(&end, exempt));
            }
            lines.extend(baseline.differences(&end, exempt));
            if lines.is_empty() {
                return Ok(());
            } else if is_final || self.operators.settled(terms, self.rounds.quiet).await.is_err() {
                return Err(Error::new(ErrorKind::Failed, "it has not ended as the clean round did")
                    .details(abridged(lines, MOST_DIFFERENCES))
                    .details(self.operators.evidence())
                    .advise("mend the operator, or exempt what may rightly differ"));
            }
        }
    }
}
