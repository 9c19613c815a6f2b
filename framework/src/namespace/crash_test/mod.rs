//! One test in many namespaces, each with another fault.

mod round;
mod summary;

use std::fmt::Debug;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::builder::NamespaceBuilder;
use super::test_namespace::TestNamespace;
use crate::base::settings;
use crate::host::announce;
use crate::operator::QUIET;
use crate::operator::comparison::{Baseline, Exemption};
use crate::operator::faults::Checks;
use crate::operator::round::Round;
use crate::{Error, ErrorKind, Result};
pub use summary::{Progress, RoundOutcome};

/// Runs a test's body once cleanly, and then four times for each write of its [operator](crate::Operator):
/// with a crash and a restart after that write, with the write refused once with 409 and with 500, and with its
/// reply lost. Each round has a fresh namespace. [`thorough`](Self::thorough) adds checks that need no assertion, and two
/// more faults.
///
/// A write is known by its verb, its resource, and its ordinal among those that changed something. A failure
/// names it, and the value of `KINDTEST_ROUND` that runs that round alone.
///
/// ```no_run
/// # use kindtest::{prelude::*, CrashTest};
/// # async fn run_my_operator(_: kindtest::kube::Client) {}
/// # async fn example() -> kindtest::Result {
/// CrashTest::new()
///     .thorough()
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
    timeout: Option<Duration>,
    patience: Option<Duration>,
}

impl Default for CrashTest {
    fn default() -> Self {
        Self {
            namespace: TestNamespace::builder(),
            at_once: 1,
            allows_unfired: false,
            checks: Checks::default(),
            quiet: QUIET,
            exempt: Vec::new(),
            only: None,
            timeout: None,
            patience: None,
        }
    }
}

impl CrashTest {
    /// One round at a time, in the default cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes each round's namespace from this.
    pub fn namespace(self, builder: NamespaceBuilder) -> Self {
        Self { namespace: builder, ..self }
    }

    /// Runs so many rounds side by side. Each round's operator sees only its own round.
    pub fn at_once(self, rounds: usize) -> Self {
        Self { at_once: rounds.max(1), ..self }
    }

    /// Only warns of a round whose write never came, for an operator whose writes differ from run to run.
    pub fn allow_unfired(self) -> Self {
        Self { allows_unfired: true, ..self }
    }

    /// Every check and every fault below.
    pub fn thorough(self) -> Self {
        self.show_stale_states().miss_states()
    }

    /// Requires that the operator [settles](TestNamespace::settled) after the body has returned. Its writes until then get
    /// their rounds too, and its Events get none.
    pub fn require_settling(mut self) -> Self {
        self.checks.settles = true;
        self
    }

    /// Requires that each round settles, and ends as the clean round did: with the same objects of the resources that the
    /// operator writes, with the same content, and after as many creates and deletes. A second clean round shows what
    /// differs by nature.
    pub fn compare_rounds(mut self) -> Self {
        self.checks.compares = true;
        self.require_settling()
    }

    /// Compares rounds, and adds one for each write. At its end the operator is restarted, and shown the cluster as it was
    /// before that write, and then all that has followed. This touches only reads that Kubernetes may answer stale.
    pub fn show_stale_states(mut self) -> Self {
        self.checks.shows_stale_states = true;
        self.compare_rounds()
    }

    /// Compares rounds, and adds one for each state of a watched object that others have both written and overwritten. The
    /// operator misses that state.
    pub fn miss_states(mut self) -> Self {
        self.checks.misses_states = true;
        self.compare_rounds()
    }

    /// For how long an operator at rest has changed nothing, in place of 2 s.
    pub fn quiet_time(self, quiet: Duration) -> Self {
        Self { quiet, ..self }
    }

    /// Leaves a field and all below it out of the comparison, as in `exempt("widgets.example.com", "status.attempts")`. An
    /// empty path leaves out the whole resource, and how often it is created and deleted.
    pub fn exempt(mut self, resource: &str, path: &str) -> Self {
        self.exempt.push(Exemption { resource: resource.to_owned(), path: path.to_owned() });
        self
    }

