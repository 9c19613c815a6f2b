//! The runs that go side by side: one for each file of values, and two where there is an upgrade.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::findings::{Finding, Traits, UpgradeKind, gist};
use super::input::Input;
use super::options::{Earlier, Options};
use super::value_files;
use crate::helm::{Building, Tree};
use crate::host::process::Command;
use crate::{Error, ErrorKind, LocalChart, Result};

const IS_NEW: &str = "the chart is new since then, and is only installed";

pub(super) struct Variant {
    /// It names a folder, and stands in a link.
    pub title: String,
    pub traits: Traits,
    pub work: Work,
}

#[derive(Clone)]
pub(super) enum Work {
    Steps(Plan),
    /// It cannot take place, and this says why.
    Decided(Box<Finding>),
}

#[derive(Clone)]
pub(super) struct Plan {
    pub input: Arc<Input>,
    /// After those of `--values`.
    pub values: Option<PathBuf>,
    /// It ends the release's name.
    pub number: Option<usize>,
    pub upgrade: Upgrade,
}

#[derive(Clone)]
pub(super) enum Upgrade {
    None,
    ToItself,
    /// With all the files of values for that.
    From(LocalChart, Vec<PathBuf>),
}

impl Work {
    pub fn skipped(subject: &str, why: &str) -> Self {
        Self::Decided(Box::new(Finding::not_judged(subject, why)))
    }
}

/// Why no upgrade is tried. The fresh install beside it is judged all the same, so that a mend can pass.
pub(super) fn does_not_install(error: &Error) -> String {
    let whole = error.to_string();
    let gist = gist(&whole);
    // A workload's headline only says that it is stuck, and the next line why. So it may be with Helm's words.
    let next = whole.lines().skip_while(|line| !line.ends_with(gist)).skip(1).take(if gist.ends_with(':') {
        2
    } else {
        1
    });
    let cause: Vec<_> = next
        .map(|line| line.trim_start_matches([' ', '|']))
        .filter(|line| !line.is_empty() && !line.starts_with("simulated:"))
        .collect();
    format!(
        "the earlier version does not install: {}",
        [vec![gist], cause]
            .concat()
            .iter()
            .map(|part| part.trim_end_matches(':'))
            .collect::<Vec<_>>()
            .join(": ")
    )
}

#[derive(Default)]
pub(super) struct Variants(pub Vec<Variant>);

impl Variants {
    /// Those of `--each-values` and of `--upgrade-from`.
    pub async fn of(options: &Options, input: &Arc<Input>) -> Result<Self> {
        let mut files: Vec<_> = value_files::find(&options.each_values)?.into_iter().map(Some).collect();
        if files.is_empty() {
            files.push(None);
        }
        let earlier = match &options.upgrade_from {
            Some(earlier) => Some((earlier, find_earlier(options, earlier, &input.charts[0].folder).await?)),
            None => None,
        };
        let mut variants = Self::default();
        for (values, number) in files.into_iter().zip(1..) {
            let number = values.is_some().then_some(number);
            let plan = Plan { input: input.clone(), values: values.clone(), number, upgrade: Upgrade::None };
            let traits = Traits { values, ..Traits::default() };
            let Some((source, found)) = &earlier else {
                variants.add(traits, Work::Steps(plan));
                continue;
            };
            let upgrade = match found {
                Ok(chart) => {
                    let files = options.values.iter().chain(&plan.values).filter_map(|file| match source {
                        Earlier::Chart(_) => Some(file.clone()),
                        Earlier::Revision(_) => as_it_was(file, &input.charts[0].folder, chart),
                    });
                    Work::Steps(Plan {
                        upgrade: Upgrade::From(chart.clone(), files.collect()),
                        ..plan.clone()
                    })
                }
                Err(why) => Work::skipped(&format!("the upgrade from {source}"), why),
            };
            variants.add(Traits { upgrade: Some(UpgradeKind::FromEarlier), ..traits.clone() }, upgrade);
            let fresh = Work::Steps(Plan { upgrade: Upgrade::ToItself, ..plan });
            variants.add(Traits { upgrade: Some(UpgradeKind::ToItself), ..traits }, fresh);
        }
        Ok(variants)
    }

    pub fn add(&mut self, traits: Traits, work: Work) {
        let chart = traits.chart.as_deref().map(crate::helm::release_name);
        let values = traits
            .values
            .as_deref()
            .and_then(Path::file_stem)
            .map(|stem| stem.to_string_lossy().into_owned());
        let mut parts: Vec<_> = chart.into_iter().chain(values).collect();
        match traits.upgrade {
            Some(UpgradeKind::ToItself) => parts.push("fresh".to_owned()),
            Some(UpgradeKind::FromEarlier) if parts.is_empty() => parts.push("upgrade".to_owned()),
            _ => {}
        }
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
        let mut title = parts.join("-").replace(|character| !is_plain(character), "_");
        while self.0.iter().any(|other| other.title.eq_ignore_ascii_case(&title)) {
            let _ = write!(title, "-{}", self.0.len() + 1);
        }
        self.0.push(Variant { title, traits, work });
    }
}

/// The inner error says why there is nothing to upgrade from. A name that leads to no chart is the user's mistake.
async fn find_earlier(
    options: &Options,
    earlier: &Earlier,
    folder: &Path,
) -> Result<Result<LocalChart, String>> {
    let context = &options.context()?;
    let built = match earlier {
        Earlier::Revision(revision) => {
            let tree = Tree::at(context, revision, &[folder.to_owned()]).await?;
            tree.chart(context, folder, &Building::default()).await
        }
        Earlier::Chart(chart) if chart.join("Chart.yaml").is_file() => {
            options.limited(LocalChart::of(chart)).await.map(Some)
        }
        Earlier::Chart(chart) => {
            let local = options.limited(LocalChart::of(chart)).await?;
            let show = Command::new("helm", ErrorKind::Usage).args(["show", "chart", "--"]).arg(local.path());
            let no_chart = format!("there is no chart {} to upgrade from", chart.display());
            show.run(context).await.map_err(|error| error.because(ErrorKind::Usage, no_chart))?;
            Ok(Some(local))
        }
    };
    usable(built)
}

/// Takes the outcome of building an earlier version.
pub(super) fn usable(built: Result<Option<LocalChart>>) -> Result<Result<LocalChart, String>> {
    match built {
        Ok(chart) => Ok(chart.ok_or_else(|| IS_NEW.to_owned())),
        Err(error) if error.kind() == ErrorKind::Manifest => Ok(Err(does_not_install(&error))),
        Err(error) => Err(error),
    }
}

/// A file of values in the chart's folder has changed along with the chart, and may not fit the earlier one.
pub(super) fn as_it_was(file: &Path, folder: &Path, earlier: &LocalChart) -> Option<PathBuf> {
    // If the file is a link, it is the link that was there, and it leads to the file of that time.
    let parent = std::path::absolute(file).ok()?.parent()?.canonicalize().unwrap_or_default();
    match parent.join(file.file_name()?).strip_prefix(folder.canonicalize().ok()?) {
        Ok(within) => Some(earlier.path().join(within)).filter(|then| then.is_file()),
        Err(_) => Some(file.to_owned()),
    }
}
