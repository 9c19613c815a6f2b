//! What an install or an upgrade is going to make, as `helm template` tells beforehand.

use std::ffi::OsString;
use std::fs::DirEntry;
use std::path::Path;

use serde_json::Value;

use super::operation::Helm;
use super::printed;
use super::values::Options;
use crate::api::Call;
use crate::api::{Collection, Resource};
use crate::base::text;
use crate::base::text::secrets;
use crate::cluster::Installed;
use crate::isolation::{DEFINITION, Name, installs};
use crate::manifest::Document;
use crate::timeline::Fields;
use crate::timeline::Kind;
use crate::{Context, ErrorKind, Program, Result, manifest};

const OLD_VERSIONS: [&str; 3] = ["/v1alpha", "/v1beta", "/v2beta"];

#[derive(Default)]
pub(super) struct Preview {
    /// What an install takes from `crds/`.
    pub definitions: Vec<Document>,
    /// The release's objects and all of its hooks.
    pub objects: Vec<Document>,
}

impl Helm {
    pub(super) async fn preview(&self, context: &Context, verb: &str, options: &Options) -> Result<Preview> {
        secrets::spare_name(&self.release);
        for values in options.files().iter().filter_map(|file| std::fs::read_to_string(file).ok()) {
            secrets::learn_from_argument(&values);
        }
        let has_definitions = (verb == "install" || self.is_for_all_tests()) && !options.has("--skip-crds");
        let unnamed = self.unnamed_kinds(context).await?;
        let program = self.template(context, verb, options, &unnamed).await?;
        // With the server, Helm refuses names that are taken and kinds that are yet to be defined. So that is only for
        // a chart which cannot do without its lookups.
        for dry_run in ["--dry-run=client", "--dry-run=server"] {
            let complete =
                |program: Program| program.arg(dry_run).arg("--").arg(&self.release).arg(&options.chart);
            let whole = program.clone().arg(format!("--include-crds={has_definitions}"));
            if let Some(text) = self.attempt(context, complete(whole)).await? {
                let (definitions, mut objects) = printed::by_folder(&text);
                // An install does not show `crds/` to a post-renderer, as `helm template` would.
                if options.post_renderer().is_some() {
                    let rendered = self.post_rendered(context, options, program.arg(dry_run)).await?;
                    objects = rendered.unwrap_or(objects);
                }
                return Ok(Preview {
                    definitions: manifest::printed_by_helm(&definitions)?,
                    objects: printed::skimmed(&objects)?,
                });
            }
            if unnamed.is_empty() {
                continue;
            }
            let leaning = self.through_proxy(true)?;
            let program = complete(leaning.template(context, verb, options, &[]).await?);
            if leaning.attempt(context, program).await?.is_some() {
                let kinds = text::abridged(unnamed.iter().map(|kind| kind.name.to_string()), 5).join(", ");
                return Err(installs::not_named(&format!("a kind among {kinds}")));
            }
        }
        // The real command is going to say what is wrong, if anything is.
        let mut preview = Preview::default();
        if has_definitions {
            let words = [
                vec!["show".into(), "crds".into()],
                options.source(),
                vec!["--".into(), options.chart.clone()],
            ];
            let files = self.print(context, words.concat(), ErrorKind::Manifest).await?;
            preview.definitions = manifest::printed_by_helm(&printed::separated(&files))?;
        }
        Ok(preview)
    }

    /// The objects once more, if they may depend on what the first rendering could not see: a `lookup`, the kinds
    /// that the chart has defined since, or the lack of an old version of an API, which Helm's own list still has.
    pub(super) async fn second_preview(
        &self,
        context: &Context,
        verb: &str,
        options: &Options,
        has_defined: bool,
        first: &[Document],
    ) -> Result<Option<Vec<Document>>> {
        let mentions = |words: &[&str]| options.may_mention(words);
        let asks_for_versions = || mentions(&["APIVersions"]) && (has_defined || mentions(&OLD_VERSIONS));
        if !mentions(&["lookup"]) && !asks_for_versions() {
            return Ok(None);
        }
        let unnamed = self.unnamed_kinds(context).await?;
        let hidden = if self.is_for_all_tests() { &[] } else { &unnamed[..] };
        let program = self.template(context, verb, options, hidden).await?.arg("--dry-run=server");
        // That flag keeps Helm from refusing a name that a neighbour has. It is unknown before Helm 3.17.
        let mut programs = vec![program.clone().arg("--take-ownership"), program.clone()];
        // Only so does Helm 3 take the cluster's versions in place of its own.
        if self.is_helm_3(context).await? {
            programs.insert(0, program.arg("--take-ownership").arg("--validate"));
        }
        for program in programs {
            if let Some(text) = self.post_rendered(context, options, program).await? {
                // What a chart for all tests adds only since it finds a kind, it does not need.
                let is_needed = |it: &Document| {
                    !unnamed.contains(&it.kind()) || first.iter().any(|earlier| earlier.kind() == it.kind())
                };
                return Ok(Some(printed::skimmed(&text)?.into_iter().filter(is_needed).collect()));
            }
        }
        Ok(None)
    }