    /// What the CLI's flags say, in place of the variables.
    #[doc(hidden)]
    pub fn with_flags(
        self,
        only: Option<String>,
        timeout: Option<Duration>,
        patience: Option<Duration>,
    ) -> Self {
        Self { only, timeout, patience, ..self }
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
        let tell = |progress| match progress {
            Progress::Note(note) => announce(&note),
            Progress::Ended { title, outcome: RoundOutcome::Skipped(why), .. } => {
                announce(&format!("skipped {title}: {why}"));
            }
            _ => {}
        };
        async move { self.run_telling(body, tell).await.map_err(|error| error.at(location)) }
    }

    /// As `run`, for the CLI.
    #[doc(hidden)]
    pub async fn run_telling<E: Debug>(
        &self,
        body: impl AsyncFn(&TestNamespace) -> Result<(), E>,
        tell: impl Fn(Progress),
    ) -> Result<usize> {
        let (rounds, baseline) = self.plan(&body, &tell).await?;
        tell(Progress::Planned(rounds.len()));
        let one = async |(index, round): (usize, &Round)| {
            let ended = self.round(Some(round), baseline.as_ref(), &body).await?;
            tell(summary::of_round(round, &ended));
            Ok::<_, Error>((index, ended))
        };
        let mut all: Vec<_> = stream::iter(rounds.iter().enumerate())
            .map(one)
            .buffer_unordered(self.at_once)
            .try_collect()
            .await?;
        all.sort_by_key(|(index, _)| *index);
        let all: Vec<_> = all.iter().map(|(index, ended)| (&rounds[*index], ended)).collect();
        summary::of_all(&all, self.allows_unfired)
    }

    /// Runs the clean rounds.
    async fn plan<E: Debug>(
        &self,
        body: &impl AsyncFn(&TestNamespace) -> Result<(), E>,
        tell: &impl Fn(Progress),
    ) -> Result<(Vec<Round>, Option<Arc<Baseline>>)> {
        let chosen = self.chosen()?;
        if let Some(round) = chosen.clone().filter(|_| !self.checks.compares) {
            return Ok((vec![round], None));
        }
        let first = self.clean_round(body).await?;
        let (mut rounds, mut baseline) = (first.faults.rounds(), None);
        if rounds.is_empty() {
            let error = Error::new(
                ErrorKind::Usage,
                "no operator has written anything, so there is nothing to crash",
            );
            return Err(error.advise("start the controller in the body, with `ns.operator(..).start(..)`"));
        }
        // One after the other, so that whatever tells the time differs between them.
        if let Some(one) = &first.end {
            let second = self.clean_round(body).await?;
            baseline = second.end.as_ref().map(|other| Arc::new(Baseline::of(one, other)));
            let again = second.faults.rounds();
            for round in rounds.extract_if(.., |it| !again.contains(it)).filter(|_| chosen.is_none()) {
                tell(Progress::skipped(
                    &round.id(),
                    &round.to_string(),
                    "only one of the two clean rounds has come to that",
                ));
            }
        }
        for (fault, why) in first.faults.inapplicable() {
            tell(Progress::skipped("", fault, why));
        }
        if let Some(Baseline { by_nature, .. }) = baseline.as_deref().filter(|it| !it.by_nature.is_empty()) {
            tell(Progress::Note(format!(
                "not compared, since the clean rounds differ in it: {}",
                by_nature.join(", ")
            )));
        }
        Ok((chosen.map_or(rounds, |round| vec![round]), baseline))
    }

    fn chosen(&self) -> Result<Option<Round>> {
        let (source, id) = match (&self.only, &settings::get()?.round) {
            (Some(id), _) => ("--round", id),
            (None, Some(id)) => ("KINDTEST_ROUND", id),
            (None, None) => return Ok(None),
        };
        let unknown = || {
            Error::new(
                ErrorKind::Usage,
                format!("{source} is {id:?}; set it to a round that a crash test has named"),
            )
        };
        Round::parse(id).map(Some).ok_or_else(unknown)
    }

    async fn clean_round<E: Debug>(
        &self,
        body: &impl AsyncFn(&TestNamespace) -> Result<(), E>,
    ) -> Result<round::Ended> {
        let ended = self.round(None, None, body).await?;
        match &ended.failure {
            Some(failure) => {
                Err(Error::new(ErrorKind::Failed, format!("the test fails without any fault\n{failure}")))
            }
            None => Ok(ended),
        }
    }
}
