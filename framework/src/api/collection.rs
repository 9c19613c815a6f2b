//! Where objects live, and how some of them are selected.

use std::collections::BTreeMap;

use kube::Resource;
use kube::api::{
    ApiResource, DynamicObject, GetParams, ListParams, LogParams, PostParams, Request, WatchParams,
};
use kube::core::request;

use serde_json::Value;

use super::Call;
use crate::kinds;
use crate::timeline::{Kind, Object, Record};

/// The objects of one kind, in one namespace or in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    ("v1", "PersistentVolume", "persistentvolumes", false),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true),
    ("v1", "Secret", "secrets", true),
    ("v1", "Service", "services", true),
    ("v1", "ServiceAccount", "serviceaccounts", true),
    ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", true),
    ("coordination.k8s.io/v1", "Lease", "leases", true),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
        false,
    ),
    (
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
        false,
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false),
    ("apiregistration.k8s.io/v1", "APIService", "apiservices", false),
    ("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", false),
    ("storage.k8s.io/v1", "CSIDriver", "csidrivers", false),
    ("apps/v1", "ControllerRevision", "controllerrevisions", true),
];

impl Collection {
    /// A workload, or one of the kinds above. The namespace is ignored where the kind has none.
    pub fn of(kind: &str, namespace: &str) -> Self {
        let known = Self::all_built_in(namespace).find(|known| known.kind.name == kind);
        known.unwrap_or_else(|| unreachable!("{kind} is not built in"))
    }

    pub(super) fn built_in(kind: &Kind, namespace: &str) -> Option<Self> {
        Self::all_built_in(namespace).find(|known| known.kind == *kind)
    }

    fn all_built_in(namespace: &str) -> impl Iterator<Item = Self> {
        let workloads = kinds::TABLE.iter().map(|entry| (entry.kind.clone(), entry.plural, true));
        let others = KNOWN
            .iter()
            .map(|&(version, name, plural, namespaced)| (Kind::known(version, name), plural, namespaced));
        workloads.chain(others).map(|(kind, plural, namespaced)| Self {
            kind,
            plural: plural.to_owned(),
            namespace: namespaced.then(|| namespace.to_owned()),
        })
    }

    pub fn new(kind: Kind, plural: &str, namespace: Option<&str>) -> Self {
        Self { kind, plural: plural.to_owned(), namespace: namespace.map(str::to_owned) }
    }

    /// Where a listed object lives, if this is a collection of all namespaces.
    pub fn of_listed(&self, object: &Value) -> Self {
        Self { namespace: Some(object.namespace().to_owned()).filter(|it| !it.is_empty()), ..self.clone() }
    }

    /// The same kind in another namespace, if it has namespaces.
    pub(super) fn moved_to(self, namespace: &str) -> Self {
        Self { namespace: self.namespace.map(|_| namespace.to_owned()), ..self }
    }

    /// kube's builder, which escapes names and refuses those that would address something else.
    pub(super) fn requests(&self) -> Request {
        let api_version = &*self.kind.api_version;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource {
            group: group.to_owned(),
            version: version.to_owned(),
            api_version: api_version.to_owned(),
            kind: self.kind.name.to_string(),
            plural: self.plural.clone(),
        };
        Request::new(DynamicObject::url_path(&resource, self.namespace.as_deref()))
    }

    pub fn log(&self, pod: &str, options: &LogParams) -> Call {
        Call::new(self.what_of("get", "/log"), self.requests().logs(pod, options))
    }

    pub fn create_subresource(&self, name: &str, subresource: &str, body: &Value) -> Call {
        let request = self.requests().create_subresource(
            subresource,
            name,
            &PostParams::default(),
            body.to_string().into(),
        );
        Call::new(self.what_of("create", &format!("/{subresource}")), request)
    }

    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// A create that stores nothing.
    pub fn dry_run(&self, body: &Value) -> Call {
        let options = PostParams { dry_run: true, field_manager: None };
        Call::new(self.what("create"), self.requests().create(&options, body.to_string().into()))
    }