    /// Those that the cluster has only from an install that the test has not named.
    async fn unnamed_kinds(&self, context: &Context) -> Result<Vec<Kind>> {
        if Installed::all(self.session.cluster.folder()).next().is_none() {
            return Ok(Vec::new());
        }
        let definitions = Collection::of(DEFINITION, "");
        let is_unnamed = |resource: &Resource| {
            let name = Name::of(&definitions, &format!("{}.{}", resource.plural, resource.kind.group()));
            resource.kind.is_extension() && installs::check_named(&self.session, &name).is_err()
        };
        let resources = self.scope.api.under(context).resources().await?;
        Ok(resources.into_iter().filter(is_unnamed).map(|resource| resource.kind).collect())
    }

    async fn template(
        &self,
        context: &Context,
        verb: &str,
        options: &Options,
        hidden: &[Kind],
    ) -> Result<Program> {
        let mut program = Program::new(["helm", "template"]);
        if verb == "upgrade" {
            program = program.arg("--is-upgrade");
            if !options.has("--reset-values") {
                program = program.arg("--values=-").stdin(self.deployed_values(context).await);
            }
        }
        Ok(self
            .capabilities(context, hidden)
            .await?
            .into_iter()
            .chain(options.rendering())
            .fold(program, Program::arg))
    }

    /// The flags by which a template sees the cluster's version and kinds.
    async fn capabilities(&self, context: &Context, hidden: &[Kind]) -> Result<Vec<OsString>> {
        let api = self.scope.api.under(context);
        let ask_version = Call::get("get its version".to_owned(), "/version".to_owned());
        let resources = async {
            match &self.proxy {
                Some((proxy, _)) => Box::pin(proxy.resources(&api)).await,
                None => api.resources().await,
            }
        };
        let (version, resources) = tokio::try_join!(api.json::<Value>(&ask_version), resources)?;
        let kinds = resources.iter().filter(|it| !hidden.contains(&it.kind)).flat_map(|it| {
            [it.kind.api_version.to_string(), format!("{}/{}", it.kind.api_version, it.kind.name)]
        });
        let kinds = kinds
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .map(|it| format!("--api-versions={it}"));
        Ok(kinds
            .chain([format!("--kube-version={}", version["gitVersion"].text())])
            .map(OsString::from)
            .collect())
    }

    /// Those that an upgrade keeps.
    async fn deployed_values(&self, context: &Context) -> String {
        let revision = self.deployed(context).await.ok().filter(|revision| revision.values.is_object());
        revision.map(|revision| revision.values.to_string()).unwrap_or_default()
    }

    /// Completes a `helm template`, and returns what the user's post-renderer makes of that.
    async fn post_rendered(
        &self,
        context: &Context,
        options: &Options,
        template: Program,
    ) -> Result<Option<String>> {
        let renderer = self.post_renderer(context, options, false).await?;
        let program = renderer.iter().flat_map(|it| it.flags.clone()).fold(template, Program::arg);
        let attempt = self.attempt(context, program.arg("--").arg(&self.release).arg(&options.chart));
        self.rendering(context, renderer.as_ref(), attempt).await
    }

    /// What a command that changes nothing has printed, unless it has failed.
    async fn attempt(&self, context: &Context, program: Program) -> Result<Option<String>> {
        let mut helm = self.start(context, program).await?;
        helm.unreported();
        let output = helm.output(context).await?;
        Ok((output.exit_code() == 0).then(|| output.stdout().to_owned()))
    }
}

impl Options {
    /// Whether the chart or a file of values may have one of the words.
    pub(super) fn may_mention(&self, words: &[&str]) -> bool {
        may_mention(Path::new(&self.chart), words) || self.files().iter().any(|it| may_mention(it, words))
    }
}

/// Whether a template at that path has one of the words. What is no text, such as an archive or a URL, may.
fn may_mention(path: &Path, words: &[&str]) -> bool {
    let Ok(entries) = path.read_dir() else {
        return std::fs::read_to_string(path)
            .map_or(true, |text| words.iter().any(|word| text.contains(word)));
    };
    let is_chart = path.join("Chart.yaml").exists();
    let is_rendered = |entry: &DirEntry| {
        !is_chart || ["templates", "charts", "values.yaml"].iter().any(|it| entry.file_name() == *it)
    };
    entries.flatten().filter(is_rendered).any(|entry| may_mention(&entry.path(), words))
}
