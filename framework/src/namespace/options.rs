//! A namespace's settings, and the names that follow from its test's.

use std::path::PathBuf;
use std::sync::Arc;

use super::labels::Metadata;
use crate::base::context::Clock;
use crate::base::names;
use crate::cluster::Test;
use crate::host::Access;
use crate::simulation::Choices;
use crate::state::TestTerms;
use crate::{ClusterBuilder, When};

/// Whether a namespace's pods are real.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pods {
    #[default]
    Real,
    Simulated,
    SimulatedInRealTime,
}

/// Who says whether the test has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ResultSource {
    /// Nobody, so that is guessed from the errors that are alive.
    #[default]
    Nobody,
    /// The test attribute, or a crash test.
    Harness,
    /// A `Run`, which also writes the report.
    Run,
}

/// A builder with every default filled in.
pub(super) struct Options {
    pub test: Arc<Test>,
    /// Tells a round of a crash test, or the run for a file of values, from the others.
    pub round: Option<String>,
    /// It stands still while the test waits for its turn.
    pub clock: Arc<Clock>,
    /// The test's full name.
    pub title: String,
    pub exact_name: Option<String>,
    pub cluster: ClusterBuilder,
    pub terms: TestTerms,
    pub metadata: Metadata,
    pub access: Access,
    pub pods: Pods,
    pub choices: Choices,

    pub result_source: ResultSource,
    pub keep: When,
    pub report: When,
    pub report_dir: PathBuf,
}

impl Options {
    pub fn namespace(&self) -> String {
        if let Some(name) = &self.exact_name {
            return name.clone();
        }
        // The end of a test's path says most. rstest puts `case_1_…` there, after the function's name.
        let segments: Vec<_> = self.title.split("::").collect();
        let from = segments.iter().rposition(|segment| !segment.starts_with("case_")).unwrap_or(0);
        let slug = names::slug(&segments[from..].join("-"), 50);
        // Kubernetes reserves `kube-`.
        let prefix = if slug.is_empty() || format!("{slug}-").starts_with("kube-") { "test-" } else { "" };
        format!("{}-{}", format!("{prefix}{slug}").trim_end_matches('-'), names::random(6))
    }
}

/// The test harness names each thread after its test.
pub(crate) fn test_name() -> Option<String> {
    std::thread::current()
        .name()
        .filter(|name| !name.starts_with("tokio-") && *name != "main")
        .map(str::to_owned)
}

/// Without the hash that cargo adds to a test binary's.
pub(super) fn program_name() -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let program = program.file_stem().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    program.rsplit_once('-').filter(|(_, hash)| is_hash(hash)).map_or(&*program, |(name, _)| name).to_owned()
}

/// For the report of a test's `number`-th namespace.
pub(super) fn report_folder(title: &str, number: usize) -> String {
    let is_fit = |character: char| character.is_alphanumeric() || "._-".contains(character);
    let mut folder =
        format!("{}.{}", program_name(), title.replace("::", ".")).replace(|it| !is_fit(it), "_");
    if folder.len() > 150 {
        folder = format!(
            "{}.{}",
            &folder[..folder.floor_char_boundary(140)],
            &names::fingerprint(folder.clone().into())[..8]
        );
    }
    if number == 1 { folder } else { format!("{folder}.{number}") }
}
