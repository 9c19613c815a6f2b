//! A chart that is installed once for the whole cluster.

use std::path::Path;

use serde_json::{Value, json};

use super::operation::Helm;
use super::sources::LocalChart;
use super::values::Options;
use crate::api::Api;
use crate::base::names;
use crate::base::together::{self, ALL};
use crate::cluster::{record_release, release_labels};
use crate::kinds::operators::{self, Origin};
use crate::manifest::Document;
use crate::state::Scope;
use crate::timeline::Object;
use crate::wait::Terms;
use crate::writing::turns;
use crate::{Error, Result, Stage, kinds};

/// Where `install` puts what names no namespace.
const HOME: &str = "default";

impl Helm {
    /// Installs or upgrades it, unless it is installed as it stands and none of its objects has vanished.
    pub async fn install_for_all_tests(&self, terms: &Terms, options: &Options) -> Result {
        let (own, cluster, context) = (&self.scope, self.test.cluster(), &terms.context);
        let api = own.api.under(context);
        let session = turns::enter_to_install(
            cluster,
            &api,
            self.session.test_id.clone(),
            self.session.turns.clock.clone(),
        )
        .await?;
        let scope = Scope { session: Some(session.clone()), ..own.within(HOME) };
        let helm = Self { scope, session, ..Self::new(&self.test, self.release.clone()) };

        let local = options.local_chart(context).await?;
        // A dependency that is built again has other bytes, so a folder counts as the user has it.
        let is_folder = Path::new(&options.chart).is_dir();
        let chart = local.as_ref().map_or(options.chart.as_ref(), LocalChart::path);
        let files = [if is_folder { options.chart.as_ref() } else { chart }]
            .into_iter()
            .map(Path::to_owned)
            .chain(options.files());
        let arguments: Vec<_> = options.arguments.iter().map(|it| it.to_string_lossy()).collect();
        let input = names::fingerprint(json!([arguments, files.map(|it| contents(&it)).collect::<Value>()]));

        let key = format!("install release {}", self.release);
        let objects = helm.latest(context).await.ok().map(|revision| revision.manifest.clone());
        let is_on_record = release_labels(cluster.folder(), &key).is_some();
        if !is_on_record || objects.is_none() || !are_there(&api, &objects.unwrap_or_default()).await? {
            cluster.forget_once(&key);
        }
        let deploy = async {
            let mut options = Options { chart: chart.into(), ..options.clone() };
            let is_new = helm.revisions(context).await?.is_empty();
            options.arguments.extend((!is_new).then(|| "--reset-values".into()));
            let verb = if is_new { "install" } else { "upgrade" };
            let preview = helm.preview(context, verb, &options).await?;
            // An install that fails halfway has left some of them.
            record_release(cluster.folder(), &key, &[preview.definitions.clone(), preview.objects].concat())?;
            Box::pin(helm.deploy(terms, verb, &options)).await?;
            record_release(
                cluster.folder(),
                &key,
                &[preview.definitions, helm.latest(context).await?.manifest.clone()].concat(),
            )
        };
        Box::pin(cluster.unless_done(context, &key, input, deploy)).await?;
        self.session.turns.supply(release_labels(cluster.folder(), &key).unwrap_or_default())?;

        let objects = &helm.latest(context).await?.manifest;
        for operator in objects.iter().filter(|it| operators::may_be_one(&it.kind(), Origin::Installed)) {
            own.include_logs(
                context,
                operator.namespace().unwrap_or(HOME),
                &operator.body["spec"]["selector"],
            )
            .await?;
        }
        Ok(())
    }
}

/// A digest of each file at that path. What does not exist, such as a URL, stands for itself.
fn contents(path: &Path) -> Value {
    let Ok(entries) = path.read_dir() else {
        let bytes = std::fs::read(path).unwrap_or_else(|_| path.as_os_str().as_encoded_bytes().to_vec());
        return names::hex(&ring::digest::digest(&ring::digest::SHA256, &bytes)).into();
    };
    let entries = entries.flatten().filter(|entry| entry.file_name() != ".git");
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), contents(&entry.path()))).collect()
}

/// A Job or a pod may have been deleted for having finished.
async fn are_there(api: &Api, objects: &[Document]) -> Result<bool> {
    let is_there = async |it: &Document| {
        let Some(collection) = api.discover(&it.kind(), it.namespace().unwrap_or(HOME)).await? else {
            return Ok(false);
        };
        Ok::<_, Error>(
            api.get_metadata(&collection, it.body.name()).await?.is_some_and(|it| !it.is_terminating()),
        )
    };
    let lasting =
        objects.iter().filter(|it| !kinds::rules(&it.kind()).possible_stages().contains(&Stage::Completed));
    Ok(together::try_all(ALL, lasting.map(is_there)).await?.into_iter().all(|it| it))
}
