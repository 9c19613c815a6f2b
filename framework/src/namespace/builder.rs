use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::TestNamespace;
use super::thread::Thread;
use crate::cluster::Access;
use crate::cluster::Test;
use crate::wait::{Defaults, Limit};
use crate::{ClusterBuilder, Context, Error, ErrorKind, Result, Wait, When, names, report, settings};

/// Describes a [`TestNamespace`].
///
/// ```no_run
/// # use kindtest::prelude::*;
/// #[rstest::fixture]
/// fn three_nodes() -> TestNamespace {
///     let cluster = Cluster::builder().workers(2);
///     TestNamespace::builder().cluster(cluster).exclusive().create_blocking().unwrap()
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NamespaceBuilder {
    name: Option<String>,
    cluster: ClusterBuilder,
    context: Context,
    exclusive: bool,
    standalone: bool,
    keep: Option<When>,
    report: Option<When>,
    report_dir: Option<PathBuf>,
}

/// A builder with every default filled in.
pub(super) struct Plan {
    pub test: Arc<Test>,
    /// The test's full name.
    pub title: String,
    pub cluster: ClusterBuilder,
    pub context: Context,
    pub access: Access,
    pub standalone: bool,
    pub keep: When,
    pub report: When,
    pub report_dir: PathBuf,
    pub footer: Vec<String>,
}

impl NamespaceBuilder {
    /// Names it after this rather than the test. A random suffix is added.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Puts it in this cluster rather than the default one.
    pub fn cluster(self, cluster: ClusterBuilder) -> Self {
        Self { cluster, ..self }
    }

    /// Makes its own context a child of this one.
    pub fn context(self, context: &Context) -> Self {
        Self { context: context.clone(), ..self }
    }

    /// Waits until no other test is on the cluster, and keeps them off it. The nodes' labels,
    /// taints and cordons are restored afterwards.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// For a program rather than a test: errors name no source line and no cargo command.
    pub fn standalone(self) -> Self {
        Self { standalone: true, ..self }
    }

    /// When to keep it instead of tearing it down, in place of `KINDTEST_KEEP`.
    pub fn keep(self, when: When) -> Self {
        Self { keep: Some(when), ..self }
    }

    /// When to write a report, in place of `KINDTEST_REPORT`.
    pub fn report(self, when: When) -> Self {
        Self { report: Some(when), ..self }
    }

    /// The very folder that its report goes into.
    pub fn report_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { report_dir: Some(folder.as_ref().to_owned()), ..self }
    }

    /// Creates it, and the cluster if need be. Time spent queueing behind other tests counts
    /// against no default timeout.
    #[track_caller]
    pub fn create(self) -> Wait<TestNamespace> {
        let defaults =
            Defaults { context: self.context.clone(), limit: Limit::ContextOnly, ..Defaults::default() };
        let plan = self.plan();
        Wait::new(&defaults, async move |terms| {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let thread = Thread::start(plan?, &terms.context, move |site| drop(sender.send(site)))?;
            let site = receiver.await.unwrap_or_else(|_| Err(died())).map_err(Error::noticed)?;
            Ok(TestNamespace { site, client: std::sync::OnceLock::new(), thread })
        })
    }

    /// As [`create`](Self::create), for a fixture, which must not be async. Works on any runtime or none.
    ///
    /// # Errors
    /// [`ErrorKind::Cluster`] if there is no usable cluster.
    pub fn create_blocking(self) -> Result<TestNamespace> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let context = self.context.clone();
        let thread = Thread::start(self.plan()?, &context, move |site| drop(sender.send(site)))?;
        let site = receiver.recv().unwrap_or_else(|_| Err(died())).map_err(Error::noticed)?;
        Ok(TestNamespace { site, client: std::sync::OnceLock::new(), thread })
    }

    /// Runs on the test's thread, whose name is the test's.
    fn plan(self) -> Result<Plan> {
        let settings = settings::get()?;
        let test = Test::current();
        let thread = std::thread::current()
            .name()
            .filter(|name| !name.starts_with("tokio-") && *name != "main")
            .map(str::to_owned);
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_stem().unwrap_or_default().to_string_lossy();
        let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let program =
            program.rsplit_once('-').filter(|(_, hash)| is_hash(hash)).map_or(&*program, |(name, _)| name);

        let parts: Vec<_> = thread.iter().chain(&self.name).map(String::as_str).collect();
        let title = if parts.is_empty() { program.to_owned() } else { parts.join("::") };
        let is_fit = |character: char| character.is_alphanumeric() || "._-".contains(character);
        let mut folder: String =
            format!("{program}.{}", title.replace("::", ".")).replace(|it| !is_fit(it), "_");
        if folder.len() > 150 {
            folder = format!(
                "{}.{}",
                &folder[..folder.floor_char_boundary(140)],
                &names::fingerprint(folder.clone().into())[..8]
            );
        }
        let folder = match test.next_namespace() {
            1 => folder,
            number => format!("{folder}.{number}"),
        };
        let report_dir = match self.report_dir {
            Some(folder) => folder,
            None => report::default_root()?.join(folder),
        };
        let (keep, report) = (self.keep.unwrap_or(settings.keep), self.report.unwrap_or(settings.report));

        let mut footer = Vec::new();
        if report != When::Never && !self.standalone {
            let shown = std::env::current_dir().ok().and_then(|here| report_dir.strip_prefix(here).ok());
            footer.push(format!("report: {}", shown.unwrap_or(&report_dir).join("index.html").display()));
        }
        if let Some(thread) =
            thread.filter(|_| keep == When::Never && self.keep.is_none() && !self.standalone)
        {
            footer.push(format!("to keep the namespace: KINDTEST_KEEP=failed cargo test {thread}"));
        }
        let access = if self.exclusive { Access::Exclusive } else { Access::Shared };
        let Self { cluster, context, standalone, .. } = self;
        Ok(Plan {
            test,
            title,
            cluster,
            context: context.child(),
            access,
            standalone,
            keep,
            report,
            report_dir,
            footer,
        })
    }
}

impl Plan {
    pub fn namespace(&self) -> String {
        // The end of a test's path says most. rstest puts `case_1_…` there, after the function's name.
        let segments: Vec<_> = self.title.split("::").collect();
        let from = segments.iter().rposition(|segment| !segment.starts_with("case_")).unwrap_or(0);
        let slug = names::slug(&segments[from..].join("-"), 50);
        // Kubernetes reserves `kube-`.
        let prefix = if slug.is_empty() || format!("{slug}-").starts_with("kube-") { "test-" } else { "" };
        format!("{}-{}", format!("{prefix}{slug}").trim_end_matches('-'), names::random(6))
    }
}

fn died() -> Error {
    Error::new(ErrorKind::Other, "kindtest's thread for this test has panicked")
}
