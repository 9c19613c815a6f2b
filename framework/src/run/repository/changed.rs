//! Finds a repository's charts, and those of them that have changed.

use std::path::{Path, PathBuf};

use super::ignore::is_ignored;
use super::settings::Settings;
use crate::host::process::Command;
use crate::manifest::entries;
use crate::{Context, Error, ErrorKind, Result};

fn git() -> Command {
    Command::new("git", ErrorKind::Usage).arg("--literal-pathspecs")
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
    let mut changed = Vec::new();
    for chart in all(settings)? {
        let within = || git().arg("-C").arg(&chart);
        let differing = within()
            .args(["diff", "--name-only", "--no-renames", "--relative", "-z", base])
            .run(context)
            .await?;
        let new = within().args(["ls-files", "--others", "--exclude-standard", "-z"]).run(context).await?;
        let mut files = differing.split_terminator('\0').chain(new.split_terminator('\0'));
        if files.any(|file| !(settings.uses_helmignore && is_ignored(&chart, Path::new(file)))) {
            changed.push(chart);
        }
    }
    Ok(changed)
}
