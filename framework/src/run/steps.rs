//! The steps of a run, in their order.

use std::sync::Arc;

use futures::future::join;
use tokio::time::Instant;

use super::collector::Stop;
use super::findings::Finding;
use super::judge::{AFTER_FAILURE, Judge};
use super::{charts, hooks, operator, services};
use crate::base::text::seconds;
use crate::kinds::RunsPods;
use crate::managers::goal;
use crate::{Error, ErrorKind, PodScript, kinds};

/// The first step that fails ends this list.
const STEPS: [Step; 14] = [
    Step::LoadImages,
    Step::InstallForAllTests,
    Step::NameOperator,
    Step::PreInstallHooks,
    Step::Apply,
    Step::InstallOrUpgradeCharts,
    Step::StartOperator,
    Step::FindServices,
    Step::GoalsAndPostInstallHooks,
    Step::CronJobs,
    Step::Tests,
    Step::RequireSomethingJudged,
    Step::Expect,
    Step::OperatorSettles,
];

/// These follow in any case. Teardown comes after them.
const LAST_STEPS: [Step; 3] = [Step::StillReady, Step::WarnOfServices, Step::NameWhatIsNotJudged];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    LoadImages,
    InstallForAllTests,
    NameOperator,
    PreInstallHooks,
    Apply,
    InstallOrUpgradeCharts,
    StartOperator,
    FindServices,
    GoalsAndPostInstallHooks,
    CronJobs,
    Tests,
    RequireSomethingJudged,
    Expect,
    OperatorSettles,
    StillReady,
    WarnOfServices,
    NameWhatIsNotJudged,
}

/// Whether the steps are a whole run, or one round of its crash test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// The crash test itself waits for the operator to settle.
    Round,
}

pub(super) async fn take_all(mut judge: Judge<'_>, purpose: Purpose) {
    if judge.options.is_simulated() {
        judge.namespace.script([], PodScript::new().for_batch_pods().exit(0));
    }
    let mut steps =
        STEPS.into_iter().filter(|step| purpose == Purpose::Run || *step != Step::OperatorSettles);
    for step in steps.by_ref() {
        if Box::pin(take(step, &mut judge)).await.is_err() {
            break;
        }
    }
    if steps.any(|left_out| left_out == Step::Expect) && judge.input.expected.is_some() {
        judge.skip("--expect", AFTER_FAILURE);
    }
    for step in LAST_STEPS {
        drop(Box::pin(take(step, &mut judge)).await);
    }
}

async fn take(step: Step, judge: &mut Judge<'_>) -> Result<(), Stop> {
    let objects = &judge.input.objects;
    match step {
        Step::LoadImages => load_images(judge).await,
        Step::InstallForAllTests => charts::install_for_all_tests(judge).await,
        Step::NameOperator => operator::name(judge).await,
        Step::PreInstallHooks => hooks::run(judge, &objects.pre_install).await,
        Step::Apply => apply(judge).await,
        Step::InstallOrUpgradeCharts => charts::deploy_all(judge).await,
        Step::StartOperator => operator::start(judge).await,
        Step::FindServices => services::find(judge).await,
        Step::GoalsAndPostInstallHooks => goals_and_post_install_hooks(judge).await,
        Step::CronJobs => {
            judge.take_up(&objects.main);
            judge.trigger_cronjobs(&judge.applied.clone()).await
        }
        Step::Tests => {
            hooks::run(judge, &objects.tests).await?;
            hooks::await_lasting(judge).await?;
            charts::test_all(judge).await
        }
        Step::RequireSomethingJudged => require_something_judged(judge),
        Step::Expect => expect(judge).await,
        Step::OperatorSettles => operator::settles(judge).await,
        Step::StillReady => still_ready(judge).await,
        Step::WarnOfServices => services::warn_of_faults(judge).await,
        Step::NameWhatIsNotJudged => {
            let never_begun = judge.waiting.iter().map(|label| Finding::not_judged(label, AFTER_FAILURE));
            judge.not_judged.drain(..).chain(never_begun).for_each(|finding| judge.collector.add(finding));
            Ok(())
        }
    }
}

