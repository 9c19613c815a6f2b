//! The steps for charts, and for what `--install` names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::collector::Stop;
use super::input::{InputChart, Install};
use super::objects;
use super::options::Earlier;
use super::state::{AFTER_FAILURE, RunState};
use crate::base::text::seconds;
use crate::helm::release_name;
use crate::kinds::RunsPods;
use crate::waiting::Subject;
use crate::{Chart, ErrorKind, Handle, LocalChart, Release, Result, Upgrade, kinds};

/// The most characters in the name of a release.
const LONGEST_NAME: usize = 53;

pub(super) async fn install_for_all_tests(state: &RunState<'_>) -> Result<(), Stop> {
    let namespace = state.namespace;
    for (path, install) in &state.input.installs {
        let installing = async {
            match install {
                Install::Chart(local) => {
                    namespace.install_chart(namespace.helm(local.path()).name(&release_name(path))).await
                }
                Install::Manifest(manifest) => {
                    let installed = namespace.install(manifest).await?;
                    let has_goal =
                        |object: &Arc<Subject>| kinds::runs_pods(&object.kind) == RunsPods::TowardsGoal;
                    if installed.subjects.iter().any(has_goal) { installed.ready().await } else { Ok(()) }
                }
            }
        };
        state.collector.require(&format!("--install {}", path.display()), installing).await?;
    }
    Ok(())
}

pub(super) async fn deploy_all(state: &mut RunState<'_>) -> Result<(), Stop> {
    let mut charts = state.input.charts.iter();
    while let Some(chart) = charts.next() {
        if let Err(stop) = deploy(state, chart).await {
            charts.for_each(|later| state.skip(&format!("chart {}", later.folder.display()), AFTER_FAILURE));
            return Err(stop);
        }
    }
    Ok(())
}

pub(super) async fn test_all(state: &RunState<'_>) -> Result<(), Stop> {
    for release in &state.releases {
        let tested = async {
            match release.test().await {
                // A chart need not have tests.
                Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
                outcome => outcome,
            }
        };
        state.collector.require(&format!("the tests of release {}", release.name()), tested).await?;
        let hooks = state.collector.require("helm", release.hooks()).await?;
        state.await_goals(hooks.running_pods(RunsPods::TowardsGoal)).await?;
    }
    Ok(())
}

/// Installs the chart, or else the earlier one and upgrades that.
async fn deploy(state: &mut RunState<'_>, chart: &InputChart) -> Result<(), Stop> {
    let name = name(state, chart);
    let values: Vec<_> =
        state.options.values.iter().chain(state.values.map(|file| &file.path)).cloned().collect();
    let (release, events) = if let Some(earlier) = &state.input.earlier {
        let values_then: Vec<_> =
            values.iter().filter_map(|file| as_it_was(state, file, chart, earlier)).collect();
        let release =
            install(state, &format!("the earlier version of release {name}"), earlier, &name, &values_then)
                .await?;
        upgrade(state, &release, &chart.local, &values).await?;
        state.steady_since = Instant::now();
        (release, &["pre-upgrade", "post-upgrade"][..])
    } else {
        (install(state, &format!("release {name}"), &chart.local, &name, &values).await?, &[][..])
    };
    let hooks = state.collector.require("helm", release.rendered_hooks()).await?;
    state.not_judged.extend(objects::idle_hooks(&hooks, events));
    state.applied.push(state.collector.require("helm", release.objects()).await?);
    state.releases.push(release);
    Ok(())
}

/// Charts name their cluster-scoped objects after the release, so releases of one name would take turns. Each file of
/// values therefore gets its own, unless an expectation has to know the names.
fn name(state: &RunState<'_>, chart: &InputChart) -> String {
    let mut name = release_name(&chart.folder);
    if let Some(file) = state.values.filter(|_| state.input.expected.is_none()) {
        let suffix = format!("-{}", file.number);
        name.truncate(LONGEST_NAME - suffix.len());
        name.push_str(&suffix);
    }
    name
}

/// A file of values in the chart's folder has changed along with the chart, and may not fit the earlier one.
fn as_it_was(state: &RunState<'_>, file: &Path, chart: &InputChart, earlier: &LocalChart) -> Option<PathBuf> {
    // If the file is a link, it is the link that was there, and it leads to the file of that time.
    let parent = std::path::absolute(file).ok()?.parent()?.canonicalize().unwrap_or_default();
    let whole = parent.join(file.file_name()?);
    match (whole.strip_prefix(chart.folder.canonicalize().ok()?), &state.options.upgrade_from) {
        (Ok(within), Some(Earlier::Revision(_))) => {
            Some(earlier.path().join(within)).filter(|then| then.is_file())
        }
        _ => Some(file.to_owned()),
    }
}

async fn install(
    state: &RunState<'_>,
    subject: &str,
    chart: &LocalChart,
    name: &str,
    values: &[PathBuf],
) -> Result<Release, Stop> {
    let chart = values.iter().fold(state.namespace.helm(chart.path()).name(name), Chart::values);
    let chart = state.options.set.iter().fold(chart, |chart, pairs| chart.arg(format!("--set={pairs}")));
    let chart = if state.options.no_wait { chart.no_wait() } else { chart };
    let began = state.collector.begin(subject);
    let release = state.collector.require(subject, chart.install()).await?;
    state.collector.verdict(
        subject,
        began,
        Ok(format!("was installed after {}", seconds(began.elapsed()))),
    )?;
    Ok(release)
}

async fn upgrade(
    state: &RunState<'_>,
    release: &Release,
    chart: &LocalChart,
    values: &[PathBuf],
) -> Result<(), Stop> {
    let upgrade = values.iter().fold(release.upgrade().chart(chart.path()).reset_values(), Upgrade::values);
    let upgrade =
        state.options.set.iter().fold(upgrade, |upgrade, pairs| upgrade.arg(format!("--set={pairs}")));
    let subject = format!("release {}", release.name());
    let began = state.collector.begin(&subject);
    let upgrading = async {
        // A chart that installs, and that the server refuses as an upgrade, is no bad input. It has failed its test.
        upgrade.await.map_err(|error| match error.kind() {
            ErrorKind::Manifest => error.of_kind(ErrorKind::Failed),
            _ => error,
        })?;
        let mut lines = vec![format!("was upgraded after {}", seconds(began.elapsed()))];
        let mut servers = release.objects().await?.running_pods(RunsPods::TowardsGoal);
        servers.retain(|workload| kinds::keeps_pods_running(&workload.kind));
        lines.extend(try_join_all(servers.into_iter().map(availability)).await?);
        Ok(lines.join("\n  "))
    };
    state.collector.verdict(&subject, began, upgrading.await)
}

/// How few of its pods were ready during the upgrade.
async fn availability(workload: Arc<Subject>) -> Result<String> {
    let workload = Handle::<()>::new(workload);
    Ok(match workload.lifecycle().await?.fewest_ready() {
        Some(fewest) => format!("{workload}: as few as {fewest} of its pods were ready meanwhile"),
        None => format!("{workload}: it has replaced no pod"),
    })
}
