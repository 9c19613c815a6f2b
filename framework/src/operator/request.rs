//! A request in RBAC's terms.

use std::fmt;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub verb: &'static str,
    pub group: String,
    pub plural: String,
    subresource: Option<String>,
    pub name: Option<String>,
}

impl Request {
    /// `None` for discovery, and whatever else is about no resource.
    pub fn of(method: &http::Method, uri: &http::Uri) -> Option<Self> {
        let segments: Vec<_> = uri
            .path()
            .split('/')
            .filter(|it| !it.is_empty())
            .skip_while(|it| !matches!(*it, "api" | "apis"))
            .collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let rest = match rest {
            ["namespaces", _, inner @ ..] if !matches!(inner, [] | ["status" | "finalize"]) => inner,
            _ => rest,
        };
        let (plural, name) = (rest.first()?, rest.get(1));
        let is_watch =
            uri.query().unwrap_or_default().split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"));
        let verb = match (method.as_str(), name) {
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", Some(_)) => "delete",
            ("DELETE", None) => "deletecollection",
            _ if is_watch => "watch",
            (_, Some(_)) => "get",
            (_, None) => "list",
        };
        let owned = |text: &&str| (*text).to_owned();
        Some(Self {
            verb,
            group: group.to_owned(),
            plural: owned(plural),
            subresource: rest.get(2).map(owned),
            name: name.map(owned),
        })
    }

    /// Such as `widgets.example.com/status`.
    pub fn resource(&self) -> String {
        let group = if self.group.is_empty() { String::new() } else { format!(".{}", self.group) };
        format!(
            "{}{group}{}",
            self.plural,
            self.subresource.as_ref().map(|it| format!("/{it}")).unwrap_or_default()
        )
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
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
    #[case("GET", "/proxy/apis/apps/v1/deployments?limit=1", Some("list deployments.apps"))]
    #[case("PATCH", "/apis/a.b/v1/namespaces/a/widgets/w/status", Some("patch widgets.a.b/status"))]
    #[case("DELETE", "/api/v1/namespaces/a/pods", Some("deletecollection pods"))]
    #[case("DELETE", "/api/v1/namespaces/a", Some("delete namespaces"))]
    #[case("PUT", "/api/v1/namespaces/a/finalize", Some("update namespaces/finalize"))]
    #[case("GET", "/apis/apps/v1", None)]
    fn a_request_is_named_as_a_role_names_it(
        #[case] method: &str,
        #[case] uri: &str,
        #[case] right: Option<&str>,
    ) {
        let request = super::Request::of(&method.parse().unwrap(), &uri.parse().unwrap());
        assert_eq!(request.map(|it| it.to_string()).as_deref(), right);
    }
}
