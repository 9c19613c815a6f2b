//! The variants for a repository of charts: what `ct install` would do with each.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::collector::{Collector, Progress};
use super::findings::{Finding, Traits, UpgradeKind};
use super::input::{Input, InputChart};
use super::options::Options;
use super::repository::{self, Selection, Settings};
use super::schedule::side_by_side;
use super::value_files;
use super::variants::{self, Plan, Upgrade, Variants, Work};
use crate::helm::{Tree, description, release_name};
use crate::timeline::Fields;
use crate::{Error, ErrorKind, LocalChart, Result, When};

/// Building dependencies is mostly waiting for the network.
const BUILDS_AT_ONCE: usize = 4;

/// Adds what the settings say of every run. An option that was given wins.
pub(super) fn adopt(settings: &Settings, options: &mut Options) {
    options.helm_arguments.splice(..0, settings.helm_arguments.clone());
    options.limits.timeout = options.limits.timeout.or(settings.timeout);
    if let Some(name) = settings.namespace.as_ref().filter(|_| !options.namespace.has_exact_name()) {
        options.namespace = options.namespace.clone().exact_name(name);
    }
    if settings.keeps {
        options.namespace = options.namespace.clone().keep(When::Always);
    }
    if let Some(listener) = options.listener.clone().filter(|_| !settings.prints_logs) {
        options.listener = Some(Arc::new(move |title, progress| {
            if !matches!(progress, Progress::Log { .. }) {
                listener(title, progress);
            }
        }));
    }
}

/// `input` has what all of them share.
pub(super) async fn variants(
    settings: &Settings,
    options: &Options,
    input: &Input,
    whole: &Collector,
) -> Result<Variants> {
    let context = &options.context()?;
    let needs_base = settings.upgrades || matches!(settings.selection, Selection::Changed);
    let base = if needs_base { repository::merge_base(context, settings).await? } else { String::new() };
    let folders = match &settings.selection {
        Selection::Changed => repository::changed(context, settings, &base).await?,
        Selection::All => repository::all(settings)?,
        Selection::Named(folders) => folders.clone(),
    };
    if let Some(other) = folders.iter().find(|folder| !folder.join("Chart.yaml").is_file()) {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("{} is no folder with a Chart.yaml", other.display()),
        ));
    }
    let mut variants = Variants::default();
    if folders.is_empty() {
        let why = match settings.selection {
            Selection::Changed => format!("no chart has changed since {}", settings.target),
            _ => "every chart is excluded".to_owned(),
        };
        whole.add(Finding::note(&why));
        return Ok(variants);
    }
    let tree = if settings.upgrades { Some(Tree::at(context, &base, &folders).await?) } else { None };
    let repository = Repository { settings, options, input, tree };
    let charts =
        side_by_side(BUILDS_AT_ONCE, folders.iter().map(|folder| repository.runs_of(folder))).await?;
    for (traits, work) in charts.into_iter().flatten() {
        variants.add(traits, work);
    }
    Ok(variants)
}

struct Repository<'a> {
    settings: &'a Settings,
    options: &'a Options,
    input: &'a Input,
    /// That of the target branch, if there are upgrades.
    tree: Option<Tree>,
}

