//! What the files and folders on the command line hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kindtest::{LocalChart, Manifest, Result, RunsPods};

use super::hooks::{self, Object, Steps};
use crate::arguments::{self, Run};
use crate::output::warn;
use crate::verdict::NotJudged;

#[derive(Clone, Default)]
pub struct Input {
    pub charts: Vec<Chart>,
    /// What the one chart is an upgrade of.
    pub earlier: Option<LocalChart>,
    pub installs: Vec<(PathBuf, Install)>,
    pub steps: Steps,
    pub expected: Option<Manifest>,
    /// Subfolders, and hooks that an install does not run.
    pub skipped: Vec<NotJudged>,
}

#[derive(Clone)]
pub struct Chart {
    /// As the user has named it.
    pub folder: PathBuf,
    pub local: LocalChart,
}

/// What `--install` names.
#[derive(Clone)]
pub enum Install {
    Manifest(Manifest),
    Chart(LocalChart),
}

impl Input {
    pub async fn read(options: &Run) -> Result<Self> {
        let (mut input, mut manifests) = (Self::default(), Vec::new());
        for path in &options.files {
            let found = (manifests.len(), input.charts.len());
            input.visit(path, options, &mut manifests).await?;
            if found == (manifests.len(), input.charts.len()) {
                // Its error says that the folder holds no manifest.
                let error = Manifest::file(path).err();
                error.map_or(Ok(()), |it| {
                    Err(if input.skipped.is_empty() {
                        it
                    } else {
                        it.with_advice("add --recursive to read its subfolders")
                    })
                })?;
            }
        }
        let expected = options
            .expect
            .iter()
            .map(|path| arguments::manifest(path).map(|it| it.as_expected()))
            .collect::<Result<Vec<_>>>()?;
        warn_of_unused_variables(
            &manifests.iter().chain(&expected).fold(Manifest::default(), Manifest::and),
            options,
        );
        input.expected =
            expected.into_iter().reduce(Manifest::and).map(|expected| prepared(expected, options));
        input.expected.iter().try_for_each(|expected| expected.objects().map(drop))?;
        let mut objects = Vec::new();
        if let Some(manifest) = manifests.into_iter().reduce(Manifest::and) {
            objects =
                prepared(manifest, options).split()?.into_iter().map(Object::new).collect::<Result<_>>()?;
        }
        input.steps = hooks::order(objects, &mut input.skipped);
        for path in &options.install {
            input.installs.push((path.clone(), Install::read(path, options).await?));
        }
        input.find_earlier(options).await?;
        Ok(input)
    }

    async fn find_earlier(&mut self, Run { upgrade_from, upgrade_from_ref, limits, .. }: &Run) -> Result {
        let [chart] = &self.charts[..] else { return Ok(()) };
        if let Some(earlier) = upgrade_from {
            self.earlier = Some(limits.on(LocalChart::of(earlier)).await?);
        } else if let Some(revision) = upgrade_from_ref {
            self.earlier = limits.on(LocalChart::at_revision(&chart.folder, revision)).await?;
            if self.earlier.is_none() {
                let why = "the chart is new since then, and is only installed";
                self.skipped.push(NotJudged::new(format!("the upgrade from {revision}"), why));
            }
        }
        Ok(())
    }

    async fn visit(&mut self, path: &Path, options: &Run, manifests: &mut Vec<Manifest>) -> Result {
        let is_recursive = options.recursive;
        if path.as_os_str() == "-" || !path.is_dir() {
            manifests.push(arguments::manifest(path)?);
        } else if is_chart(path) {
            self.charts.push(Chart {
                folder: path.to_owned(),
                local: options.limits.on(LocalChart::of(path)).await?,
            });
        } else if is_kustomization(path) {
            manifests.push(options.limits.on(Manifest::kustomization(path)).await?);
        } else {
            let entries = entries(path)?;
            if entries.iter().any(|entry| is_manifest(entry)) {
                manifests.push(Manifest::file(path)?);
            }
            for folder in entries.iter().filter(|entry| entry.is_dir()) {
                // A link may lead back up.
                if is_recursive && !folder.is_symlink() {
                    Box::pin(self.visit(folder, options, manifests)).await?;
                } else {
                    let why = if is_recursive {
                        "it is a link"
                    } else {
                        "subfolders are read only with --recursive"
                    };
                    self.skipped.push(NotJudged::new(format!("folder {}", folder.display()), why));
                }
            }
        }
        Ok(())
    }

