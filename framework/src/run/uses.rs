//! Which claims a workload has, and what it reads of Secrets.

use serde_json::Value;

use crate::isolation::Located;
use crate::kinds;
use crate::timeline::{Fields, Object};

/// An ordinal follows each.
pub(super) fn claim_prefixes(workload: &Located) -> impl Iterator<Item = String> {
    let templates = workload.object["spec"]["volumeClaimTemplates"].items().iter();
    templates.map(|template| format!("{}-{}-", template.name(), workload.name()))
}

/// A StatefulSet that has shrunk still has the claims of its former replicas.
pub(super) fn has_claim(workload: &Located, claim: &Located) -> bool {
    let is_of_replica =
        |prefix: String| claim.name().strip_prefix(&prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    workload.namespace() == claim.namespace()
        && (kinds::claims_named(kinds::pod_template(&workload.object)).any(|name| name == claim.name())
            || claim_prefixes(workload).any(is_of_replica))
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
