//! Builds the dependencies that a chart's folder lacks.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::copy::Copies;
use super::repositories::Repositories;
use crate::manifest::{plain_yaml, read_file};
use crate::timeline::Fields;
use crate::{Context, Result};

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

fn lacks_own(chart: &Path) -> bool {
    let is_there = |name: &str| {
        let is_archive = |file: &str| {
            let version = file.strip_prefix(name).and_then(|rest| rest.strip_suffix(".tgz"));
            version.is_some_and(|it| {
                it.is_empty() || it.trim_start_matches(['-', 'v']).starts_with(|it: char| it.is_ascii_digit())
            })
        };
        let mut entries = chart.join("charts").read_dir().into_iter().flatten().flatten();
        entries.any(|entry| is_archive(&entry.file_name().to_string_lossy()))
            || unpacked(chart).any(|folder| read(&folder.join("Chart.yaml"))["name"] == name)
    };
    !declared(chart).iter().all(|it| is_there(it["name"].text()))
}

/// Helm refuses a chart that lacks a dependency, but leaves out what a subchart lacks without a word.
pub(super) fn are_missing(chart: &Path) -> bool {
    lacks_own(chart) || unpacked(chart).any(|it| !it.is_symlink() && are_missing(&it))
}

/// Builds them in a copy of the chart, whose path is canonical. Its local dependencies come first.
pub(super) async fn build(
    context: &Context,
    copies: &mut Copies,
    helm: &Repositories,
    chart: &Path,
) -> Result {
    let dependencies = declared(chart);
    if !copies.add(chart)? {
        return Ok(());
    }
    let repositories: Vec<_> = dependencies.iter().map(|it| it["repository"].text()).collect();
    let local =
        repositories.iter().filter_map(|it| chart.join(it.strip_prefix("file://")?).canonicalize().ok());
    for dependency in local.chain(unpacked(chart).filter(|it| !it.is_symlink())).collect::<Vec<_>>() {
        Box::pin(build(context, copies, helm, &dependency)).await?;
    }
    if lacks_own(chart) {
        helm.choose(&repositories)?;
        helm.run(context, &["dependency".into(), "build".into(), "--".into(), copies.path_of(chart).into()])
            .await?;
    }
    Ok(())
}
