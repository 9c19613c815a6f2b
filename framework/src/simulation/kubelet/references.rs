//! The Secrets and ConfigMaps that a pod needs, and the kubelet's words when one is missing.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::timeline::{Fields, Object};

const SECRET: &str = "Secret";
const CONFIG_MAP: &str = "ConfigMap";
/// Every pod mounts it, and it exists before a namespace is handed to its test.
const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";

/// Those that exist, by kind and name.
pub(crate) type Objects = HashMap<(&'static str, String), Value>;

struct Reference<'a> {
    kind: &'static str,
    name: &'a str,
    keys: Vec<&'a str>,
}

impl<'a> Reference<'a> {
    /// `None` unless the pod cannot do without it.
    fn new(kind: &'static str, source: &'a Value) -> Option<Self> {
        let name = source["name"].as_str().or(source["secretName"].as_str())?;
        let keys = source["items"].items().iter().chain([source]).filter_map(|it| it["key"].as_str());
        (source["optional"] != true && (kind, name) != (CONFIG_MAP, ROOT_CERTIFICATE)).then(|| Self {
            kind,
            name,
            keys: keys.collect(),
        })
    }

    fn complaint(
        &self,
        objects: &Objects,
        fields: &[&str],
        about_key: impl Fn(&str) -> String,
    ) -> Option<String> {
        match objects.get(&(self.kind, self.name.to_owned())) {
            Some(object) => {
                let is_missing = |key: &&str| fields.iter().all(|field| object[field].get(key).is_none());
                self.keys.iter().copied().find(is_missing).map(about_key)
            }
            None => Some(format!("{} \"{}\" not found", self.kind.to_lowercase(), self.name)),
        }
    }
}

fn of_volume(volume: &Value) -> impl Iterator<Item = Reference<'_>> {
    let sources = volume["projected"]["sources"].items().iter().chain([volume]);
    sources
        .flat_map(|it| [Reference::new(SECRET, &it["secret"]), Reference::new(CONFIG_MAP, &it["configMap"])])
        .flatten()
}

fn of_container(container: &Value) -> impl Iterator<Item = Reference<'_>> {
    let whole = container["envFrom"].items().iter().map(|it| (&it["secretRef"], &it["configMapRef"]));
    let single = container["env"].items().iter().map(|it| &it["valueFrom"]);
    whole
        .chain(single.map(|it| (&it["secretKeyRef"], &it["configMapKeyRef"])))
        .flat_map(|(secret, map)| [Reference::new(SECRET, secret), Reference::new(CONFIG_MAP, map)])
        .flatten()
}

/// The kubelet leaves alone a volume that no container mounts.
fn mounted(pod: &Value) -> impl Iterator<Item = &Value> {
    let mounts = || pod.containers().flat_map(|container| container["volumeMounts"].items());
    pod["spec"]["volumes"].items().iter().filter(move |it| mounts().any(|mount| mount["name"] == it["name"]))
}

/// Kinds and names.
pub(crate) fn referenced(pod: &Value) -> BTreeSet<(&'static str, String)> {
    let all = mounted(pod).flat_map(of_volume).chain(pod.containers().flat_map(of_container));
    all.map(|it| (it.kind, it.name.to_owned())).collect()
}

/// The message of a `FailedMount` Event.
pub(super) fn unmountable(pod: &Value, objects: &Objects) -> Option<String> {
    mounted(pod).find_map(|volume| {
        let why = of_volume(volume).find_map(|it| {
            it.complaint(objects, &["data", "binaryData"], |key| match it.kind {
                SECRET => format!("references non-existent secret key: {key}"),
                _ => format!("configmap references non-existent config key: {key}"),
            })
        })?;
        Some(format!("MountVolume.SetUp failed for volume \"{}\" : {why}", volume["name"].text()))
    })
}

/// The message of a `CreateContainerConfigError`.
pub(super) fn misconfigured(pod: &Value, container: &Value, objects: &Objects) -> Option<String> {
    let setting = |name: &str| {
        container["securityContext"].get(name).unwrap_or(&pod["spec"]["securityContext"][name]).clone()
    };
    if setting("runAsNonRoot") == true && setting("runAsUser") == 0 {
        return Some("container's runAsUser breaks non-root policy".to_owned());
    }
    of_container(container).find_map(|it| {
        it.complaint(objects, &["data"], |key| {
            format!("couldn't find key {key} in {} {}/{}", it.kind, pod.namespace(), it.name)
        })
    })
}
