//! Where objects live: discovery, URLs and selectors.

use std::collections::BTreeMap;
use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Api, Call, found};
use crate::sync::locked;
use crate::timeline::{Fields, Kind, Record};
use crate::{Error, ErrorKind, Result};

/// The objects of one kind, in one namespace or in the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Collection {
    pub kind: Kind,
    plural: String,
    pub namespace: Option<String>,
}

/// API version, kind, plural and whether it is namespaced, for kinds that need no discovery.
const KNOWN: &[(&str, &str, &str, bool)] = &[
    ("v1", "ConfigMap", "configmaps", true),
    ("v1", "Event", "events", true),
    ("v1", "Namespace", "namespaces", false),
    ("v1", "Node", "nodes", false),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true),
    ("v1", "Pod", "pods", true),
    ("v1", "Secret", "secrets", true),
    ("v1", "Service", "services", true),
    ("v1", "ServiceAccount", "serviceaccounts", true),
    ("apps/v1", "ControllerRevision", "controllerrevisions", true),
    ("apps/v1", "Deployment", "deployments", true),
    ("apps/v1", "StatefulSet", "statefulsets", true),
    ("batch/v1", "Job", "jobs", true),
];

fn encode(text: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}

fn group_url(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
        None => format!("/api/{}", encode(api_version)),
    }
}

impl Collection {
    /// One of the kinds in the table above. The namespace is ignored where the kind has none.
    pub fn of(kind: &str, namespace: &str) -> Self {
        let known = KNOWN.iter().find(|known| known.1 == kind);
        let (api_version, name, plural, namespaced) =
            *known.unwrap_or_else(|| unreachable!("{kind} is not built in"));
        let namespace = namespaced.then(|| namespace.to_owned());
        Self { kind: Kind::known(api_version, name), plural: plural.to_owned(), namespace }
    }

    fn discovered(api_version: &str, resource: &Value, namespace: &str) -> Self {
        Self {
            kind: Kind::new(api_version, resource["kind"].text()),
            plural: resource["name"].text().to_owned(),
            namespace: (resource["namespaced"] == true).then(|| namespace.to_owned()),
        }
    }

    pub fn url(&self) -> String {
        let group = group_url(&self.kind.api_version);
        match &self.namespace {
            Some(namespace) => format!("{group}/namespaces/{}/{}", encode(namespace), self.plural),
            None => format!("{group}/{}", self.plural),
        }
    }

    pub fn url_of(&self, name: &str) -> String {
        // Otherwise a delete would address the whole collection.
        let name = if matches!(name, "" | "." | "..") { "%" } else { name };
        format!("{}/{}", self.url(), encode(name))
    }

    pub fn what(&self, verb: &str) -> String {
        self.what_of(verb, "")
    }

    pub fn what_of(&self, verb: &str, subresource: &str) -> String {
        let place = self.namespace.as_ref().map(|namespace| format!(" in namespace {namespace}"));
        format!("{verb} {}{subresource}{}", self.plural, place.unwrap_or_default())
    }

    pub fn all(self) -> Query {
        Query { collection: self, name: None, labels: BTreeMap::new(), warnings_about: None }
    }
}

/// Some objects of a collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query {
    pub collection: Collection,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Of Events: only Warnings, and only about objects whose name starts so.
    pub warnings_about: Option<String>,
}

impl Query {
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub fn labelled(self, labels: BTreeMap<String, String>) -> Self {
        Self { labels, ..self }
    }

    pub fn url(&self) -> String {
        let mut url = format!("{}?", self.collection.url());
        if let Some(name) = &self.name {
            let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            let _ = write!(url, "fieldSelector={}&", encode(&format!("metadata.name={escaped}")));
        } else if self.warnings_about.is_some() {
            url.push_str("fieldSelector=type%3DWarning&");
        }
        if !self.labels.is_empty() {
            let terms: Vec<_> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let _ = write!(url, "labelSelector={}&", encode(&terms.join(",")));
        }
        url
    }

    pub fn list(&self) -> Call {
        Call::get(self.collection.what("list"), self.url())
    }

    /// The part of the selection that the server cannot make.
    pub fn admits(&self, name: &str) -> bool {
        self.warnings_about.as_ref().is_none_or(|prefix| name.starts_with(prefix))
    }

    pub fn covers(&self, record: &Record) -> bool {
        record.kind == self.collection.kind
            && self.name.as_ref().is_none_or(|name| *name == record.name)
            && record.has_labels(self.labels.iter())
            && (self.warnings_about.is_none() || record.latest["type"] == "Warning")
    }
}

impl Api {
    /// Asks only the kind's own group, since full discovery fails when any one group does.
    pub async fn discover(&self, kind: &Kind, namespace: &str) -> Result<Option<Collection>> {
        if KNOWN.iter().any(|known| Kind::known(known.0, known.1) == *kind) {
            return Ok(Some(Collection::of(&kind.name, namespace)));
        }
        if let Some(known) = locked(&self.shared.resources).get(kind).cloned() {
            return Ok(Some(Collection {
                namespace: known.namespace.map(|_| namespace.to_owned()),
                ..known
            }));
        }
        let resources = self.resources(&kind.api_version).await?;
        let Some(resource) = resources.iter().find(|resource| resource["kind"] == *kind.name) else {
            return Ok(None);
        };
        let collection = Collection::discovered(&kind.api_version, resource, namespace);
        locked(&self.shared.resources).insert(kind.clone(), collection.clone());
        Ok(Some(collection))
    }

    pub async fn locate(&self, kind: &Kind, namespace: &str) -> Result<Collection> {
        self.discover(kind, namespace).await?.ok_or_else(|| {
            Error::new(
                ErrorKind::Api,
                format!("the cluster has no kind {} in {}", kind.name, kind.api_version),
            )
            .advise("check apiVersion and kind, and install the CustomResourceDefinition first")
        })
    }

    async fn resources(&self, api_version: &str) -> Result<Vec<Value>> {
        let call = Call::get(format!("discover {api_version}"), group_url(api_version));
        let listing: Value = found(self.json(&call).await)?.unwrap_or_default();
        Ok(listing["resources"]
            .items()
            .iter()
            .filter(|it| !it["name"].text().contains('/'))
            .cloned()
            .collect())
    }

    /// The metadata of every object in a namespace. Groups that fail or are slow are left out.
    pub async fn everything(&self, namespace: &str) -> Result<Vec<(Collection, Value)>> {
        let groups: Value =
            self.json(&Call::get("discover API groups".to_owned(), "/apis".to_owned())).await?;
        let versions =
            groups["groups"].items().iter().map(|group| group["preferredVersion"]["groupVersion"].text());
        let api = &self.under(&self.context.with_timeout(std::time::Duration::from_secs(5)));
        let of_group = |version| async move {
            let mut objects = Vec::new();
            for resource in api.resources(version).await.unwrap_or_default() {
                let listable = resource["verbs"].items().iter().any(|verb| verb == "deletecollection");
                if resource["namespaced"] == true && listable && resource["kind"] != "Event" {
                    let query = Collection::discovered(version, &resource, namespace).all();
                    let items = api.list_metadata(&query).await.unwrap_or_default();
                    objects.extend(items.into_iter().map(|item| (query.collection.clone(), item)));
                }
            }
            objects
        };
        let versions: Vec<_> = versions.chain(["v1"]).map(of_group).collect();
        Ok(futures::future::join_all(versions).await.concat())
    }
}
