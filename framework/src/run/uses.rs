//! Which claims a workload mounts, and what it reads of Secrets.

use serde_json::Value;

use crate::isolation::Located;
use crate::kinds;
use crate::timeline::{Fields, Object};

/// An ordinal follows each.
pub(super) fn claim_prefixes(workload: &Located) -> impl Iterator<Item = String> {
    let templates = workload.object["spec"]["volumeClaimTemplates"].items().iter();
    templates.map(|template| format!("{}-{}-", template.name(), workload.name()))
}

/// One volume, as one container has it.
pub(super) struct Mount<'a> {
    pub path: &'a str,
    /// The folder of the volume that is there.
    pub part: &'a str,
    volume: &'a str,
    workload: &'a Located,
}

impl Mount<'_> {
    /// A StatefulSet that has shrunk still has the claims of its former replicas.
    pub fn is_of(&self, claim: &Located) -> bool {
        let (workload, spec) = (self.workload, &self.workload.object["spec"]);
        let is_it =
            if spec["volumeClaimTemplates"].items().iter().any(|template| template.name() == self.volume) {
                let ordinal = claim.name().strip_prefix(&format!("{}-{}-", self.volume, workload.name()));
                ordinal
                    .and_then(|it| it.parse::<u64>().ok())
                    .is_some_and(|it| it >= spec["ordinals"]["start"].count())
            } else {
                let mut volumes = kinds::pod_template(&workload.object)["spec"]["volumes"].items().iter();
                volumes.any(|it| {
                    it["name"] == self.volume && it["persistentVolumeClaim"]["claimName"] == claim.name()
                })
            };
        is_it && workload.namespace() == claim.namespace()
    }
}

pub(super) fn mounts<'a>(workload: &'a Located) -> Vec<Mount<'a>> {
    let containers = kinds::pod_template(&workload.object).containers();
    let mounts =
        containers.flat_map(|it| it["volumeMounts"].items().iter().chain(it["volumeDevices"].items()));
    let either = |mount, fields: [&str; 2]| {
        fields.into_iter().find_map(|it| Value::get(mount, it)?.as_str()).unwrap_or_default()
    };
    let described = |mount: &'a Value| Mount {
        path: either(mount, ["mountPath", "devicePath"]).trim_end_matches('/'),
        part: either(mount, ["subPath", "subPathExpr"]).trim_end_matches('/'),
        volume: mount["name"].text(),
        workload,
    };
    mounts.map(described).collect()
}

pub(super) fn has_claim(workload: &Located, claim: &Located) -> bool {
    mounts(workload).iter().any(|mount| mount.is_of(claim))
}

pub(super) struct Read<'a> {
    pub secret: &'a str,
    /// `None` is every key, each of which is then added to `place`.
    pub key: Option<&'a str>,
    /// Where the container finds it: a variable, or a file.
    pub place: String,
}

pub(super) fn secrets(workload: &Located) -> Vec<Read<'_>> {
    let (pod, mut reads) = (kinds::pod_template(&workload.object), Vec::new());
    for container in pod.containers() {
        for variable in container["env"].items() {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let place = format!("${}", variable["name"].text());
            reads.extend(source["name"].as_str().map(|secret| Read {
                secret,
                key: source["key"].as_str(),
                place,
            }));
        }
        for source in container["envFrom"].items() {
            let place = format!("${}", source["prefix"].text());
            reads.extend(source["secretRef"]["name"].as_str().map(|secret| Read {
                secret,
                key: None,
                place,
            }));
        }
        for mount in container["volumeMounts"].items() {
            let volumes =
                pod["spec"]["volumes"].items().iter().filter(|volume| volume["name"] == mount["name"]);
            let sources =
                volumes.flat_map(|volume| volume["projected"]["sources"].items().iter().chain([volume]));
            reads.extend(sources.flat_map(|source| files(&source["secret"], mount)));
        }
    }
    reads
}

fn files<'a>(source: &'a Value, mount: &'a Value) -> Vec<Read<'a>> {
    let Some(secret) = source["secretName"].as_str().or(source["name"].as_str()) else { return Vec::new() };
    let (folder, items) = (mount["mountPath"].text().trim_end_matches('/'), source["items"].items());
    let read = |key, place| Read { secret, key, place };
    match (mount["subPath"].as_str().filter(|path| !path.is_empty()), items) {
        (None, []) => vec![read(None, format!("{folder}/"))],
        (Some(key), []) => vec![read(Some(key), folder.to_owned())],
        (only, items) => {
            let mounted =
                items.iter().filter(|item| only.is_none_or(|only| item["path"].text().starts_with(only)));
            mounted
                .map(|item| read(item["key"].as_str(), format!("{folder}/{}", item["path"].text())))
                .collect()
        }
    }
}
