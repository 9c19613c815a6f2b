//! A run from its input to its reports: once, or once for each variant; and then again for each fault.

use std::sync::Arc;

use tokio::time::Instant;

use super::allowed::Allowed;
use super::chart_runs;
use super::collector::{Collector, Progress};
use super::crash_test::{Checkpoint, CrashTest, RoundFailure};
use super::findings::{Finding, Findings, Outcome};
use super::input::Input;
use super::options::Options;
use super::reports::{ROUNDS, Reports};
use super::schedule::side_by_side;
use super::state::RunState;
use super::steps::{self, Purpose};
use super::variants::{Plan, Variant, Variants, Work};
use super::work;
use crate::cluster::Test;
use crate::isolation::DEFINITION;
use crate::namespace::{Concluded, Ending};
use crate::report::Report;
use crate::{Error, ErrorKind, Manifest, Result, TestNamespace, When};

/// No more variants are begun at once, however many `KINDTEST_PARALLEL` admits.
const MOST_AT_ONCE: usize = 16;

/// An error means that the run could not take place, or that its summary could not be written.
pub(super) async fn run(mut options: Options) -> Result<Findings> {
    let (when, folder) = options.namespace().report_settings(&Test::current())?;
    let reports = Reports { when, folder };
    // Reading may take long, so an earlier report goes first, unless its objects are the input.
    if !options.paths.iter().chain(&options.expected).any(|path| reports.holds(path)) {
        reports.clear()?;
    }
    let input = Input::read(&options).await;
    reports.clear()?;
    let input = Arc::new(input?);
    let settings = options.repository.as_ref().map(super::repository::Charts::read).transpose()?;
    if let Some(settings) = &settings {
        chart_runs::adopt(settings, &mut options);
    }
    options.check()?;

    let allowed = Arc::new(Allowed::new(&options.allowed));
    let whole = Collector::new(&options.title(), options.listener.clone(), allowed.clone());
    let Variants(variants) = match &settings {
        Some(settings) => chart_runs::variants(settings, &options, &input, &whole).await?,
        None => Variants::of(&options, &input).await?,
    };
    let is_alone = settings.is_none() && options.each_values.is_empty() && options.upgrade_from.is_none();
    let runner = Runner { options: &options, allowed, is_alone };
    let mut findings = if is_alone {
        runner.once(&variants[0], &reports).await?
    } else {
        runner.side_by_side(&variants, &reports, &whole).await?
    };
    reports.finish(&mut findings)?;
    Ok(findings)
}

struct Runner<'a> {
    options: &'a Options,
    allowed: Arc<Allowed>,
    /// There is one variant, and no summary.
    is_alone: bool,
}

