use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Fields;
use crate::base::text;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Kind {
    pub api_version: Cow<'static, str>,
    pub name: Cow<'static, str>,
}

pub(crate) static POD: Kind = Kind::known("v1", "Pod");
pub(crate) static EVENT: Kind = Kind::known("v1", "Event");
pub(crate) static SECRET: Kind = Kind::known("v1", "Secret");

impl Kind {
    pub const fn known(api_version: &'static str, name: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), name: Cow::Borrowed(name) }
    }

    pub fn new(api_version: &str, name: &str) -> Self {
        Self { api_version: api_version.to_owned().into(), name: name.to_owned().into() }
    }

    /// Of an object, or of a reference to one.
    pub fn of(object: &Value) -> Self {
        Self::new(object["apiVersion"].text(), object["kind"].text())
    }

    pub fn of_type<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::api_version(&()), &K::kind(&()))
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether a CRD or an `APIService` has brought it. Unlike `is_custom`, this includes Kubernetes' own add-ons.
    pub fn is_extension(&self) -> bool {
        const BUILT_IN: &[&str] = &[
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "authentication",
            "authorization",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
            "storagemigration",
            "internal.apiserver",
        ];
        self.group().contains('.')
            && !self.group().strip_suffix(".k8s.io").is_some_and(|it| BUILT_IN.contains(&it))
    }

    pub fn is_custom(&self) -> bool {
        self.api_version
            .split_once('/')
            .is_some_and(|(group, _)| group.contains('.') && !group.ends_with(".k8s.io"))
    }

    /// Whether an object of it could have that name. Some kinds have stricter rules.
    pub fn allows_name(&self, name: &str) -> bool {
        const FREELY_NAMED: [&str; 10] = [
            "Role",
            "ClusterRole",
            "RoleBinding",
            "ClusterRoleBinding",
            "CertificateSigningRequest",
            "ClusterTrustBundle",
            "CSIDriver",
            "Event",
            "IPAddress",
            "PodDisruptionBudget",
        ];
        let marks =
            if matches!(&*self.name, "Service" | "Namespace") && !self.is_extension() { "-" } else { "-." };
        let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || marks.contains(it);
        let is_subdomain = name.len() <= 253
            && name.chars().all(is_allowed)
            && !name.starts_with(['-', '.'])
            && !name.ends_with('-');
        let is_path_segment =
            !matches!(name, "" | "." | "..") && !name.contains(['/', '%']) && name.trim() == name;
        is_path_segment && (is_subdomain || FREELY_NAMED.contains(&&*self.name))
    }

    /// Such as `job migrate`.
    pub fn label(&self, name: &str) -> String {
        text::name(&self.name.to_lowercase(), name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_kinds_are_named_freely() {
        let role = Kind::known("rbac.authorization.k8s.io/v1", "Role");
        let allowed = |name| (POD.allows_name(name), role.allows_name(name));
        assert_eq!(
            ["web-0.a", "system:Web", "web_0"].map(allowed),
            [(true, true), (false, true), (false, true)]
        );
        assert_eq!(["", "..", "pod/web", "web\n"].map(allowed), [(false, false); 4]);
    }
}
