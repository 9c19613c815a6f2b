//! The Secrets, ConfigMaps and CSI drivers that a pod needs, and the kubelet's words when one is missing.

use std::collections::BTreeSet;

use serde_json::Value;

use super::objects::{CONFIG_MAP, Objects, SECRET};
use super::{mistakes, mounts};
use crate::timeline::{Fields, Object};

const CSI_DRIVER: &str = "CSIDriver";
/// Every pod mounts it, and it exists before a namespace is handed to its test.
const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";

struct Reference<'a> {
    kind: &'static str,
    name: &'a str,
    keys: Vec<&'a str>,
}

impl<'a> Reference<'a> {
    /// `None` unless the pod cannot do without it.
    fn new(kind: &'static str, source: &'a Value) -> Option<Self> {
        let name = source["name"].as_str().or(source["secretName"].as_str())?;
        let keys: Vec<_> =
            source["items"].items().iter().chain([source]).filter_map(|it| it["key"].as_str()).collect();
        let is_certain =
            (kind, name) == (CONFIG_MAP, ROOT_CERTIFICATE) && keys.iter().all(|key| *key == "ca.crt");
        (source["optional"] != true && !is_certain).then_some(Self { kind, name, keys })
    }

    fn complaint(
        &self,
        objects: &Objects,
        fields: &[&str],
        about_key: impl Fn(&str) -> String,
    ) -> Option<String> {
        match objects.get(&(self.kind, self.name.to_owned())) {
            Some(Value::Null) => None,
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
    let drivers = mounted(pod).filter_map(|volume| Some((CSI_DRIVER, volume["csi"]["driver"].as_str()?)));
    all.map(|it| (it.kind, it.name)).chain(drivers).map(|(kind, name)| (kind, name.to_owned())).collect()
}

/// An object without which a pod cannot start, or one key of that.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    pub kind: &'static str,
    pub name: String,
    pub key: Option<String>,
}

pub(crate) fn needs(pod: &Value) -> BTreeSet<Need> {
    let need = |kind, name: &str, key: Option<&str>| Need {
        kind,
        name: name.to_owned(),
        key: key.map(str::to_owned),
    };
    let mut all = BTreeSet::new();
    for Reference { kind, name, keys } in
        mounted(pod).flat_map(of_volume).chain(pod.containers().flat_map(of_container))
    {
        all.extend(keys.into_iter().map(Some).chain([None]).map(|key| need(kind, name, key)));
    }
    all.extend(crate::kinds::claims_named(pod).map(|name| need("PersistentVolumeClaim", name, None)));
    all.extend(
        pod["spec"]["imagePullSecrets"].items().iter().map(|it| need(SECRET, it["name"].text(), None)),
    );
    for (kind, field) in [
        ("ServiceAccount", "serviceAccountName"),
        ("PriorityClass", "priorityClassName"),
        ("RuntimeClass", "runtimeClassName"),
    ] {
        all.extend(pod["spec"][field].as_str().map(|name| need(kind, name, None)));
    }
    all
}

impl Need {
    /// Takes an object of that kind and name.
    pub fn is_met_by(&self, object: &Value) -> bool {
        self.key.as_ref().is_none_or(|key| {
            ["data", "stringData", "binaryData"].iter().any(|it| object[it].get(key).is_some())
        })
    }
}

/// The message of a `FailedMount` Event.
pub(super) fn unmountable(pod: &Value, objects: &Objects) -> Option<String> {
    mounted(pod).find_map(|volume| {
        let why = of_volume(volume).find_map(|it| {
            it.complaint(objects, &["data", "binaryData"], |key| match it.kind {
                SECRET => format!("references non-existent secret key: {key}"),
                _ => format!("configmap references non-existent config key: {key}"),
            })
        });
        let driver = volume["csi"]["driver"]
            .as_str()
            .filter(|it| !objects.contains_key(&(CSI_DRIVER, (*it).to_owned())));
        let sources = volume["projected"]["sources"].items().iter().chain([volume]);
        let why = why
            .or_else(|| mistakes::of_volume(pod, volume))
            .or_else(|| {
                driver.map(|it| format!("driver name {it} not found in the list of registered CSI drivers"))
            })
            .or_else(|| {
                sources
                    .flat_map(|it| it["downwardAPI"]["items"].items())
                    .find_map(|it| absent_container(pod, it))
            })?;
        Some(format!("MountVolume.SetUp failed for volume \"{}\" : {why}", volume["name"].text()))
    })
}

fn is_forbidden_root(pod: &Value, container: &Value) -> bool {
    let setting =
        |name: &str| container["securityContext"].get(name).unwrap_or(&pod["spec"]["securityContext"][name]);
    *setting("runAsNonRoot") == true && *setting("runAsUser") == 0
}

/// What no kubelet would start, whatever else the cluster has.
pub(crate) fn impossible(pod: &Value) -> Option<String> {
    pod.containers().find_map(|container| match container["image"].text() {
        image if !super::image::is_valid(image) => Some(format!("the image name {image:?} is invalid")),
        _ => is_forbidden_root(pod, container).then(|| "runAsNonRoot forbids its runAsUser, 0".to_owned()),
    })
}

/// The message of a `CreateContainerConfigError`.
pub(super) fn misconfigured(pod: &Value, container: &Value, objects: &Objects) -> Option<String> {
    let breaks_policy = is_forbidden_root(pod, container);
    let restarts_all =
        container["restartPolicyRules"].items().iter().any(|it| it["action"] == "RestartAllContainers");
    let about_reference = |it: Reference<'_>| {
        it.complaint(objects, &["data"], |key| {
            format!("couldn't find key {key} in {} {}/{}", it.kind, pod.namespace(), it.name)
        })
    };
    restarts_all
        .then(|| {
            "kindtest does not simulate the action RestartAllContainers; test it with real pods".to_owned()
        })
        .or_else(|| of_container(container).find_map(about_reference))
        .or_else(|| container["env"].items().iter().find_map(|it| absent_container(pod, &it["valueFrom"])))
        .or_else(|| mounts::fault(pod, container, objects))
        .or_else(|| {
            breaks_policy.then(|| {
                let place = format!("{}_{}({})", pod.name(), pod.namespace(), pod.uid());
                format!(
                    "container's runAsUser breaks non-root policy (pod: {place:?}, container: {})",
                    container["name"].text()
                )
            })
        })
}

/// For a variable or a file that is to hold some container's request or limit.
fn absent_container(pod: &Value, source: &Value) -> Option<String> {
    let name = source["resourceFieldRef"]["containerName"].text();
    (!name.is_empty() && pod.container(name).is_null()).then(|| format!("container {name} not found"))
}
