//! Remembers which set-up a cluster has had, so that it is done once across all test processes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::folder::Folder;
use super::installed_operator::InstalledOperator;
use crate::base::names;
use crate::host::lock::{self, Access};
use crate::host::state_file;
use crate::manifest::{Document, Elsewhere};
use crate::{Context, Result};

/// `once/KEY.json`, which exists while that set-up is in place.
#[derive(Serialize, Deserialize)]
struct Done {
    input: String,
}

/// `once/KEY.objects`: what an installed manifest holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Installed {
    /// Each object's kind and name, and the namespace that it names.
    objects: Vec<(String, Option<String>)>,
    /// Of each object's content, in the same order. A file can lack them.
    #[serde(default)]
    digests: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<InstalledOperator>,
}

/// Of an object's content, wherever that is put.
pub(crate) fn digest(body: &Value) -> String {
    let mut body = body.clone();
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.remove("namespace");
    }
    names::fingerprint(body)
}

impl Installed {
    fn of(documents: &[Document]) -> Self {
        Self {
            objects: documents
                .iter()
                .map(|it| {
                    (
                        it.label(),
                        it.namespace().filter(|_| it.elsewhere != Elsewhere::Override).map(str::to_owned),
                    )
                })
                .collect(),
            digests: documents.iter().map(|document| digest(&document.body)).collect(),
            operator: InstalledOperator::of(documents),
        }
    }

    /// Some of their objects may be gone.
    pub fn all(folder: &Folder) -> impl Iterator<Item = Self> + use<> {
        lock::files_in(&folder.file("once"))
            .filter(|path| path.extension().is_some_and(|it| it == "objects"))
            .filter_map(|path| state_file::read(&path).ok()?)
    }

    /// `namespace` is `None` for a cluster-scoped object.
    pub fn has(&self, label: &str, namespace: Option<&str>) -> bool {
        self.digest_by_object()
            .keys()
            .any(|id| id.0 == label && namespace.is_none_or(|namespace| namespace == id.1))
    }

    fn key(&self) -> String {
        format!("install {}", json!(self.objects))
    }

    fn digest_by_object(&self) -> BTreeMap<(&str, &str), Option<&String>> {
        let ids = self
            .objects
            .iter()
            .map(|(label, namespace)| (&**label, namespace.as_deref().unwrap_or("default")));
        ids.enumerate().map(|(index, id)| (id, self.digests.get(index))).collect()
    }

    /// Whether applying this may change an object of the other's.
    fn overwrites(&self, other: &Self) -> bool {
        let theirs = other.digest_by_object();
        self.digest_by_object().iter().any(|(id, ours)| theirs.get(id).is_some_and(|theirs| theirs != ours))
    }
}

/// Runs `apply` unless these documents are installed as they stand, and returns whether it ran.
pub(crate) async fn unless_installed(
    context: &Context,
    folder: &Folder,
    documents: &[Document],
    apply: impl Future<Output = Result>,
) -> Result<bool> {
    // Two that disagree on an object could both count as installed. Those of two tests take turns, but not those of one.
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    // The same objects are the same set-up, wherever their text came from.
    let installed = Installed::of(documents);
    let key = installed.key();
    let input = names::fingerprint(documents.iter().map(|document| document.body.clone()).collect());
    let mut one_at_a_time = None;
    let setup = async {
        one_at_a_time = Some(context.bound("another install", ONE_AT_A_TIME.lock()).await?);
        forget_overwritten(&folder.file("once"), &installed)?;
        // An apply that fails halfway has installed some of them.
        state_file::write(&record_of(folder, &key).with_extension("objects"), &installed)?;
        apply.await
    };
    let ran = unless_done(context, folder, &key, input, Box::pin(setup)).await;
    drop(one_at_a_time);
    ran
}

/// Records the objects of a release, which is the set-up with that key.
pub(crate) fn record_release(folder: &Folder, key: &str, documents: &[Document]) -> Result {
    // Helm changes what it is given, so their digests would say nothing.
    let installed = Installed { digests: Vec::new(), ..Installed::of(documents) };
    state_file::write(&record_of(folder, key).with_extension("objects"), &installed)
}

/// The labels of those objects.
pub(crate) fn release_labels(folder: &Folder, key: &str) -> Option<Vec<String>> {
    let installed: Installed = state_file::read(&record_of(folder, key).with_extension("objects")).ok()??;
    Some(installed.objects.into_iter().map(|(label, _)| label).collect())
}

/// Makes the next install of these documents apply them again.
pub(crate) fn forget(folder: &Folder, documents: &[Document]) {
    forget_key(folder, &Installed::of(documents).key());
}

