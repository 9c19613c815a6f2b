//! What a test does outside its namespace. Each entry is written before its request is sent, so that whoever
//! comes after a `kill -9` knows as much as the test did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::{Located, Name};
use super::undo::Undo;
use crate::Result;
use crate::base::names::{HELM_HOOK, HELM_NAMESPACE, INSTALLED};
use crate::cluster::Folder;
use crate::host::{lock, state_file};
use crate::timeline::{Fields, Object};

/// `outside/NAMESPACE`, which exists while the test has anything outside that namespace.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub namespace_uid: String,
    /// By the server's clock.
    pub began: String,
    /// By their keys.
    pub objects: BTreeMap<String, Entry>,
    /// Oldest first.
    pub undo: Vec<Undo>,
    /// The parts of objects for which a client's write has an entry there.
    #[serde(skip)]
    pub changed_by_clients: BTreeSet<String>,
}

/// An object that the test or its Helm may have made.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: Name,
    /// Known once kindtest itself has written it.
    pub uid: Option<String>,
    pub is_by_helm: bool,
    /// The plural of its resource, if it is made through the proxy.
    #[serde(default, rename = "by_operator", skip_serializing_if = "Option::is_none")]
    pub by_client: Option<String>,
    /// It affects tests that do not name it, so it must not outlast its own.
    pub is_disturbing: bool,
}

impl Entry {
    pub fn new(name: Name) -> Self {
        Self { name, uid: None, is_by_helm: false, by_client: None, is_disturbing: false }
    }
}

impl Journal {
    /// An empty one for the test in that namespace.
    pub fn of(namespace: &Value) -> Self {
        let began = namespace["metadata"]["creationTimestamp"].text().to_owned();
        Self { namespace_uid: namespace.uid().to_owned(), began, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.undo.is_empty()
    }

    /// Enters an object that has turned out to be the test's.
    pub fn add(&mut self, it: &Located) {
        let entry = Entry::new(Name::of(&it.collection, it.name()));
        self.objects.entry(it.key()).or_insert(entry).uid = Some(it.uid().to_owned());
    }

    pub fn add_from_client(&mut self, it: &Located, exists: bool, is_disturbing: bool) {
        let (name, uid) = (Name::of(&it.collection, it.name()), exists.then(|| it.uid().to_owned()));
        let by_client = Some(it.collection.plural().to_owned());
        self.objects.insert(it.key(), Entry { uid, by_client, is_disturbing, ..Entry::new(name) });
    }

    /// The object's kind need not be known, as it is not in a list of metadata.
    pub fn has_from_client(&self, it: &Located) -> bool {
        self.objects.values().any(|entry| {
            entry.by_client.as_deref() == Some(it.collection.plural())
                && entry.name.kind.group() == it.collection.kind.group()
                && (entry.name.name.as_str(), &entry.name.namespace) == (it.name(), &it.collection.namespace)
                && entry.uid.as_ref().is_none_or(|uid| uid == it.uid())
        })
    }

    /// The namespace of the test, other than `own`, whose client has made the object.
    pub fn clients_test(folder: &Folder, it: &Located, own: &str) -> Option<String> {
        let lists_it = |test: &String| {
            test != own
                && Self::read(folder, test).ok().flatten().is_some_and(|journal| journal.has_from_client(it))
        };
        // An install may have taken it over since.
        Self::namespaces(folder).filter(|_| it.annotation(INSTALLED).is_none()).find(lists_it)
    }

    fn path(folder: &Folder, namespace: &str) -> PathBuf {
        folder.file("outside").join(namespace)
    }

    pub fn read(folder: &Folder, namespace: &str) -> Result<Option<Self>> {
        state_file::read(&Self::path(folder, namespace))
    }

    pub fn write(&self, folder: &Folder, namespace: &str) -> Result {
        state_file::write(&Self::path(folder, namespace), self)
    }

    pub fn remove(folder: &Folder, namespace: &str) {
        let _ = std::fs::remove_file(Self::path(folder, namespace));
    }

    /// Enters the hooks of a release that lie outside its namespace.
    pub fn add_hooks(&mut self, hooks: impl Iterator<Item = Name>) {
        for name in hooks {
            let entry = Entry { is_by_helm: true, ..Entry::new(name) };
            self.objects.entry(entry.name.key()).or_insert(entry);
        }
    }

    /// Whether that is one of those hooks. An object that is older than the test only has the name of one.
    pub fn has_hook(&self, it: &Located) -> bool {
        self.objects.get(&it.key()).is_some_and(|entry| entry.is_by_helm)
            && looks_like_hook(it)
            && it.object["metadata"]["creationTimestamp"].text() >= self.began.as_str()
            && !self.has_overwritten(&it.key())
    }

    pub fn has_overwritten(&self, key: &str) -> bool {
        self.undo.iter().any(|undo| undo.name.key() == key)
    }

    pub fn exists(folder: &Folder, namespace: &str) -> bool {
        Self::path(folder, namespace).exists()
    }

    /// The namespaces that have one, be their tests alive or not.
    pub fn namespaces(folder: &Folder) -> impl Iterator<Item = String> {
        lock::files_in(&folder.file("outside"))
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
    }
}

/// A hook that was an item of a list has no annotation. Helm has written it, and not marked it with a release.
pub(crate) fn looks_like_hook(it: &Located) -> bool {
    let mut writers = it.object["metadata"]["managedFields"].items().iter();
    it.annotation(HELM_HOOK).is_some()
        || (it.annotation(HELM_NAMESPACE).is_none()
            && writers.any(|it| it["manager"].text().to_lowercase().starts_with("helm")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn version_1_opens() {
        let kind = json!({"api_version": "v1", "name": "ConfigMap"});
        let name = json!({"kind": kind, "namespace": "default", "name": "a"});
        let undo = |way| json!({"name": name, "uid": "2", "installed": null, "way": way});
        let journal = json!({
            "version": 1, "namespace_uid": "1", "began": "2026-01-01T00:00:00Z",
            "objects": {"configmap a in namespace default": {"name": name, "uid": null, "is_by_helm": true, "is_disturbing": false}},
            "undo": [undo(json!({"Patch": [{"data": null}, ""]})), undo(json!({"Recreate": {}}))],
        });
        let journal: Journal = serde_json::from_value(journal).unwrap();
        assert!(
            journal.objects.iter().all(|(key, entry)| *key == entry.name.key()) && journal.undo.len() == 2
        );
    }
}
