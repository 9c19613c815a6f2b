//! The steps of a run, in their order.

use std::sync::Arc;

use futures::future::join;
use tokio::time::Instant;

use super::allowed::argument_for;
use super::collector::Stop;
use super::findings::{Finding, Outcome};
use super::objects::idle_hooks;
use super::state::{AFTER_FAILURE, RunState};
use super::{
    charts, command, cronjobs, examples, hooks, operator, references, resources, services, takeover,
    uninstall, work,
};
use crate::base::text::seconds;
use crate::kinds::RunsPods;
use crate::managers::{expects_absence, goal};
use crate::verdict::liveness::{self, Probes};
use crate::{Error, ErrorKind, PodScript, kinds};

/// The first step that fails ends this list.
static STEPS: [Step; 21] = [
    Step::LoadImages,
    Step::InstallForAllTests,
    Step::NameOperator,
    Step::PreInstallHooks,
    Step::Apply,
    Step::InstallOrUpgradeCharts,
    Step::ApplyWhatChartsDefine,
    Step::StartOperator,
    Step::ApplyExamples,
    Step::GoalsAndPostInstallHooks,
    Step::CronJobs,
    Step::Tests,
    Step::RequireSomethingJudged,
    Step::UpgradeOperator,
    Step::Expect,
    Step::OperatorSettles,
    Step::OperatorsCronJobs,
    Step::CustomResources,
    Step::Services,
    Step::References,
    Step::ScheduledJobs,
];

/// These follow in any case. Teardown comes after them.
const LAST_STEPS: [Step; 8] = [
    Step::JudgeReadyWorkloads,
    Step::UpgradeToItself,
    Step::TestCommand,
    Step::OperatorSettlesAfterCommand,
    Step::ReferencesAfterCommand,
    Step::DeleteExamples,
    Step::Uninstall,
    Step::NameWhatIsNotJudged,
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    LoadImages,
    InstallForAllTests,
    NameOperator,
    PreInstallHooks,
    Apply,
    InstallOrUpgradeCharts,
    ApplyWhatChartsDefine,
    StartOperator,
    ApplyExamples,
    GoalsAndPostInstallHooks,
    CronJobs,
    Tests,
    RequireSomethingJudged,
    UpgradeOperator,
    Expect,
    OperatorSettles,
    OperatorsCronJobs,
    CustomResources,
    Services,
    References,
    ScheduledJobs,
    JudgeReadyWorkloads,
    UpgradeToItself,
    TestCommand,
    OperatorSettlesAfterCommand,
    ReferencesAfterCommand,
    DeleteExamples,
    Uninstall,
    NameWhatIsNotJudged,
}

/// Whether the steps are a whole run, or one round of its crash test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run {
        /// It gets a report even if it passes.
        wants_report: bool,
    },
    Round,
}

pub(super) async fn take_all(mut state: RunState<'_>, purpose: Purpose) {
    if state.options.is_simulated() {
        state.namespace.script([], PodScript::new().for_batch_pods().exit(0));
    }
    if let Some(simulation) = &state.namespace.test.simulation {
        let allowed = state.collector.allowed.clone();
        simulation.vouch_with(move |label| allowed.covers(label));
    }
    match take_until_failure(&mut state, purpose).await {
        Ok(()) => warn_of_idle_options(&state),
        Err(not_taken) if not_taken.contains(&Step::Expect) && state.input.expected.is_some() => {
            state.skip("--expect", AFTER_FAILURE);
        }
        Err(_) => {}
    }
    for step in LAST_STEPS {
        drop(Box::pin(take(step, &mut state, purpose)).await);
    }
    if !state.collector.findings().passed() {
        note_what_was_not_assumed(&state);
    }
}

