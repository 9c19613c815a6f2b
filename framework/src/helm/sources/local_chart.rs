use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkout::Checkout;
use super::copy::Copies;
use super::dependencies::{self, Building};
use super::repositories::Repositories;
use crate::host::lock;
use crate::host::process::Command;
use crate::wait::Defaults;
use crate::{Context, Error, ErrorKind, Result, Wait};

/// A chart on this machine, with all of its dependencies. If that took a copy, it goes with the last clone of this.
///
/// Each install does this for itself. Do it first in order to do it once for several.
///
/// ```no_run
/// # use kindtest::{LocalChart, prelude::*};
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let released = LocalChart::at_revision("charts/shop", "origin/main").await?.expect("it is not new");
/// let shop = ns.helm(released.path()).name("shop").install().await?;
/// shop.upgrade().chart("charts/shop").await
/// # }
/// ```
#[derive(Clone)]
pub struct LocalChart {
    path: PathBuf,
    copies: Vec<Arc<Copies>>,
}

impl LocalChart {
    /// Builds the dependencies that a folder lacks or has in a wrong version, or pulls `REPOSITORY/CHART` or `oci://…`. It uses your repositories and
    /// logins, and changes none of your files. An archive or a URL stays as it is.
    #[track_caller]
    pub fn of(chart: impl Into<OsString>) -> Wait<Self> {
        let chart = chart.into();
        Wait::new(&Defaults::default(), async move |terms| {
            Self::get(&terms.context, &chart, &[], &Building::default()).await
        })
    }

    /// The chart that was in this folder at a revision of its git repository, or `None` if there was none.
    #[track_caller]
    pub fn at_revision(folder: impl AsRef<Path>, revision: &str) -> Wait<Option<Self>> {
        let (folder, revision) = (folder.as_ref().to_owned(), revision.to_owned());
        Wait::new(&Defaults::default(), async move |terms| {
            let tree = Tree::at(&terms.context, &revision, std::slice::from_ref(&folder)).await?;
            tree.chart(&terms.context, &folder, &Building::default()).await
        })
    }

    /// What to give Helm.
    #[must_use]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `source` has the flags that say where it comes from.
    pub(crate) async fn get(
        context: &Context,
        chart: &OsStr,
        source: &[OsString],
        building: &Building,
    ) -> Result<Self> {
        let (path, text) = (Path::new(chart), chart.to_string_lossy());
        let as_it_is = Self { path: path.to_owned(), copies: Vec::new() };
        let repository = text
            .split_once('/')
            .map(|(name, _)| name)
            .filter(|it| !it.contains([':', '.']) && !it.is_empty());
        let is_reference = !path.exists() && (repository.is_some() || text.starts_with("oci://"));
        if !is_reference && (building.is_off || !dependencies::need_building(context, path).await?) {
            return Ok(as_it_is);
        }
        let mut copies = Copies::new()?;
        let helm = Repositories::of_user(context, &copies.folder).await?;
        let path = if is_reference {
            match repository {
                Some(name) if !helm.has(name) => return Ok(as_it_is),
                Some(name) => {
                    helm.choose(&[&format!("@{name}")])?;
                    helm.run(context, &["repo".into(), "update".into()]).await?;
                }
                None => {}
            }
            let folder = copies.folder.join("pulled");
            std::fs::create_dir(&folder)?;
            let start = ["pull".into(), "--destination".into(), folder.clone().into()];
            helm.run(context, &[&start, source, &["--".into(), chart.to_owned()]].concat()).await?;
            lock::files_in(&folder).next().ok_or_else(|| {
                Error::new(ErrorKind::Manifest, format!("Helm has pulled nothing for {text}"))
            })?
        } else {
            let original = path.canonicalize()?;
            dependencies::build(context, &mut copies, &helm, &original, building).await?;
            copies.path_of(&original)
        };
        Ok(Self { path, copies: vec![Arc::new(copies)] })
    }
}

/// All files of a git revision, since dependencies and links may lead out of a chart's folder.
pub(crate) struct Tree {
    copies: Arc<Copies>,
    /// The top of the user's work tree.
    top: PathBuf,
}

impl Tree {
    /// That of the repository which holds those folders. There must be at least one.
    pub async fn at(context: &Context, revision: &str, charts: &[PathBuf]) -> Result<Self> {
        let git = || Command::new("git", ErrorKind::Usage).arg("-C").arg(&charts[0]).arg("rev-parse");
        let top = git().arg("--show-toplevel").run(context).await?;
        let commit = git()
            .args(["--verify", "--end-of-options", &format!("{revision}^{{commit}}")])
            .run(context)
            .await;
        let commit = commit
            .map_err(|error| error.advise("check its name, and that a shallow clone has fetched it"))?;
        let tree = Self {
            copies: Arc::new(Copies::new()?),
            top: Path::new(top.trim_end_matches('\n')).canonicalize()?,
        };
        let charts = charts.iter().map(|chart| tree.path_of(chart)).collect::<Result<Vec<_>>>()?;
        let checkout = Checkout { index: &tree.copies.folder.join("index"), charts: &charts };
        checkout.write(context, &tree.top, commit.trim(), &tree.path_of(&tree.top)?).await?;
        Ok(tree)
    }

    /// Where that folder of the work tree is in this one.
    pub fn path_of(&self, folder: &Path) -> Result<PathBuf> {
        let outside = |_| {
            Error::new(ErrorKind::Usage, format!("{} is not in {}", folder.display(), self.top.display()))
        };
        Ok(self
            .copies
            .folder
            .join("tree")
            .join(folder.canonicalize()?.strip_prefix(&self.top).map_err(outside)?))
    }

    /// `None` if that folder had no chart.
    pub async fn chart(
        &self,
        context: &Context,
        folder: &Path,
        building: &Building,
    ) -> Result<Option<LocalChart>> {
        let earlier = self.path_of(folder)?;
        if !earlier.join("Chart.yaml").is_file() {
            return Ok(None);
        }
        let mut chart = LocalChart::get(context, earlier.as_os_str(), &[], building).await?;
        chart.copies.push(self.copies.clone());
        Ok(Some(chart))
    }
}

impl fmt::Debug for LocalChart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "LocalChart({})", self.path.display())
    }
}
