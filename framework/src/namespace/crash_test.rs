use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, Location};
use std::sync::Arc;

use futures::{FutureExt, StreamExt};

use super::builder::NamespaceBuilder;
use super::conclusion::Ending;
use super::options;
use super::test_namespace::TestNamespace;
use crate::cluster::announce;
use crate::operator::faults::{Faults, Round};
use crate::text::abridged;
use crate::{Error, ErrorKind, Result, names, panics, settings};

/// Runs a test's body once cleanly, and then four times for each write of its [operator](crate::Operator::start):
/// with a crash and a restart after that write, with the write refused once with 409 and with 500, and with its
/// reply lost. Each round has a fresh namespace.
///
/// A write is known by its verb, its resource, and its ordinal among those that changed something. A failure
/// names it, and the value of `KINDTEST_ROUND` that runs that round alone.
///
/// ```no_run
/// # use kindtest::{prelude::*, CrashTest};
/// # async fn run_my_operator(_: kindtest::kube::Client) {}
/// # async fn example() -> kindtest::Result {
/// CrashTest::new()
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
}

/// How one round went.
struct Outcome {
    faults: Arc<Faults>,
    failure: Option<String>,
}

impl Default for CrashTest {
    fn default() -> Self {
        Self { namespace: TestNamespace::builder(), at_once: 1, allows_unfired: false }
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

    /// Runs so many rounds side by side. Each round's operator must then keep to its own namespace.
    pub fn at_once(self, rounds: usize) -> Self {
        Self { at_once: rounds.max(1), ..self }
    }

    /// Only warns of a round whose write never came, for an operator whose writes differ from run to run.
    pub fn allow_unfired(self) -> Self {
        Self { allows_unfired: true, ..self }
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
        async move { self.rounds(&body).await.map_err(|error| error.at(location)) }
    }

    async fn rounds<E: Debug>(&self, body: &impl AsyncFn(&TestNamespace) -> Result<(), E>) -> Result<usize> {
        let rounds = match &settings::get()?.round {
            Some(id) => vec![Round::parse(id).ok_or_else(|| {
                Error::new(
                    ErrorKind::Usage,
                    format!("KINDTEST_ROUND is {id:?}; set it to a round that a crash test has named"),
                )
            })?],
            None => match self.round(None, body).await? {
                Outcome { failure: Some(failure), .. } => {
                    return Err(Error::new(
                        ErrorKind::Failed,
                        format!("the test fails without any fault\n{failure}"),
                    ));
                }
                Outcome { faults, .. } => faults.rounds(),
            },
        };
        if rounds.is_empty() {
            let error = Error::new(
                ErrorKind::Usage,
                "no operator has written anything, so there is nothing to crash",
            );
            return Err(error.advise("start the controller in the body, with `ns.operator(..).start(..)`"));
        }
        let mut outcomes = futures::stream::iter(&rounds)
            .map(|round| self.round(Some(round), body))
            .buffered(self.at_once)
            .zip(futures::stream::iter(&rounds));
        let (mut failed, mut unfired) = (Vec::new(), Vec::new());
        while let Some((outcome, round)) = outcomes.next().await {
            match outcome? {
                Outcome { failure: Some(failure), faults } => {
                    failed.push((round, failure, faults.has_fired()));
                }
                Outcome { faults, .. } if !faults.has_fired() => {
                    unfired.push(format!("never fired: {round}"));
                }
                Outcome { .. } => {}
            }
        }
        if let Some((first, ..)) = failed.first() {
            let describe = |(round, failure, has_fired): &(&Round, String, bool)| {
                let heading = format!(
                    "with {round}{} (KINDTEST_ROUND={}):",
                    if *has_fired { "" } else { ", before that came" },
                    round.id()
                );
                [vec![heading], abridged(failure.lines().map(|line| format!("  {line}")), 20)].concat()
            };
            let error = Error::new(
                ErrorKind::Failed,
                format!("{} of {} rounds of the crash test failed", failed.len(), rounds.len()),
            );
            let again = format!(
                "KINDTEST_ROUND={} cargo test {}",
                first.id(),
                options::test_name().unwrap_or_default()
            );
            return Err(error
                .details(failed.iter().flat_map(describe))
                .details(unfired)
                .advise(format!("run one round alone: {again}")));
        } else if !unfired.is_empty() && (!self.allows_unfired || unfired.len() == rounds.len()) {
            let error = Error::new(
                ErrorKind::Unknown,
                format!(
                    "{} of {} faults never fired, so those rounds prove nothing",
                    unfired.len(),
                    rounds.len()
                ),
            );
            return Err(error
                .details(unfired)
                .advise("have the body wait for the operator's last write, or call `allow_unfired`"));
        }
        for line in &unfired {
            announce(line);
        }
        Ok(rounds.len() - unfired.len())
    }

    async fn round<E: Debug>(
        &self,
        round: Option<&Round>,
        body: &impl AsyncFn(&TestNamespace) -> Result<(), E>,
    ) -> Result<Outcome> {
        let mut builder = self
            .namespace
            .clone()
            .name(&round.map_or_else(|| "clean".to_owned(), |round| names::slug(&round.id(), 100)));
        (builder.is_judged, builder.round) = (true, Some(names::random(12)));
        let (mut ns, faults) = (builder.create().await?, Arc::new(Faults::new(round.cloned())));
        ns.environment.operators.faults.get_or_init(|| faults.clone());
        let returned = AssertUnwindSafe(body(&ns)).catch_unwind().await;
        faults.end();
        let failure = match &returned {
            Ok(result) => result.as_ref().err().map(|error| format!("{error:?}")),
            Err(_) => Some(panics::last().describe()),
        };
        let closed = ns.thread.close(Ending::returned(failure.as_deref())).await;
        Ok(Outcome { faults, failure: failure.or(closed.err().map(|error| error.to_string())) })
    }
}
