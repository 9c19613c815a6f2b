//! A request in RBAC's terms.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::kinds::{self, Entry};
use crate::timeline::Kind;

pub(super) const PROTOBUF: &[u8] = b"k8s\0";
/// Field 5 of `DeleteOptions`, with the one value that it may have.
const DRY_RUN_FIELD: &[u8] = b"\x2a\x03All";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub verb: &'static str,
    pub group: String,
    pub version: String,
    pub plural: String,
    pub subresource: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    query: Vec<(String, String)>,
    is_dry_run: bool,
}

impl Request {
    /// `None` for discovery, and whatever else is about no resource.
    pub fn of(method: &http::Method, uri: &http::Uri) -> Option<Self> {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        // Old clients ask for a watch in the path.
        let (has_watch_path, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match rest {
            ["namespaces", namespace, inner @ ..] if !matches!(inner, [] | ["status" | "finalize"]) => {
                (Some(namespace), inner)
            }
            _ => (None, rest),
        };
        let (plural, name) = (rest.first()?, rest.get(1));
        let query: Vec<_> =
            form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let asks_to_watch = |(key, value): &(String, String)| {
            key == "watch" && value != "0" && !value.eq_ignore_ascii_case("false")
        };
        let verb = match (method.as_str(), name) {
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", Some(_)) => "delete",
            ("DELETE", None) => "deletecollection",
            _ if has_watch_path || query.iter().any(asks_to_watch) => "watch",
            (_, Some(_)) => "get",
            (_, None) => "list",
        };
        let owned = |text: &&str| (*text).to_owned();
        Some(Self {
            verb,
            group: group.to_owned(),
            version: version.to_owned(),
            plural: owned(plural),
            subresource: rest.get(2).map(owned),
            namespace: namespace.map(owned),
            name: name.map(owned),
            is_dry_run: query.iter().any(|(key, _)| key == "dryRun"),
            query,
        })
    }

    /// A delete that has a body takes its options from there alone.
    pub fn with_body(mut self, body: &[u8]) -> Self {
        if self.verb.starts_with("delete") && !body.is_empty() {
            self.is_dry_run = if body.starts_with(PROTOBUF) {
                body.windows(DRY_RUN_FIELD.len()).any(|bytes| bytes == DRY_RUN_FIELD)
            } else {
                serde_json::from_slice::<serde_json::Value>(body)
                    .is_ok_and(|options| options["dryRun"][0].is_string())
            };
        }
        self
    }

    /// Such as `widgets.example.com/status`.
    pub fn resource(&self) -> String {
        format!(
            "{}{}",
            self.main_resource(),
            self.subresource.as_ref().map(|it| format!("/{it}")).unwrap_or_default()
        )
    }

    /// Such as `widgets.example.com`.
    pub fn main_resource(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
    }

    /// Whether it is a write that may change what the cluster stores. A review, a token or an exec is not.
    pub fn stores(&self) -> bool {
        let is_review = matches!(self.group.as_str(), "authentication.k8s.io" | "authorization.k8s.io");
        let is_connection = matches!(
            self.subresource.as_deref(),
            Some("token" | "exec" | "attach" | "portforward" | "proxy")
        );
        self.is_write() && !is_review && !is_connection && !self.is_dry_run
    }

    /// The kind of the workload that it is about, if it is about one.
    pub fn workload_kind(&self) -> Option<&'static Kind> {
        let is_it = |entry: &&&Entry| entry.plural == self.plural && entry.kind.group() == self.group;
        kinds::TABLE.iter().find(is_it).map(|entry| entry.kind)
    }

    pub fn is_about_definitions(&self) -> bool {
        self.main_resource() == "customresourcedefinitions.apiextensions.k8s.io"
    }

    /// With the kind's name left empty, which a request does not tell.
    pub fn custom_kind(&self) -> Option<Kind> {
        Some(Kind::new(&format!("{}/{}", self.group, self.version), "")).filter(Kind::is_extension)
    }