impl Repository<'_> {
    async fn runs_of(&self, folder: &Path) -> Result<Vec<(Traits, Work)>> {
        let (subject, about) = (format!("chart {}", folder.display()), description(folder));
        let traits = Traits { chart: Some(folder.to_owned()), ..Traits::default() };
        if about["type"] == "library" {
            return Ok(vec![(traits, Work::skipped(&subject, "it is a library"))]);
        } else if about["deprecated"] == true && self.settings.excludes_deprecated {
            return Ok(vec![(traits, Work::skipped(&subject, "it is deprecated"))]);
        }
        let local =
            match LocalChart::get(&self.options.context()?, folder.as_os_str(), &[], &self.settings.building)
                .await
            {
                Ok(local) => local,
                Err(error) => {
                    let failure = Finding::verdict(&subject, Duration::ZERO, Err(error));
                    return Ok(vec![(traits, Work::Decided(Box::new(failure)))]);
                }
            };
        let release = self.settings.release.clone().unwrap_or_else(|| release_name(folder));
        let charts = vec![InputChart { folder: folder.to_owned(), local, release }];
        let input = Arc::new(Input { charts, ..self.input.clone() });
        let plan = Plan { input, values: None, number: None, upgrade: Upgrade::None };

        let (mut runs, mut fresh) = (Vec::new(), (traits, plan));
        if let Some(tree) = &self.tree {
            let upgrades = self.upgrades(tree, folder, &fresh.1).await?.into_iter();
            let traits = Traits { upgrade: Some(UpgradeKind::FromEarlier), ..fresh.0.clone() };
            runs.extend(upgrades.map(|(values, work)| (Traits { values, ..traits.clone() }, work)));
            (fresh.0.upgrade, fresh.1.upgrade) = (Some(UpgradeKind::ToItself), Upgrade::ToItself);
        }
        let (traits, plan) = fresh;
        let plans = self.for_each_file(folder, &plan).into_iter();
        runs.extend(
            plans.map(|plan| (Traits { values: plan.values.clone(), ..traits.clone() }, Work::Steps(plan))),
        );
        Ok(runs)
    }

    /// A chart that has none is run with its own values.
    fn for_each_file(&self, chart: &Path, plan: &Plan) -> Vec<Plan> {
        let numbered = value_files::of_chart(chart).into_iter().zip(1..);
        let plan_for = |(file, number)| Plan {
            values: Some(file),
            number: Some(number).filter(|_| self.settings.release.is_none()),
            ..plan.clone()
        };
        let plans: Vec<_> = numbered.map(plan_for).collect();
        if plans.is_empty() { vec![plan.clone()] } else { plans }
    }

    /// Each has a file of values of the earlier version, before and after, as a user's own values stay what they were.
    async fn upgrades(
        &self,
        tree: &Tree,
        folder: &Path,
        plan: &Plan,
    ) -> Result<Vec<(Option<PathBuf>, Work)>> {
        let subject = format!("the upgrade from {}", self.settings.target);
        let [old, new] =
            [&tree.path_of(folder)?, folder].map(|chart| description(chart)["version"].text().to_owned());
        if may_break(&old, &new) {
            return Ok(vec![(
                None,
                Work::skipped(&subject, &format!("{new} need not be compatible with {old}")),
            )]);
        }
        let earlier = match variants::usable(
            tree.chart(&self.options.context()?, folder, &self.settings.building).await,
        )? {
            Ok(earlier) => earlier,
            Err(why) => return Ok(vec![(None, Work::skipped(&subject, &why))]),
        };
        let upgrade = |plan: Plan| {
            let file_now =
                plan.values.as_deref().and_then(Path::file_name).map(|name| folder.join("ci").join(name));
            if self.settings.skips_missing_values && file_now.as_ref().is_some_and(|file| !file.is_file()) {
                return (file_now, Work::skipped(&subject, "its file of values is gone"));
            }
            let given =
                self.options.values.iter().filter_map(|file| variants::as_it_was(file, folder, &earlier));
            let upgrade = Upgrade::From(earlier.clone(), given.chain(plan.values.clone()).collect());
            (file_now, Work::Steps(Plan { upgrade, ..plan }))
        };
        Ok(self.for_each_file(earlier.path(), plan).into_iter().map(upgrade).collect())
    }
}

/// By semantic versioning, in which the minor version of 0.x counts as a major one.
fn may_break(old: &str, new: &str) -> bool {
    let series = |version: &str| {
        let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']).map(str::parse::<u64>);
        let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some((major, if major == 0 { minor } else { 0 }))
    };
    series(old).zip(series(new)).is_some_and(|(old, new)| old != new)
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("1.2.3", "1.9.0", false)]
    #[case("1.2.3", "2.0.0", true)]
    #[case("v0.2.3", "0.2.4-rc.1", false)]
    #[case("0.2.3", "0.3.0", true)]
    #[case("", "1.0.0", false)]
    fn a_version_may_break(#[case] old: &str, #[case] new: &str, #[case] may: bool) {
        assert_eq!(super::may_break(old, new), may);
    }
}