impl Runner<'_> {
    async fn side_by_side(
        &self,
        variants: &[Variant],
        reports: &Reports,
        whole: &Collector,
    ) -> Result<Findings> {
        variants.iter().try_for_each(|variant| reports.of(&variant.title).clear())?;
        // Otherwise each run would fail for want of it, and only after the others' attempts.
        if variants.iter().any(|variant| matches!(variant.work, Work::Steps(_))) {
            self.options.namespace().described_cluster().start().await?;
        }
        let began = Instant::now();
        let run = async |variant: &Variant| self.once(variant, &reports.of(&variant.title)).await;
        let runs = side_by_side(MOST_AT_ONCE, variants.iter().map(run)).await?;
        if !runs.is_empty() && runs.iter().all(Findings::passed) {
            warn_of_idle_patterns(whole);
        }
        Ok(Findings { is_summary: true, runs, duration: began.elapsed(), ..whole.findings() })
    }

    /// Takes the steps in a fresh namespace and tears that down. If all has passed, the crash test follows.
    async fn once(&self, variant: &Variant, reports: &Reports) -> Result<Findings> {
        let options = self.options;
        let title = if self.is_alone { options.title() } else { variant.title.clone() };
        let collector = Arc::new(Collector::new(&title, options.listener.clone(), self.allowed.clone()));
        let (began, heading) = (Instant::now(), variant.traits.heading());
        collector.tell(Progress::Began(Some(heading.as_str()).filter(|_| !self.is_alone)));

        let mut taken = Taken::default();
        match &variant.work {
            Work::Decided(finding) => collector.add(Finding::clone(finding)),
            Work::Steps(plan) => {
                taken = self.take_steps(plan, &title, reports, &collector).await?;
                let has_passed = collector.findings().outcome() == Outcome::Passed;
                if let Some(test) = options.crash_test.as_ref().filter(|_| has_passed) {
                    let keeper = keep_definitions(options, plan, &taken).await;
                    Box::pin(crash_test(test, options, plan, reports, &collector)).await;
                    if let Some(keeper) = keeper {
                        tear_down(keeper, &collector).await;
                    }
                }
            }
        }

        let (Taken { assumed, set_aside, report, .. }, traits) = (taken, variant.traits.clone());
        let mut findings =
            Findings { traits, duration: began.elapsed(), assumed, set_aside, ..collector.findings() };
        if let Some(Err(error)) = report.map(|report| reports.write(&mut findings, report)) {
            drop(collector.verdict("the report", Instant::now(), Err(error)));
            findings.own = collector.findings().own;
        }
        collector.tell(Progress::Ended(&findings));
        Ok(findings)
    }

    async fn take_steps(
        &self,
        plan: &Plan,
        title: &str,
        reports: &Reports,
        collector: &Arc<Collector>,
    ) -> Result<Taken> {
        let (options, began) = (self.options, Instant::now());
        let mut builder = options.namespace().report(reports.when).report_dir(&reports.folder);
        if !self.is_alone {
            builder = builder.name(&format!("{title}::{}", plan.input.charts[0].release)).apart();
        }
        let namespace = match builder.create().await {
            Ok(namespace) => namespace,
            Err(error) if self.is_alone => return Err(error),
            // The other variants go on.
            Err(error) => {
                drop(collector.verdict("namespace", began, Err(error)));
                return Ok(Taken::default());
            }
        };
        let state = RunState::new(&namespace, options, plan, collector);
        let purpose = Purpose::Run { wants_report: reports.when == When::Always };
        collector.following(&namespace.test.recorder, steps::take_all(state, purpose)).await;
        if self.is_alone && collector.findings().passed() {
            warn_of_idle_patterns(collector);
        }
        let (assumed, set_aside) = (namespace.assumed(), namespace.set_aside());
        assumed.iter().chain(&set_aside).for_each(|sentence| collector.add(Finding::note(sentence)));
        let has_written_definitions = work::has_written(&namespace, "customresourcedefinitions");
        Ok(Taken {
            assumed,
            set_aside,
            has_written_definitions,
            report: tear_down(namespace, collector).await,
        })
    }
}

/// What a namespace adds to the findings.
#[derive(Default)]
struct Taken {
    assumed: Vec<String>,
    set_aside: Vec<String>,
    /// Its operator has.
    has_written_definitions: bool,
    report: Option<Report>,
}

/// A namespace that shares the CRDs with each round, so that none has to wait for them to come and go. It leaves out those
/// that a round needs to itself. If it fails, the rounds still make their own.
async fn keep_definitions(options: &Options, plan: &Plan, taken: &Taken) -> Option<TestNamespace> {
    let mut definitions = plan.input.objects.main.clone();
    definitions.retain(|document| {
        let spec = &document.body["spec"];
        let may_have_webhooks = spec["conversion"]["strategy"] == "Webhook" || spec["scope"] == "Cluster";
        document.kind().name == DEFINITION && !(may_have_webhooks && options.instead_of.is_some())
    });
    if definitions.is_empty() || taken.has_written_definitions {
        return None;
    }
    let namespace = options.namespace().beside_rounds().create().await.ok()?;
    drop(namespace.apply(Manifest::of_documents(&definitions)).await);
    Some(namespace)
}

fn warn_of_idle_patterns(collector: &Collector) {
    for pattern in collector.allowed.unused() {
        let why = "it does nothing, since nothing of that name is broken";
        collector.add(Finding::warning(&format!("--allow {pattern}"), why));
    }
}

async fn tear_down(namespace: TestNamespace, collector: &Collector) -> Option<Report> {
    let errors = collector.findings().errors();
    let ending = if errors.is_empty() { Ending::Passed } else { Ending::Failed { panic: None, errors } };
    let began = Instant::now();
    let Concluded { outcome, report } = namespace.end(ending).await;
    // An operator's end fails both the wait that it has ended, and the namespace.
    let is_told =
        |error: &Error| collector.findings().errors().iter().any(|told| told.headline() == error.headline());
    if let Err(error) = outcome
        && !is_told(&error)
    {
        drop(collector.verdict("cleanup", began, Err(error)));
    }
    report
}

async fn crash_test(
    test: &CrashTest,
    options: &Options,
    plan: &Plan,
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
    let body = async |namespace: &TestNamespace, checkpoint: &Arc<Checkpoint>| {
        let round = Arc::new(Collector::new("", None, collector.allowed.clone()));
        let mut state = RunState::new(namespace, options, plan, &round);
        state.checkpoint = Some(checkpoint);
        steps::take_all(state, Purpose::Round).await;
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
            faults.map(|count| format!("has injected {count} fault{}", if count == 1 { "" } else { "s" })),
        ));
    }
}