/// Makes every install apply its documents again.
pub(crate) fn forget_all(folder: &Folder) {
    for path in
        lock::files_in(&folder.file("once")).filter(|path| path.extension().is_some_and(|it| it == "json"))
    {
        if path.with_extension("objects").exists() {
            let _ = std::fs::remove_file(path);
        }
    }
}

pub(crate) fn forget_key(folder: &Folder, key: &str) {
    let record = record_of(folder, key);
    for path in [record.with_extension("objects"), record] {
        let _ = std::fs::remove_file(path);
    }
}

/// The label and the namespace of every object that has been installed. Some may be gone.
pub(crate) fn installed_objects(folder: &Folder) -> BTreeSet<(String, String)> {
    let objects = Installed::all(folder).flat_map(|installed| installed.objects);
    objects.map(|(label, namespace)| (label, namespace.unwrap_or_else(|| "default".to_owned()))).collect()
}

/// The digest of the object with that label, if it is installed as it stands. `namespace` is `None` for a
/// cluster-scoped one.
pub(crate) fn installed_digest(folder: &Folder, label: &str, namespace: Option<&str>) -> Option<String> {
    current(folder).find_map(|installed| {
        let is_it = |id: &(&str, &str)| id.0 == label && namespace.is_none_or(|namespace| namespace == id.1);
        installed
            .digest_by_object()
            .into_iter()
            .find_map(|(id, digest)| digest.filter(|_| is_it(&id)).cloned())
    })
}

/// Whether a chart that is installed has that object.
pub(crate) fn is_of_release(folder: &Folder, label: &str, namespace: Option<&str>) -> bool {
    current(folder).any(|installed| installed.digests.is_empty() && installed.has(label, namespace))
}

fn current(folder: &Folder) -> impl Iterator<Item = Installed> {
    let is_current = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == "objects") && path.with_extension("json").exists()
    };
    lock::files_in(&folder.file("once")).filter(is_current).filter_map(|path| state_file::read(&path).ok()?)
}

/// A manifest that has another version of one of these objects is no longer installed.
fn forget_overwritten(records: &Path, new: &Installed) -> Result {
    for path in lock::files_in(records).filter(|path| path.extension().is_some_and(|it| it == "objects")) {
        if state_file::read(&path)?.is_some_and(|earlier| new.overwrites(&earlier)) {
            let _ = std::fs::remove_file(path.with_extension("json"));
        }
    }
    Ok(())
}

fn record_of(folder: &Folder, key: &str) -> PathBuf {
    folder.file("once").join(format!("{}.json", &names::fingerprint(key.into())[..20]))
}

/// Runs `setup` unless it has succeeded with this `key` and `input`, and returns whether it ran.
pub(crate) async fn unless_done(
    context: &Context,
    folder: &Folder,
    key: &str,
    input: String,
    setup: impl Future<Output = Result>,
) -> Result<bool> {
    let path = record_of(folder, key);
    let _lock =
        lock::acquire(context, "another test's set-up", &path.with_extension("lock"), Access::Exclusive)
            .await?;
    if state_file::read::<Done>(&path)?.is_some_and(|done| done.input == input) {
        return Ok(false);
    }
    // A set-up that fails halfway leaves neither the old input in place nor the new.
    let _ = std::fs::remove_file(&path);
    setup.await?;
    state_file::write(&path, &Done { input })?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::Manifest;

    fn installed(name: &str, namespace: Option<&str>, data: &str) -> Installed {
        let mut map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": data}});
        if let Some(namespace) = namespace {
            map["metadata"]["namespace"] = namespace.into();
        }
        Installed::of(&Manifest::from(map).documents().unwrap())
    }

    #[rstest]
    #[case::identical("map", None, "old", false)]
    #[case::identical_with_its_namespace("map", Some("default"), "old", false)]
    #[case::changed("map", None, "new", true)]
    #[case::changed_with_its_namespace("map", Some("default"), "new", true)]
    #[case::another_namespace("map", Some("other"), "new", false)]
    #[case::another_name("other", None, "new", false)]
    fn only_another_version_of_an_object_overwrites_it(
        #[case] name: &str,
        #[case] namespace: Option<&str>,
        #[case] data: &str,
        #[case] overwrites: bool,
    ) {
        assert_eq!(installed(name, namespace, data).overwrites(&installed("map", None, "old")), overwrites);
    }

    #[test]
    fn a_record_without_digests_opens_and_counts_as_another_version() {
        let record: Value = json!({"version": 1, "objects": [["configmap map", null]]});
        assert!(installed("map", None, "old").overwrites(&serde_json::from_value(record).unwrap()));
    }
}
