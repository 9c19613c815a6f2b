//! Builds the dependencies that a chart's folder lacks, or has in a wrong version.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::copy::Copies;
use super::repositories::{Repositories, Repository};
use crate::host::process::Command;
use crate::host::{announce, lock};
use crate::manifest::{plain_yaml, read_file};
use crate::timeline::Fields;
use crate::{Context, ErrorKind, Result};

/// What a `ct.yaml` says of how dependencies are built.
#[derive(Clone, Default)]
pub(crate) struct Building {
    pub is_off: bool,
    /// Beside the user's own.
    pub repositories: Vec<Repository>,
    /// For `helm dependency build`.
    pub arguments: Vec<String>,
}

/// The content of its `Chart.yaml`, or null.
pub(crate) fn description(chart: &Path) -> Value {
    read(&chart.join("Chart.yaml"))
}

/// What cannot be read is left to Helm, which says why.
fn read(file: &Path) -> Value {
    read_file(file).and_then(|text| plain_yaml("", text.trim_start_matches('\u{feff}'))).unwrap_or_default()
}

fn declared(chart: &Path) -> Vec<Value> {
    ["Chart.yaml", "requirements.yaml"]
        .iter()
        .flat_map(|file| read(&chart.join(file))["dependencies"].items().to_vec())
        .collect()
}

/// The folders in its `charts`.
fn unpacked(chart: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = chart.join("charts").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir())
}

/// The versions of the archives of that name in its `charts`.
fn archived(chart: &Path, name: &str) -> Vec<String> {
    let version = |file: PathBuf| {
        let rest = file
            .file_name()?
            .to_str()?
            .strip_prefix(name)?
            .strip_suffix(".tgz")?
            .trim_start_matches(['-', 'v']);
        rest.chars().next().is_none_or(|first| first.is_ascii_digit()).then(|| rest.to_owned())
    };
    lock::files_in(&chart.join("charts")).filter_map(version).collect()
}

/// The folders of those that it takes from this machine, as canonical paths.
pub(crate) fn local_sources(chart: &Path) -> Vec<PathBuf> {
    let source =
        |it: &Value| chart.join(it["repository"].text().strip_prefix("file://")?).canonicalize().ok();
    declared(chart).iter().filter_map(source).collect()
}

/// Those of them that it has an archive of. A folder may well change and keep its version.
fn archived_sources(chart: &Path) -> Vec<PathBuf> {
    let is_archived = |source: &PathBuf| {
        let about = description(source);
        archived(chart, about["name"].text())
            .iter()
            .any(|it| it == about["version"].text().trim_start_matches('v'))
    };
    local_sources(chart).into_iter().filter(is_archived).collect()
}

fn lacks_own(chart: &Path) -> bool {
    let is_there = |name: &str| {
        !archived(chart, name).is_empty()
            || unpacked(chart).any(|folder| description(&folder)["name"] == name)
    };
    !declared(chart).iter().all(|it| is_there(it["name"].text()))
}

/// Helm would install such an archive without a word. It is asked only about a version that is not spelled out.
async fn has_stale_archive(context: &Context, chart: &Path) -> Result<bool> {
    let dependencies = declared(chart);
    let is_spelled_out = |name: &str, version: &String| {
        dependencies
            .iter()
            .any(|it| it["name"] == name && it["version"].text().trim_start_matches('v') == version)
    };
    let mut doubtful: Vec<_> = dependencies.iter().map(|dependency| dependency["name"].text()).collect();
    doubtful.retain(|name| !archived(chart, name).iter().all(|version| is_spelled_out(name, version)));
    if doubtful.is_empty() {
        return Ok(false);
    }
    let list =
        Command::new("helm", ErrorKind::Manifest).args(["dependency", "list", "--max-col-width=999", "--"]);
    let is_stale = |row: &str| {
        doubtful.iter().any(|name| row.split_whitespace().next() == Some(name))
            && ["wrong version", "too many matches"].iter().any(|status| row.trim_end().ends_with(status))
    };
    Ok(list.arg(chart).output(context).await?.stdout.lines().any(is_stale))
}

/// Helm refuses a chart that lacks a dependency, but leaves out what a subchart lacks without a word.
pub(super) async fn need_building(context: &Context, chart: &Path) -> Result<bool> {
    for subchart in unpacked(chart).filter(|it| !it.is_symlink()).collect::<Vec<_>>() {
        if Box::pin(need_building(context, &subchart)).await? {
            return Ok(true);
        }
    }
    Ok(lacks_own(chart) || !archived_sources(chart).is_empty() || has_stale_archive(context, chart).await?)
}

/// Builds them in a copy of the chart, whose path is canonical. Its local dependencies come first.
pub(super) async fn build(
    context: &Context,
    copies: &mut Copies,
    helm: &Repositories,
    chart: &Path,
    building: &Building,
) -> Result {
    let dependencies = declared(chart);
    if !copies.add(chart)? {
        return Ok(());
    }
    let repositories: Vec<_> = dependencies.iter().map(|it| it["repository"].text()).collect();
    let subcharts: Vec<_> = unpacked(chart).filter(|it| !it.is_symlink()).collect();
    for dependency in [local_sources(chart), subcharts].concat() {
        Box::pin(build(context, copies, helm, &dependency, building)).await?;
    }
    let is_stale = has_stale_archive(context, chart).await?;
    if !is_stale && !lacks_own(chart) {
        for source in archived_sources(chart) {
            let [to, source] =
                [copies.path_of(chart).join("charts"), copies.path_of(&source)].map(Into::into);
            helm.run(context, &["package".into(), "--destination".into(), to, "--".into(), source]).await?;
        }
        return Ok(());
    }
    let is_added = |wanted: &&str| building.repositories.iter().any(|it| it.is(wanted));
    let (added, others): (Vec<_>, Vec<_>) = repositories.into_iter().partition(is_added);
    helm.choose(&others)?;
    for repository in building.repositories.iter().filter(|it| added.iter().any(|wanted| it.is(wanted))) {
        helm.add(context, repository).await?;
    }
    let words = |verb: &str| {
        let flags = ["dependency", verb]
            .into_iter()
            .chain(building.arguments.iter().map(String::as_str))
            .chain(["--"]);
        flags.map(Into::into).chain([copies.path_of(chart).into()]).collect::<Vec<_>>()
    };
    match helm.run(context, &words("build")).await {
        // The lock is as old as the archive.
        Err(error) if is_stale && error.findings().any(|line| line.contains("out of sync")) => {
            announce(&format!(
                "warning: the Chart.lock of {} is out of date, so its Chart.yaml counts",
                chart.display()
            ));
            helm.run(context, &words("update")).await
        }
        built => built,
    }
}