    /// As `dry_run`, and unknown fields are refused.
    pub fn strict_dry_run(&self, body: &Value) -> Call {
        let options = PostParams { dry_run: true, field_manager: None };
        Call::new(
            self.what("create"),
            self.requests().create(&options, body.to_string().into()).and_then(strict),
        )
    }

    pub fn what(&self, verb: &str) -> String {
        self.what_of(verb, "")
    }

    pub fn what_of(&self, verb: &str, subresource: &str) -> String {
        let place = self.namespace.as_ref().map(|namespace| format!(" in namespace {namespace}"));
        format!("{verb} {}{subresource}{}", self.plural, place.unwrap_or_default())
    }

    pub fn get(&self, name: &str) -> Call {
        Call::new(self.what("get"), self.requests().get(name, &GetParams::default()))
    }

    /// A request that the API server passes on to a node, or to a pod's `name:port`.
    pub fn proxy(&self, name: &str, path: &str) -> Call {
        Call::new(
            self.what_of("get", "/proxy"),
            self.requests().get_subresource(&format!("proxy/{path}"), name),
        )
    }

    /// As `proxy`, with a POST.
    pub fn post_through(&self, name: &str, path: &str) -> Call {
        let request = self.requests().get_subresource(&format!("proxy/{path}"), name).map(|mut request| {
            *request.method_mut() = http::Method::POST;
            request
        });
        Call::new(self.what_of("create", "/proxy"), request)
    }

    pub fn all(self) -> Query {
        Query { collection: self, name: None, labels: BTreeMap::new(), name_prefix: None }
    }
}

/// Some objects of a collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query {
    pub collection: Collection,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Only those whose name starts so. An Event's name starts with that of its object.
    pub name_prefix: Option<String>,
}

impl Query {
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub fn labelled(self, labels: BTreeMap<String, String>) -> Self {
        Self { labels, ..self }
    }

    pub(super) fn selectors(&self) -> ListParams {
        let escaped = |name: &String| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let field_selector = self.name.as_ref().map(|name| format!("metadata.name={}", escaped(name)));
        let terms: Vec<_> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let label_selector = (!terms.is_empty()).then(|| terms.join(","));
        ListParams { field_selector, label_selector, ..ListParams::default() }
    }

    pub fn watch(&self, version: &str, seconds: u32) -> Call {
        let ListParams { field_selector, label_selector, .. } = self.selectors();
        let options =
            WatchParams { field_selector, label_selector, ..WatchParams::default() }.timeout(seconds);
        Call::new(self.collection.what("watch"), self.collection.requests().watch(&options, version))
    }

    pub fn list(&self) -> Call {
        Call::new(self.collection.what("list"), self.collection.requests().list(&self.selectors()))
    }

    /// The part of the selection that the server cannot make.
    pub fn admits(&self, name: &str) -> bool {
        self.name_prefix.as_ref().is_none_or(|prefix| name.starts_with(prefix))
    }

    /// Whether it selects all that the other does.
    pub fn includes(&self, other: &Self) -> bool {
        self.collection == other.collection
            && (self.name.is_none() || self.name == other.name)
            && self.labels.iter().all(|(key, value)| other.labels.get(key) == Some(value))
            && self.admits(other.name_prefix.as_deref().unwrap_or_default())
    }

    pub fn covers(&self, record: &Record) -> bool {
        record.kind == self.collection.kind
            && self.name.as_ref().is_none_or(|name| *name == record.name)
            && record.has_labels(self.labels.iter())
            && self.admits(&record.name)
    }
}

/// Has the server refuse unknown fields in a create. kube has this option only for patches.
pub(super) fn strict(mut create: http::Request<Vec<u8>>) -> Result<http::Request<Vec<u8>>, request::Error> {
    let uri = http::Uri::try_from(format!("{}&fieldValidation=Strict", create.uri()));
    *create.uri_mut() = uri.map_err(|error| request::Error::BuildRequest(error.into()))?;
    Ok(create)
}