/// The error has the steps after the one that has failed.
async fn take_until_failure(state: &mut RunState<'_>, purpose: Purpose) -> Result<(), &'static [Step]> {
    for (index, step) in STEPS.iter().enumerate() {
        Box::pin(take(*step, state, purpose)).await.map_err(|Stop| &STEPS[index + 1..])?;
    }
    Ok(())
}

async fn take(step: Step, state: &mut RunState<'_>, purpose: Purpose) -> Result<(), Stop> {
    let objects = &state.input.objects;
    match step {
        Step::OperatorsCronJobs | Step::UpgradeToItself | Step::Uninstall if purpose == Purpose::Round => {
            Ok(())
        }
        Step::TestCommand if state.options.test.is_some() && !state.collector.findings().passed() => {
            state.skip("the test", AFTER_FAILURE);
            Ok(())
        }
        // What has failed stays as it is, for the evidence.
        Step::UpgradeToItself
        | Step::OperatorSettlesAfterCommand
        | Step::ReferencesAfterCommand
        | Step::DeleteExamples
        | Step::Uninstall
            if !state.collector.findings().passed() =>
        {
            Ok(())
        }
        Step::LoadImages => load_images(state).await,
        Step::InstallForAllTests => charts::install_for_all_tests(state).await,
        Step::NameOperator => operator::name(state).await,
        Step::PreInstallHooks => hooks::run(state, &objects.pre_install).await,
        Step::Apply => examples::apply_the_first(state).await,
        Step::ApplyWhatChartsDefine => examples::apply_what_is_defined(state).await,
        Step::ApplyExamples => examples::apply_the_rest(state).await,
        Step::DeleteExamples => {
            operator::cleans_up(state, purpose == Purpose::Run { wants_report: true }).await
        }
        Step::InstallOrUpgradeCharts => charts::deploy_all(state).await,
        Step::StartOperator => operator::start(state).await,
        Step::GoalsAndPostInstallHooks => goals_and_post_install_hooks(state).await,
        Step::CronJobs => {
            state.take_up(&objects.main);
            cronjobs::take_up(state, &state.applied.clone()).await
        }
        Step::Tests => {
            hooks::run(state, &objects.tests).await?;
            hooks::await_lasting(state).await?;
            charts::test_all(state).await
        }
        Step::RequireSomethingJudged => require_something_judged(state),
        Step::Expect => expect(state).await,
        Step::UpgradeOperator => takeover::take(state).await,
        Step::OperatorSettles => operator::settles(state).await,
        Step::TestCommand => command::run(state).await,
        Step::OperatorSettlesAfterCommand => operator::settles_after_command(state).await,
        Step::OperatorsCronJobs => {
            let made = state.collector.require("run", work::cronjobs(state)).await?;
            cronjobs::take_up(state, &[made]).await
        }
        Step::JudgeReadyWorkloads => judge_ready_workloads(state).await,
        Step::CustomResources => resources::judge(state).await,
        Step::Services => services::judge(state).await,
        Step::References => references::judge(state).await,
        Step::ReferencesAfterCommand => references::judge_after_command(state).await,
        Step::ScheduledJobs => cronjobs::judge_the_rest(state).await,
        Step::UpgradeToItself => charts::upgrade_to_itself(state).await,
        Step::Uninstall => uninstall::all(state, purpose == Purpose::Run { wants_report: true }).await,
        Step::NameWhatIsNotJudged => {
            let releases = state.releases.iter();
            state.not_judged.extend(releases.flat_map(|it| idle_hooks(&it.revision.hooks, &it.events)));
            let findings = state.collector.findings();
            state.not_judged.retain(|skip| {
                !findings.with(Outcome::Failed).any(|failure| failure.subject() == skip.subject())
            });
            let never_begun = state.waiting.iter().map(|label| Finding::not_judged(label, AFTER_FAILURE));
            state.not_judged.drain(..).chain(never_begun).for_each(|finding| state.collector.add(finding));
            Ok(())
        }
    }
}

async fn load_images(state: &RunState<'_>) -> Result<(), Stop> {
    for image in &state.options.images {
        state.collector.require("apply", state.namespace.cluster().load_image(image)).await?;
    }
    Ok(())
}

/// As under Helm, the hooks wait for the servers unless `--no-wait` is given, and never for the Jobs.
async fn goals_and_post_install_hooks(state: &mut RunState<'_>) -> Result<(), Stop> {
    let objects = &state.input.objects;
    let (early_hooks, late_hooks) =
        objects.post_install.split_at(if state.options.no_wait { objects.post_install.len() } else { 0 });
    hooks::run(state, early_hooks).await?;

    state.take_up(
        objects.main.iter().filter(|document| kinds::runs_pods(&document.kind()) == RunsPods::TowardsGoal),
    );
    let mut workloads: Vec<_> =
        state.applied.iter().flat_map(|applied| applied.running_pods(RunsPods::TowardsGoal)).collect();
    let all = workloads.clone();
    let idle = state.namespace.wait(async move |_, terms| goal::idle_daemonsets(&all, &terms).await);
    for idle in state.collector.require("apply", idle).await? {
        state.skip(&idle.label(), goal::FITS_NO_NODE);
        workloads.retain(|workload| !Arc::ptr_eq(workload, &idle));
    }

    let (jobs, servers) = workloads.into_iter().partition(|workload| workload.kind == kinds::job::JOB);
    let jobs = state.await_goals(jobs);
    let servers_and_hooks = async {
        state.await_goals(servers).await?;
        hooks::run(state, late_hooks).await
    };
    let (jobs, servers_and_hooks) = join(jobs, servers_and_hooks).await;
    jobs.and(servers_and_hooks)?;
    hooks::await_lasting(state).await
}

/// What a chart holds is known only now.
fn require_something_judged(state: &RunState<'_>) -> Result<(), Stop> {
    let runs_program = state.options.operator.is_some() || state.options.test.is_some();
    if state.goals.has_awaited_any() || state.input.expected.is_some() || runs_program {
        return Ok(());
    }
    // A repository may well have a chart of CRDs, and that it installs is all there is to know.
    if state.options.repository.is_some() {
        state.collector.add(Finding::note("the chart has no workload with these values"));
        return Ok(());
    }
    let error = Error::new(ErrorKind::Usage, "the manifest has no workload to wait for");
    state.collector.verdict(
        "run",
        Instant::now(),
        Err(error.advise("check the chart's values, or add --trigger-cronjobs or --expect")),
    )
}

async fn expect(state: &mut RunState<'_>) -> Result<(), Stop> {
    let Some(expected) = &state.input.expected else { return Ok(()) };
    let began = Instant::now();
    let objects = state.collector.require("--expect", state.namespace.expect(expected)).await?.all();
    for (object, document) in objects.iter().zip(expected.documents().unwrap_or_default()) {
        let did = if expects_absence(&document.body) { "is absent" } else { "matches" };
        let label = object.to_string();
        state.not_judged.retain(|finding| finding.subject() != label);
        state.collector.verdict(
            &format!("expected {label}"),
            began,
            Ok(format!("{did} after {}", seconds(began.elapsed()))),
        )?;
    }
    Ok(())
}

/// Only here does a workload that has become ready pass, since it may have broken again meanwhile.
async fn judge_ready_workloads(state: &RunState<'_>) -> Result<(), Stop> {
    let goals = state.goals.clone();
    let together = state.namespace.wait(async move |_, terms| {
        goals.await_together(&terms).await;
        Ok(())
    });
    state.collector.require("run", together).await?;

    // This has a deadline of its own, which a workload that has timed out above has not used up.
    let (goals, since, hold) = (state.goals.clone(), state.steady_since, state.options.hold);
    let probes = if state.options.is_simulated() { Probes::DoNotRun } else { Probes::Run };
    let stayed = state.namespace.wait(async move |_, terms| {
        goals.judge_ready(&terms, since, hold, probes).await;
        Ok(())
    });
    state
        .collector
        .require("run", stayed.allowing(hold.unwrap_or_default().saturating_add(3 * liveness::LONGEST_WAIT)))
        .await
}

fn warn_of_idle_options(state: &RunState<'_>) {
    if state.options.hold.is_some() && state.goals.ready().is_empty() {
        state.warn("--hold", "it does nothing, since no workload is meant to stay ready");
    }
    if state.options.triggers_cronjobs && !state.has_triggered {
        state.warn("--trigger-cronjobs", "it does nothing, since there is no CronJob");
    }
}

fn note_what_was_not_assumed(state: &RunState<'_>) {
    for (object, why) in
        state.namespace.test.simulation.iter().flat_map(|simulation| simulation.not_assumed())
    {
        let advice = format!("if it is created all the same, pass --allow {}", argument_for(&object));
        state.collector.add(Finding::note(&format!("{object} is not assumed: {why}; {advice}")));
    }
}
