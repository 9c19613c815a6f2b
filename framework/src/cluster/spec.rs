//! What a cluster should be, and the name that follows from it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Cluster, start, tuning};
use crate::timeline::Fields;
use crate::wait::Defaults;
use crate::{Error, ErrorKind, Result, Wait, manifest, names, settings};

/// Describes a cluster. The same description gives the same cluster, in every process of a user.
///
/// ```no_run
/// # async fn example() -> kindtest::Result {
/// let cluster = kindtest::Cluster::builder().workers(2).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterBuilder {
    workers: u8,
    node_image: Option<String>,
    kind_config: Option<PathBuf>,
    kubeconfig: Option<PathBuf>,
    kube_context: Option<String>,
}

pub(super) struct Spec {
    pub name: String,
    pub image: Option<String>,
    pub config: Value,
    pub tuned: bool,
}

impl ClusterBuilder {
    /// Adds worker nodes. With any, pods no longer run on the control plane.
    pub fn workers(self, workers: u8) -> Self {
        Self { workers, ..self }
    }

    /// The node image, in place of `KINDTEST_NODE_IMAGE` or kind's own.
    pub fn node_image(self, image: &str) -> Self {
        Self { node_image: Some(image.to_owned()), ..self }
    }

    /// Starts from a kind config of your own. Its settings win over kindtest's tuning.
    pub fn kind_config(self, path: impl AsRef<Path>) -> Self {
        Self { kind_config: Some(path.as_ref().to_owned()), ..self }
    }

    /// Uses an existing cluster, as `KINDTEST_KUBECONFIG` does. Nothing is then created.
    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        Self { kubeconfig: Some(path.as_ref().to_owned()), ..self }
    }

    /// Uses an existing cluster by its context, as `KINDTEST_CONTEXT` does.
    pub fn kube_context(self, name: &str) -> Self {
        Self { kube_context: Some(name.to_owned()), ..self }
    }

    /// Returns the cluster once a pod can start in it and resolve a Service name: at once if it is
    /// warm, otherwise after creating it, or replacing one that is dead or half made.
    #[track_caller]
    pub fn start(self) -> Wait<Cluster> {
        let wait = Wait::new(&Defaults::default(), async move |terms| match self.named()? {
            Some((path, context)) => start::named(&terms.context, path, context).await,
            None => Box::pin(start::own(&terms.context, &self.spec()?)).await,
        });
        // The first start on a machine pulls a node image of about 1 GB.
        wait.allowing(Duration::from_mins(8))
    }

    /// Returns the cluster if it is running. Never creates one.
    #[track_caller]
    pub fn find(self) -> Wait<Option<Cluster>> {
        Wait::new(&Defaults::default(), async move |terms| match self.named()? {
            Some((path, context)) => start::named(&terms.context, path, context).await.map(Some),
            None => Ok(start::existing(&terms.context, super::Folder::new(&self.spec()?.name)?).await?.ok()),
        })
    }

    pub(super) fn named(&self) -> Result<Option<(Option<PathBuf>, Option<String>)>> {
        let settings = settings::get()?;
        let mut choices =
            [(&self.kubeconfig, &self.kube_context), (&settings.kubeconfig, &settings.context)].into_iter();
        Ok(choices
            .find(|(path, context)| path.is_some() || context.is_some())
            .map(|it| (it.0.clone(), it.1.clone())))
    }

    fn spec(&self) -> Result<Spec> {
        let settings = settings::get()?;
        let mut config = match &self.kind_config {
            Some(path) => own_config(path)?,
            None => json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4"}),
        };
        let mut nodes = config["nodes"].items().to_vec();
        if nodes.is_empty() {
            nodes.push(json!({"role": "control-plane"}));
        }
        nodes.extend((0..self.workers).map(|_| json!({"role": "worker"})));
        // kind's --image flag would override the images that a config gives its nodes.
        let image = self.node_image.clone().or(settings.node_image.clone());
        for node in nodes.iter_mut().filter(|node| self.node_image.is_some() || node["image"].is_null()) {
            if let Some(image) = &image {
                node["image"] = image.as_str().into();
            }
        }
        let image = nodes[0]["image"].as_str().map(str::to_owned);
        config["nodes"] = nodes.into();
        if settings.tuning {
            tuning::add_to(&mut config);
        }
        let identity = json!([config, settings.engine, settings.home.to_string_lossy()]);
        let name = format!("kindtest-{}", &names::fingerprint(identity)[..10]);
        Ok(Spec { name, image, config, tuned: settings.tuning })
    }
}

fn own_config(path: &Path) -> Result<Value> {
    let name = path.display().to_string();
    let mut config = manifest::plain_yaml(&name, manifest::read_file(path)?.trim_start_matches('\u{feff}'))?;
    if config["kind"] != "Cluster" || !config["nodes"].items().iter().all(Value::is_object) {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("{name} is not a kind config: expected `kind: Cluster` and a list of nodes"),
        ));
    }
    // The same words mean another folder in another project.
    let nodes = config.get_mut("nodes").and_then(Value::as_array_mut).into_iter().flatten();
    for mount in nodes.filter_map(|node| node.get_mut("extraMounts")?.as_array_mut()).flatten() {
        if let Ok(absolute) = std::path::absolute(mount["hostPath"].text()) {
            mount["hostPath"] = absolute.to_string_lossy().into();
        }
    }
    Ok(config)
}

impl Spec {
    pub fn description(&self) -> String {
        let nodes = self.config["nodes"].items().len();
        let image = self.image.as_deref().unwrap_or("kind's default image");
        format!("{nodes} node{} of {image}", if nodes == 1 { "" } else { "s" })
    }

    /// Whether pods can start without a network that the user has yet to install.
    pub fn has_network(&self) -> bool {
        let networking = &self.config["networking"];
        networking["disableDefaultCNI"] != true && networking["kubeProxyMode"] != "none"
    }
}