async fn load_images(judge: &Judge<'_>) -> Result<(), Stop> {
    for image in &judge.options.images {
        judge.collector.require("apply", judge.namespace.cluster().load_image(image)).await?;
    }
    Ok(())
}

async fn apply(judge: &mut Judge<'_>) -> Result<(), Stop> {
    let main = &judge.input.objects.main;
    if !main.is_empty() {
        judge.applied.push(judge.apply(main).await?);
    }
    Ok(())
}

/// As under Helm, the hooks wait for the servers unless `--no-wait` is given, and never for the Jobs.
async fn goals_and_post_install_hooks(judge: &mut Judge<'_>) -> Result<(), Stop> {
    let objects = &judge.input.objects;
    let (early_hooks, late_hooks) =
        objects.post_install.split_at(if judge.options.no_wait { objects.post_install.len() } else { 0 });
    hooks::run(judge, early_hooks).await?;

    judge.take_up(
        objects.main.iter().filter(|document| kinds::runs_pods(&document.kind()) == RunsPods::TowardsGoal),
    );
    let mut workloads: Vec<_> =
        judge.applied.iter().flat_map(|applied| applied.running_pods(RunsPods::TowardsGoal)).collect();
    let all = workloads.clone();
    let idle = judge.namespace.wait(async move |_, terms| goal::idle_daemonsets(&all, &terms).await);
    for idle in judge.collector.require("apply", idle).await? {
        judge.skip(&idle.label(), goal::FITS_NO_NODE);
        workloads.retain(|workload| !Arc::ptr_eq(workload, &idle));
    }

    let (jobs, servers) = workloads.into_iter().partition(|workload| workload.kind == kinds::job::JOB);
    let jobs = judge.await_goals(jobs);
    let servers_and_hooks = async {
        judge.await_goals(servers).await?;
        hooks::run(judge, late_hooks).await
    };
    let (jobs, servers_and_hooks) = join(jobs, servers_and_hooks).await;
    jobs.and(servers_and_hooks)?;
    hooks::await_lasting(judge).await
}

/// What a chart holds is known only now.
fn require_something_judged(judge: &Judge<'_>) -> Result<(), Stop> {
    if judge.goals.has_awaited_any() || judge.input.expected.is_some() || judge.options.operator.is_some() {
        return Ok(());
    }
    let error = Error::new(ErrorKind::Usage, "the manifest has no workload to wait for");
    judge.collector.verdict(
        "run",
        Instant::now(),
        Err(error.advise("check the chart's values, or add --trigger-cronjobs or --expect")),
    )
}

async fn expect(judge: &mut Judge<'_>) -> Result<(), Stop> {
    let Some(expected) = &judge.input.expected else { return Ok(()) };
    let began = Instant::now();
    for object in judge.collector.require("--expect", judge.namespace.expect(expected)).await?.all() {
        let label = object.to_string();
        judge.not_judged.retain(|finding| finding.subject() != label);
        judge.collector.verdict(
            &format!("expected {label}"),
            began,
            Ok(format!("matches after {}", seconds(began.elapsed()))),
        )?;
    }
    Ok(())
}

/// What became ready and has broken again by the end has not passed.
async fn still_ready(judge: &Judge<'_>) -> Result<(), Stop> {
    let (since, hold) = (judge.steady_since, judge.options.hold);
    if judge.collector.findings().passed() {
        if hold.is_some() && judge.goals.ready().is_empty() {
            judge.warn("--hold", "it does nothing, since no workload is meant to stay ready");
        }
        if judge.options.triggers_cronjobs && !judge.has_triggered {
            judge.warn("--trigger-cronjobs", "it does nothing, since there is no CronJob");
        }
    }
    let goals = judge.goals.clone();
    let confirm = judge.namespace.wait(async move |_, terms| {
        goals.confirm(&terms, since, hold).await;
        Ok(())
    });
    judge.collector.require("run", confirm.allowing(hold.unwrap_or_default())).await
}
