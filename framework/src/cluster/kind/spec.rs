//! The kind config for a cluster, and the name that follows from it.

use std::path::Path;

use serde_json::{Value, json};

use super::{simulating, tuning};
use crate::base::{names, settings};
use crate::timeline::Fields;
use crate::{Error, ErrorKind, Result, manifest};

pub(crate) struct Spec {
    pub name: String,
    pub image: Option<String>,
    pub config: Value,
    pub tuned: bool,
    pub is_simulating: bool,
}

impl Spec {
    pub fn new(
        kind_config: Option<&Path>,
        workers: u8,
        node_image: Option<&str>,
        is_simulating: bool,
    ) -> Result<Self> {
        let settings = settings::get()?;
        let mut config = match kind_config {
            Some(path) => read_config(path)?,
            None => json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4"}),
        };
        let mut nodes = config["nodes"].items().to_vec();
        if nodes.is_empty() {
            nodes.push(json!({"role": "control-plane"}));
        }
        nodes.extend((0..workers).map(|_| json!({"role": "worker"})));
        // kind's --image flag would override the images that a config gives its nodes.
        let image = node_image.map(str::to_owned).or(settings.node_image.clone());
        for node in nodes.iter_mut().filter(|node| node_image.is_some() || node["image"].is_null()) {
            if let Some(image) = &image {
                node["image"] = image.as_str().into();
            }
        }
        let image = nodes[0]["image"].as_str().map(str::to_owned);
        config["nodes"] = nodes.into();
        if settings.tuning {
            tuning::add_to(&mut config);
        }
        if is_simulating {
            simulating::check(&config)?;
            simulating::add_to(&mut config);
        }
        let identity = json!([config, settings.engine, settings.home.to_string_lossy()]);
        let name = format!("kindtest-{}", &names::fingerprint(identity)[..10]);
        Ok(Self { name, image, config, tuned: settings.tuning, is_simulating })
    }

    /// What kind is given. From 1.35 a kubelet refuses to start on cgroup v1 unless it is told otherwise.
    /// That and the kind of keys change nothing elsewhere, so they are no part of the cluster's name.
    pub fn config_file(&self) -> String {
        let patch = json!({"kind": "KubeletConfiguration", "failCgroupV1": false}).to_string().into();
        let others = self.config["kubeadmConfigPatches"].items().iter().cloned();
        let mut config = self.config.clone();
        config["kubeadmConfigPatches"] = std::iter::once(patch)
            .chain(self.tuned.then(tuning::quick_keys))
            .chain(others)
            .collect::<Vec<Value>>()
            .into();
        config.to_string()
    }

    pub fn description(&self) -> String {
        let nodes = self.config["nodes"].items().len();
        let image = self.image.as_deref().unwrap_or("kind's default image");
        let purpose = if self.is_simulating { ", for simulated pods" } else { "" };
        format!("{nodes} node{} of {image}{purpose}", if nodes == 1 { "" } else { "s" })
    }

    /// Whether pods can start without a network that the user has yet to install.
    pub fn has_network(&self) -> bool {
        let networking = &self.config["networking"];
        networking["disableDefaultCNI"] != true && networking["kubeProxyMode"] != "none"
    }
}

fn read_config(path: &Path) -> Result<Value> {
    let name = path.display().to_string();
    let mut config = manifest::plain_yaml(&name, manifest::read_file(path)?.trim_start_matches('\u{feff}'))?;
    if config["kind"] != "Cluster" || !config["nodes"].items().iter().all(Value::is_object) {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("{name} is not a kind config: expected `kind: Cluster` and a list of nodes"),
        ));
    }
    // A relative path means another folder in another project, which must give another cluster.
    let nodes = config.get_mut("nodes").and_then(Value::as_array_mut).into_iter().flatten();
    for mount in nodes.filter_map(|node| node.get_mut("extraMounts")?.as_array_mut()).flatten() {
        if let Ok(absolute) = std::path::absolute(mount["hostPath"].text()) {
            mount["hostPath"] = absolute.to_string_lossy().into();
        }
    }
    Ok(config)
}