    pub fn is_about_leases(&self) -> bool {
        self.main_resource() == "leases.coordination.k8s.io"
    }

    pub fn is_about_events(&self) -> bool {
        matches!(self.main_resource().as_str(), "events" | "events.events.k8s.io")
    }

    /// Leader election renews a Lease every few seconds, and Events repeat. Neither is a sign of unrest.
    pub fn is_routine(&self) -> bool {
        self.is_about_leases() || self.is_about_events()
    }

    /// Whether Kubernetes may answer it from any earlier state.
    pub fn accepts_stale(&self) -> bool {
        matches!(self.verb, "list" | "watch")
            && self.name.is_none()
            && self.parameter("resourceVersion") == Some("0")
    }

    pub fn parameter(&self, key: &str) -> Option<&str> {
        self.query.iter().find(|it| it.0 == key).map(|it| it.1.as_str())
    }

    /// The path of its resource in that namespace, or in all.
    pub fn collection_in(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "/api".to_owned() } else { format!("/apis/{}", self.group) };
        let namespace = namespace.map(|it| format!("/namespaces/{it}")).unwrap_or_default();
        format!("{root}/{}{namespace}/{}", self.version, self.plural)
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{}", self.collection_in(self.namespace.as_deref()), utf8_percent_encode(name, ESCAPED))
    }

    /// The URL of its collection, with its own selectors and these parameters.
    pub fn selection(&self, parameters: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(self.query.iter().filter(|it| it.0.ends_with("Selector")))
            .extend_pairs(parameters);
        format!("{}?{}", self.collection_in(self.namespace.as_deref()), query.finish())
    }
}

/// Such as `patch widgets.example.com/status`.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.verb, self.resource())
    }
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("GET", "/api/v1/namespaces/a/pods?&watch=true", Some("watch pods"))]
    #[case("GET", "/apis/apps/v1/deployments?watch=False", Some("list deployments.apps"))]
    #[case("GET", "/api/v1/pods?watch=True", Some("watch pods"))]
    #[case("GET", "/api/v1/watch/namespaces/a/pods", Some("watch pods"))]
    #[case("GET", "/openapi/v3/apis/apps/v1/x", None)]
    #[case("PATCH", "/apis/a.b/v1/namespaces/a/widgets/w/status", Some("patch widgets.a.b/status"))]
    #[case("DELETE", "/api/v1/namespaces/a/pods", Some("deletecollection pods"))]
    #[case("DELETE", "/api/v1/namespaces/a", Some("delete namespaces"))]
    #[case("PUT", "/api/v1/namespaces/a/finalize", Some("update namespaces/finalize"))]
    #[case("GET", "/apis/apps/v1", None)]
    #[case("PATCH", "/%61pi/v1/namespaces/a%2Fconfigmaps/b", Some("patch configmaps"))]
    fn a_request_is_named_as_a_role_names_it(
        #[case] method: &str,
        #[case] uri: &str,
        #[case] right: Option<&str>,
    ) {
        let request = super::Request::of(&method.parse().unwrap(), &uri.parse().unwrap());
        assert_eq!(request.map(|it| it.to_string()).as_deref(), right);
    }

    #[rstest::rstest]
    #[case("?dryRun=All", b"", false)]
    #[case("?dryRun=All", b"{}", true)]
    #[case("", br#"{"dryRun": ["All"]}"#, false)]
    #[case("", b"k8s\0\x0a\x13\x0a\x02v1\x12\x0dDeleteOptions\x12\x05\x2a\x03All", false)]
    #[case("", b"k8s\0\x0a\x13\x0a\x02v1\x12\x0dDeleteOptions\x12\x00", true)]
    fn a_dry_delete_stores_nothing(#[case] query: &str, #[case] body: &[u8], #[case] stores: bool) {
        let request =
            super::Request::of(&http::Method::DELETE, &format!("/api/v1/nodes/a{query}").parse().unwrap());
        assert_eq!(request.unwrap().with_body(body).stores(), stores);
    }
}