    /// Why a run could only pass on nothing, or would ignore a flag.
    pub fn why_pointless(&self, options: &Run) -> Option<String> {
        let is_for_one_chart = options.upgrade_from.is_some()
            || options.upgrade_from_ref.is_some()
            || !options.each_values.is_empty();
        if is_for_one_chart && self.charts.len() != 1 {
            let flags = "--each-values, --upgrade-from and --upgrade-from-ref";
            return Some(format!(
                "{flags} are for one folder with a Chart.yaml, and {} were given",
                self.charts.len()
            ));
        } else if !self.charts.is_empty() {
            return None;
        } else if !options.set.is_empty() || !options.values.is_empty() {
            return Some(
                "--set and --values are for a folder with a Chart.yaml, and none was given".to_owned(),
            );
        }
        let any = |wanted| self.steps.objects().any(|object| object.runs_pods == wanted);
        let has_something_to_judge = self.expected.is_some()
            || options.operator.command.is_some()
            || any(RunsPods::TowardsGoal)
            || (any(RunsPods::OnSchedule) && options.trigger_cronjobs);
        if has_something_to_judge {
            return None;
        }
        let kinds: BTreeSet<_> =
            self.steps.objects().map(|object| object.kind.escape_debug().to_string()).collect();
        // With no object among the steps, all that the files held was skipped.
        let found = if kinds.is_empty() {
            "hooks that an install does not run".to_owned()
        } else {
            Vec::from_iter(kinds).join(", ")
        };
        let hint = if any(RunsPods::OnSchedule) {
            "; --trigger-cronjobs runs each CronJob once"
        } else if any(RunsPods::Perhaps) {
            "; --expect says what a custom resource must come to"
        } else {
            ""
        };
        Some(format!(
            "no workload to wait for: expected a Job, Deployment, StatefulSet, DaemonSet, ReplicaSet or Pod, found only {found}{hint}"
        ))
    }
}

impl Install {
    async fn read(path: &Path, Run { limits, .. }: &Run) -> Result<Self> {
        let is_archive = path.extension().is_some_and(|it| it == "tgz");
        let is_reference = !path.exists() && !is_manifest(path);
        Ok(if is_chart(path) || is_archive || is_reference {
            Self::Chart(limits.on(LocalChart::of(path)).await?)
        } else if is_kustomization(path) {
            Self::Manifest(limits.on(Manifest::kustomization(path)).await?)
        } else {
            let manifest = Manifest::file(path)?;
            manifest.objects().map(|_| Self::Manifest(manifest))?
        })
    }
}

pub fn is_chart(folder: &Path) -> bool {
    folder.join("Chart.yaml").is_file()
}

fn is_kustomization(folder: &Path) -> bool {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"]
        .iter()
        .any(|name| folder.join(name).is_file())
}

/// By name, without hidden ones.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    // `Manifest::file` words the error for a folder that cannot be read.
    let Ok(listing) = folder.read_dir() else { return Manifest::file(folder).map(|_| Vec::new()) };
    let shown = listing.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut entries: Vec<_> = shown.map(|entry| entry.path()).collect();
    entries.sort();
    Ok(entries)
}

fn is_manifest(path: &Path) -> bool {
    !path.is_dir()
        && path
            .extension()
            .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end)))
}

fn warn_of_unused_variables(manifest: &Manifest, options: &Run) {
    let manifest = prepared(manifest.clone(), options);
    for (name, value) in &options.var {
        let other = manifest.clone().var(name, format!("{value}x")).objects();
        if other.is_ok() && other.ok() == manifest.objects().ok() {
            warn(format_args!("warning: no manifest uses ${{{}}}", name.escape_debug()));
        }
    }
}

fn prepared(manifest: Manifest, options: &Run) -> Manifest {
    let manifest = options.var.iter().fold(manifest, |manifest, (name, value)| manifest.var(name, value));
    match (options.override_namespace, options.allow_other_namespaces) {
        (true, _) => manifest.override_namespace(),
        (_, true) => manifest.allow_other_namespaces(),
        _ => manifest,
    }
}
