use std::cell::Cell;
use std::fmt::Debug;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::round::{Ended, RoundFailure, Rounds};
use super::summary;
use crate::base::{settings, text};
use crate::host::announce;
use crate::operator::QUIET;
use crate::operator::comparison::{Baseline, Exemption};
use crate::proxy::faults::Checks;
use crate::proxy::round::Round;
use crate::run::collector::{Collector, Progress};
use crate::run::findings::{Finding, Outcome};
use crate::run::schedule::side_by_side;
use crate::{Error, ErrorKind, NamespaceBuilder, Result, TestNamespace};

/// Runs a test's body cleanly, and then once for each fault at each write of its [operator](crate::Operator): a crash, a
/// refusal with 409 and with 500, a lost reply, and a stale or a missed state. Each round has a fresh namespace. It must
/// pass, settle, and end as the clean round did.
///
/// A write is known by its verb, its resource, and its ordinal among those that changed something. A failure
/// names it, and the value of `KINDTEST_ROUND` that runs that round alone.
///
/// ```no_run
/// # use kindtest::{prelude::*, CrashCheck, CrashTest};
/// # async fn run_my_operator(_: kindtest::kube::Client) {}
/// # async fn example() -> kindtest::Result {
/// CrashTest::new()
///     .without(CrashCheck::MissedStates)
///     .run(async |ns| {
///         ns.operator("widgets").start(run_my_operator).await?;
///         ns.apply(Manifest::file("widget.yaml")?).await?;
///         ns.expect(Manifest::file("expected.yaml")?).await.map(drop)
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CrashTest {
    namespace: NamespaceBuilder,
    at_once: usize,
    allows_unfired: bool,
    checks: Checks,
    quiet: Duration,
    exempt: Vec<Exemption>,
    only: Option<String>,
}

/// A part of a [`CrashTest`] that can be left out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CrashCheck {
    /// The rounds in which the operator is restarted, and shown the cluster as it was before one of its writes.
    StaleStates,
    /// The rounds in which its watch misses a state that others have written and overwritten.
    MissedStates,
    /// That each round ends as the clean one did. Stale and missed states go with it.
    Comparison,
    /// That the operator settles after the body. All of the above goes with it, so only the body's assertions are left.
    Settling,
}

impl Default for CrashTest {
    fn default() -> Self {
        Self {
            namespace: TestNamespace::builder(),
            at_once: 4,
            allows_unfired: false,
            checks: Checks::ALL,
            quiet: QUIET,
            exempt: Vec::new(),
            only: None,
        }
    }
}

impl CrashTest {
    /// Every fault and every check, four rounds at a time, in the default cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves that out.
    pub fn without(mut self, check: CrashCheck) -> Self {
        let checks = &mut self.checks;
        match check {
            CrashCheck::StaleStates => checks.shows_stale_states = false,
            CrashCheck::MissedStates => checks.misses_states = false,
            CrashCheck::Comparison => *checks = Checks { settles: checks.settles, ..Checks::default() },
            CrashCheck::Settling => *checks = Checks::default(),
        }
        self
    }

    /// Runs so many rounds side by side. Each round's operator sees only its own round.
    pub fn at_once(self, rounds: usize) -> Self {
        Self { at_once: rounds.max(1), ..self }
    }

    /// Runs only the round that a failure has named, in place of `KINDTEST_ROUND`.
    pub fn round(self, id: &str) -> Self {
        Self { only: Some(id.to_owned()), ..self }
    }

    /// Only warns of a round whose write never came, for an operator whose writes differ from run to run.
    pub fn allow_unfired(self) -> Self {
        Self { allows_unfired: true, ..self }
    }

    /// Makes each round's namespace from this.
    pub fn namespace(self, builder: NamespaceBuilder) -> Self {
        Self { namespace: builder, ..self }
    }

    /// For how long an operator that has settled has changed nothing, in place of 2 s.
    pub fn quiet_time(self, quiet: Duration) -> Self {
        Self { quiet, ..self }
    }

    /// Leaves a field and all below it out of the comparison, as in `exempt("widgets.example.com", "status.attempts")`. An
    /// empty path leaves out the whole resource, and how often it is created and deleted.
    pub fn exempt(mut self, resource: &str, path: &str) -> Self {
        self.exempt.push(Exemption { resource: resource.to_owned(), path: path.to_owned() });
        self
    }

