//! The steps for charts, and for what `--install` names.

use std::path::{Path, PathBuf};
use std::time::Instant;

use futures::future::try_join_all;
use kindtest::{ErrorKind, LocalChart, Release, Result};

use super::hooks::{self, Object};
use super::input::{Chart, Install};
use super::judge::{Judge, Stop, Workload};
use crate::arguments::Run;
use crate::exit::FAILED;
use crate::verdict::Verdict;

/// The most characters in the name of a release.
const LONGEST_NAME: usize = 53;

/// One of the files of `--each-values`.
#[derive(Clone)]
pub struct Variant {
    pub file: PathBuf,
    /// Its name without the extension, made unique.
    pub title: String,
    /// From 1.
    pub number: usize,
}

impl Judge<'_> {
    pub(super) async fn install_for_all(&self, path: &Path, install: &Install) -> Result<(), Stop> {
        let (namespace, limits) = (self.namespace, &self.options.limits);
        let installing = async {
            match install {
                Install::Chart(local) => {
                    let chart = namespace.helm(local.path()).name(&self.release_name(path));
                    limits.on(namespace.install_chart(chart)).await
                }
                Install::Manifest(manifest) => {
                    let installed = limits.on(namespace.install_and_get(manifest)).await?;
                    if installed.workloads().is_empty() { Ok(()) } else { limits.on(installed.ready()).await }
                }
            }
        };
        self.step(&format!("--install {}", path.display().to_string().escape_debug()), installing).await
    }

    fn release_name(&self, chart: &Path) -> String {
        self.namespace.helm(chart).release().name().to_owned()
    }

    /// Installs the chart, or else the earlier one and upgrades that.
    pub(super) async fn release(
        &self,
        chart: &Chart,
        earlier: Option<&LocalChart>,
        variant: Option<&Variant>,
    ) -> Result<Release, Stop> {
        let mut name = self.release_name(&chart.folder);
        // Charts name their cluster-scoped objects after the release, so releases of one name would take turns.
        // But what is expected has to know the names.
        if let Some(Variant { number, .. }) = variant.filter(|_| self.options.expect.is_empty()) {
            let suffix = format!("-{number}");
            name.truncate(LONGEST_NAME - suffix.len());
            name.push_str(&suffix);
        }
        let values: Vec<_> = self.options.values.iter().chain(variant.map(|it| &it.file)).cloned().collect();
        let release = if let Some(earlier) = earlier {
            let values_then =
                values.iter().filter_map(|file| self.as_it_was(file, chart, earlier)).collect::<Vec<_>>();
            let release = self
                .install(&format!("the earlier version of release {name}"), earlier, &name, &values_then)
                .await?;
            self.upgrade(&release, &chart.local, &values).await?;
            self.steady_since.set(Instant::now());
            release
        } else {
            self.install(&format!("release {name}"), &chart.local, &name, &values).await?
        };
        self.step("helm", self.name_skipped_hooks(&release, earlier.is_some())).await?;
        Ok(release)
    }

    /// A file of values in the chart's folder has changed along with the chart, and may not fit the earlier one.
    fn as_it_was(&self, file: &Path, chart: &Chart, earlier: &LocalChart) -> Option<PathBuf> {
        // If the file is a link, it is the link that was there, and it leads to the file of that time.
        let parent = std::path::absolute(file).ok()?.parent()?.canonicalize().unwrap_or_default();
        let (whole, folder) = (parent.join(file.file_name()?), chart.folder.canonicalize().ok()?);
        match whole.strip_prefix(folder) {
            Ok(within) if self.options.upgrade_from_ref.is_some() => {
                Some(earlier.path().join(within)).filter(|it| it.is_file())
            }
            _ => Some(file.to_owned()),
        }
    }

    async fn install(
        &self,
        subject: &str,
        chart: &LocalChart,
        name: &str,
        values: &[PathBuf],
    ) -> Result<Release, Stop> {
        let (Run { set, no_wait, limits, .. }, began) = (self.options, Instant::now());
        let chart = values.iter().fold(self.namespace.helm(chart.path()).name(name), kindtest::Chart::values);
        let chart = set.iter().fold(chart, |chart, pairs| chart.arg(format!("--set={pairs}")));
        let chart = if *no_wait { chart.no_wait() } else { chart };
        self.screen.track(subject);
        let release = self.step(subject, limits.on(chart.install())).await?;
        self.pronounce(Verdict::new(
            subject,
            began,
            Ok(format!("was installed after {:.1}s", began.elapsed().as_secs_f64())),
        ));
        Ok(release)
    }

    async fn upgrade(&self, release: &Release, chart: &LocalChart, values: &[PathBuf]) -> Result<(), Stop> {
        let (Run { set, limits, .. }, began) = (self.options, Instant::now());
        let upgrade = values
            .iter()
            .fold(release.upgrade().chart(chart.path()).reset_values(), kindtest::Upgrade::values);
        let upgrade = set.iter().fold(upgrade, |upgrade, pairs| upgrade.arg(format!("--set={pairs}")));
        let subject = format!("release {}", release.name());
        self.screen.track(&subject);
        let upgrading = async {
            limits.on(upgrade.into()).await?;
            let did = format!("was upgraded after {:.1}s", began.elapsed().as_secs_f64());
            let mut servers = release.objects().await?.workloads();
            servers.retain(|it| !matches!(it.kind(), "Job" | "Pod"));
            let lines = try_join_all(servers.iter().map(availability)).await?;
            Ok([vec![did], lines].concat().join("\n  "))
        };
        let mut verdict = Verdict::new(&subject, began, upgrading.await);
        // A chart that installs, and that the server refuses as an upgrade, is no bad input. It has failed its test.
        if verdict.outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Manifest) {
            verdict.exit_code = FAILED;
        }
        let has_passed = verdict.outcome.is_ok();
        self.pronounce(verdict);
        has_passed.then_some(()).ok_or(Stop)
    }

    async fn name_skipped_hooks(&self, release: &Release, was_upgraded: bool) -> Result {
        let mut hooks: Vec<_> =
            release.rendered_hooks().await?.into_iter().map(Object::new).collect::<Result<_>>()?;
        hooks.retain(|it| !(was_upgraded && (it.runs_on("pre-upgrade") || it.runs_on("post-upgrade"))));
        hooks::order(hooks, &mut self.not_judged.borrow_mut());
        Ok(())
    }

    pub(super) async fn test(&self, release: &Release) -> Result<(), Stop> {
        let subject = format!("the tests of release {}", release.name());
        let tested = async {
            match self.options.limits.on(release.test()).await {
                Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
                outcome => outcome,
            }
        };
        self.step(&subject, tested).await?;
        self.await_goals(self.step("helm", release.hooks()).await?.workloads()).await
    }
}

/// How few of its pods were ready during the upgrade.
async fn availability(workload: &Workload) -> Result<String> {
    Ok(match workload.lifecycle().await?.fewest_ready() {
        Some(fewest) => format!("{workload}: as few as {fewest} of its pods were ready meanwhile"),
        None => format!("{workload}: it has replaced no pod"),
    })
}
