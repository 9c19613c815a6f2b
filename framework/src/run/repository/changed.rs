//! Finds a repository's charts, and those of them that have changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::ignore::is_ignored;
use super::settings::Settings;
use crate::helm::local_sources;
use crate::host::lock;
use crate::host::process::Command;
use crate::manifest::entries;
use crate::{Context, Error, ErrorKind, Result};

fn git() -> Command {
    Command::new("git", ErrorKind::Usage)
}

/// All but the excluded ones. To find none at all is a mistake in the settings.
pub(in crate::run) fn all(settings: &Settings) -> Result<Vec<PathBuf>> {
    let mut charts = Vec::new();
    for folder in settings.folders.iter().filter(|folder| folder.is_dir()) {
        charts.extend(entries(folder)?.into_iter().filter(|chart| chart.join("Chart.yaml").is_file()));
    }
    if charts.is_empty() {
        let folders =
            settings.folders.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>().join(", ");
        return Err(Error::new(ErrorKind::Usage, format!("there is no chart in the folder {folders}"))
            .advise("run this at the top of the repository, and check chart-dirs; or name the charts"));
    }
    charts.retain(|chart| {
        !settings.excluded.iter().any(|name| chart.file_name().is_some_and(|it| it == name.as_str()))
    });
    Ok(charts)
}

/// The commit at which this work has left the target branch.
pub(in crate::run) async fn merge_base(context: &Context, settings: &Settings) -> Result<String> {
    let found =
        git().args(["merge-base", "--end-of-options", &settings.target, &settings.since]).run(context).await;
    let explain = |error: Error| {
        let error = error
            .because(ErrorKind::Usage, format!("cannot find where this work has left {}", settings.target));
        error.advise("check --target-branch and --remote, and that a shallow clone has fetched the history")
    };
    Ok(found.map_err(explain)?.trim().to_owned())
}

/// Files that are not committed count too, be they new or changed.
pub(in crate::run) async fn changed(
    context: &Context,
    settings: &Settings,
    base: &str,
) -> Result<Vec<PathBuf>> {
    let top = git().args(["rev-parse", "--show-toplevel"]).run(context).await?;
    let top = Path::new(top.trim_end_matches('\n')).canonicalize()?;
    let at_top = || git().arg("-C").arg(&top);
    let differing = at_top().args(["diff", "--name-only", "--no-renames", "-z", base]).run(context).await?;
    let new = at_top().args(["ls-files", "--others", "--exclude-standard", "-z"]).run(context).await?;
    let files: Vec<_> = differing
        .split_terminator('\0')
        .chain(new.split_terminator('\0'))
        .map(|file| top.join(file))
        .collect();

    let has_changed = |part: &PathBuf| {
        let mut within = files.iter().filter_map(|file| file.strip_prefix(part).ok());
        within.any(|file| !(settings.uses_helmignore && is_ignored(part, file)))
    };
    let mut charts = all(settings)?;
    charts.retain(|chart| parts(chart).iter().any(has_changed));
    Ok(charts)
}

/// All that a chart is made of on this machine: its folder, its local dependencies, and what its links lead to.
fn parts(chart: &Path) -> BTreeSet<PathBuf> {
    let (mut parts, mut unseen) = (BTreeSet::new(), vec![chart.to_owned()]);
    while let Some(path) = unseen.pop() {
        if let Some(part) = path.canonicalize().ok().filter(|part| parts.insert(part.clone())) {
            unseen.extend(local_sources(&part));
            add_links(&part, &mut unseen);
        }
    }
    parts
}

fn add_links(folder: &Path, links: &mut Vec<PathBuf>) {
    for entry in lock::files_in(folder) {
        if entry.is_symlink() { links.push(entry) } else { add_links(&entry, links) }
    }
}