    /// Runs every round, and returns how many faults were injected.
    ///
    /// # Errors
    /// [`ErrorKind::Failed`] if any round fails or panics; [`ErrorKind::Unknown`] if a fault never fired;
    /// [`ErrorKind::Usage`] if the clean round has no write of an operator.
    #[track_caller]
    pub fn run<E: Debug>(
        self,
        body: impl AsyncFn(&TestNamespace) -> Result<(), E>,
    ) -> impl Future<Output = Result<usize>> {
        let location = Location::caller();
        let announce_the_rest = |_: &str, progress: Progress<'_>| match progress {
            Progress::Found(finding) if matches!(finding.outcome(), Outcome::NotJudged | Outcome::Note) => {
                announce(&finding.to_string());
            }
            _ => {}
        };
        async move {
            let body = async |namespace: &TestNamespace| {
                // The error is still alive here, so that the round's report gets its evidence.
                let failure = |error| RoundFailure {
                    text: format!("{error:?}"),
                    errors: namespace.test.live_errors(Vec::new()),
                };
                body(namespace).await.map_err(failure)
            };
            let collector = Collector::new("", Some(Arc::new(announce_the_rest)), Arc::default());
            self.run_rounds(body, &collector).await.map_err(|error| error.at(location))
        }
    }

    /// Gives each round a finding.
    pub(in crate::run) async fn run_rounds(
        &self,
        body: impl AsyncFn(&TestNamespace) -> Result<(), RoundFailure>,
        collector: &Collector,
    ) -> Result<usize> {
        let mut rounds = Rounds {
            namespace: self.namespace.clone(),
            checks: self.checks,
            quiet: self.quiet,
            exempt: self.exempt.clone(),
            baseline: None,
            secrets: Arc::default(),
        };
        let planned = self.plan(&mut rounds, &body, collector).await?;
        let count = Cell::new(0);
        let tell = || collector.tell(Progress::Rounds { ended: count.get(), planned: planned.len() });
        tell();
        let run_round = async |round: &Round| {
            let ended = rounds.run(Some(round), &body).await?;
            collector.add(summary::of_round(round, &ended, self.checks.compares));
            count.set(count.get() + 1);
            tell();
            Ok(ended)
        };
        let ended = side_by_side(self.at_once, planned.iter().map(run_round)).await?;
        summary::of_all(&planned.iter().zip(&ended).collect::<Vec<_>>(), self.allows_unfired)
    }

    /// Runs the clean rounds, which show what faults there can be, and what an end should look like.
    async fn plan(
        &self,
        rounds: &mut Rounds,
        body: &impl AsyncFn(&TestNamespace) -> Result<(), RoundFailure>,
        collector: &Collector,
    ) -> Result<Vec<Round>> {
        let chosen = self.chosen_round()?;
        if let Some(round) = chosen.clone().filter(|_| !self.checks.compares) {
            return Ok(vec![round]);
        }
        let first = passed(rounds.run(None, body).await?)?;
        let mut planned = first.faults.rounds();
        if planned.is_empty() {
            let error = Error::new(
                ErrorKind::Usage,
                "no operator has written anything, so there is nothing to crash",
            );
            return Err(error.advise("start the controller in the body, with `ns.operator(..).start(..)`"));
        }
        // One after the other, so that whatever tells the time differs between them.
        if let Some(one) = &first.end {
            let second = passed(rounds.run(None, body).await?)?;
            rounds.baseline = second.end.as_ref().map(|other| Arc::new(Baseline::of(one, other)));
            let again = second.faults.rounds();
            for round in planned.extract_if(.., |round| !again.contains(round)).filter(|_| chosen.is_none()) {
                collector.add(summary::skipped(&round, "only one of the two clean rounds has come to that"));
            }
        }
        for (fault, why) in first.faults.inapplicable() {
            collector.add(summary::skipped(&fault, why));
        }
        if let Some(baseline) = rounds.baseline.as_ref().filter(|baseline| !baseline.by_nature.is_empty()) {
            let fields = baseline.by_nature.join(", ");
            collector.add(Finding::note(&text::line(&format!(
                "not compared, since the clean rounds differ in it: {fields}"
            ))));
        }
        Ok(chosen.map_or(planned, |round| vec![round]))
    }

    pub(in crate::run) fn chosen_round(&self) -> Result<Option<Round>> {
        let (source, id) = match (&self.only, &settings::get()?.round) {
            (Some(id), _) => ("--round", id),
            (None, Some(id)) => ("KINDTEST_ROUND", id),
            (None, None) => return Ok(None),
        };
        let why = || format!("{source} is {id:?}; set it to a round that a crash test has named");
        Round::parse(id).map(Some).ok_or_else(|| Error::new(ErrorKind::Usage, why()))
    }
}

fn passed(clean_round: Ended) -> Result<Ended> {
    match &clean_round.failure {
        Some(failure) => {
            Err(Error::new(ErrorKind::Failed, format!("the test fails without any fault\n{failure}")))
        }
        None => Ok(clean_round),
    }
}
