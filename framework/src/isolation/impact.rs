//! How far an object affects tests that do not name it, and how it is kept from them. These rules are pure.

use serde_json::Value;

use super::claims::SharedResource;
use super::sharing::namespace_of;
use super::test_id::TestId;
use crate::api::Resource;
use crate::base::names::WEBHOOKS_OF;
use crate::simulation::is_set_aside;
use crate::timeline::{Fields, Kind, Object};

pub(crate) const WEBHOOKS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
pub(crate) const POLICIES: [&str; 2] = ["ValidatingAdmissionPolicy", "MutatingAdmissionPolicy"];
pub(crate) const BINDINGS: [&str; 2] = ["ValidatingAdmissionPolicyBinding", "MutatingAdmissionPolicyBinding"];
const AGGREGATED_ROLES: [&str; 3] = ["view", "edit", "admin"];

fn is_among(kind: &Kind, names: &[&str]) -> bool {
    names.contains(&&*kind.name) && !kind.is_extension()
}

/// Whether objects of that kind have a say in other requests.
pub(crate) fn intercepts(kind: &Kind) -> bool {
    is_among(kind, &[&WEBHOOKS[..], &POLICIES, &BINDINGS, &["APIService"]].concat())
}

/// What is needed to judge an interceptor.
#[derive(Default)]
pub(crate) struct Surroundings {
    /// The kinds of the cluster and of the manifest.
    pub resources: Vec<Resource>,
    /// The admission policies that the manifest has or binds.
    pub policies: Vec<Value>,
    /// Those of the test itself.
    pub namespaces: Vec<String>,
}

impl Surroundings {
    /// What the object changes for other tests, even after `confine`.
    pub fn changed_by(&self, body: &Value) -> Option<SharedResource> {
        let (kind, spec) = (Kind::of(body), &body["spec"]);
        let cluster_if = |is_so: bool| is_so.then_some(SharedResource::Cluster);
        match &*kind.name {
            _ if kind.is_extension() || is_served_by_kindtest(body) => None,
            "APIService" => cluster_if(spec["service"].is_object()),
            name if WEBHOOKS.contains(&name) => {
                let of_one = |it: &Value| self.changed_by_rules(&it["rules"], &[&it["namespaceSelector"]]);
                body["webhooks"].items().iter().filter(|it| !is_set_aside(it)).filter_map(of_one).min()
            }
            // A policy does nothing until it is bound, but it may be bound already.
            name if POLICIES.contains(&name) => {
                cluster_if(self.covers_cluster_scoped(&spec["matchConstraints"]["resourceRules"]))
            }
            name if BINDINGS.contains(&name) => {
                let Some(policy) = self.policies.iter().find(|it| spec["policyName"] == it.name()) else {
                    return Some(SharedResource::Cluster);
                };
                let (constraints, own) = (&policy["spec"]["matchConstraints"], &spec["matchResources"]);
                let selectors = [&constraints["namespaceSelector"], &own["namespaceSelector"]];
                self.changed_by_rules(&constraints["resourceRules"], &selectors)
            }
            "PriorityClass" => cluster_if(body["globalDefault"] == true),
            "StorageClass" | "IngressClass" => {
                let annotations = body["metadata"]["annotations"].pairs();
                cluster_if(
                    annotations.iter().any(|(key, it)| key.ends_with("/is-default-class") && it == "true"),
                )
            }
            "ResourceSlice" | "ServiceCIDR" | "FlowSchema" => Some(SharedResource::Cluster),
            "ClusterRoleBinding" | "RoleBinding" => {
                let is_everybody = |it: &Value| {
                    matches!(it["name"].text(), "system:authenticated" | "system:serviceaccounts")
                };
                cluster_if(body["subjects"].items().iter().any(is_everybody))
            }
            // Any test's claim may bind it.
            "PersistentVolume" => cluster_if(spec["claimRef"].is_null()),
            // Any test's role may add to it.
            "ClusterRole" if body["aggregationRule"].is_object() => Some(SharedResource::Cluster),
            "ClusterRole" => {
                let adds_to = |role| {
                    body["metadata"]["labels"][format!("rbac.authorization.k8s.io/aggregate-to-{role}")]
                        == "true"
                };
                AGGREGATED_ROLES.into_iter().any(adds_to).then_some(SharedResource::AggregatedRoles)
            }
            _ => None,
        }
    }

    fn changed_by_rules(&self, rules: &Value, selectors: &[&Value]) -> Option<SharedResource> {
        if self.covers_cluster_scoped(rules) {
            Some(SharedResource::Cluster)
        } else if selectors.iter().any(|it| names_only(it, &self.namespaces)) {
            None
        } else if rules.items().iter().any(|rule| covers(rule, "coordination.k8s.io", "leases")) {
            // Every node lives by its Lease, which is in a namespace of no test.
            Some(SharedResource::Cluster)
        } else {
            Some(SharedResource::OtherNamespaces)
        }
    }

    /// No selector keeps a rule from cluster-scoped objects. A kind that nobody has defined yet may become one.
    fn covers_cluster_scoped(&self, rules: &Value) -> bool {
        let may_cover = |rule: &Value| {
            let covered = || self.resources.iter().filter(|it| covers(rule, it.kind.group(), &it.plural));
            let is_unknown = |plural: &str| !covered().any(|it| plural == "*" || it.plural == plural);
            covered().any(|it| !it.is_namespaced) || plurals(rule).any(is_unknown)
        };
        rules.items().iter().any(|rule| rule["scope"] != "Namespaced" && may_cover(rule))
    }
}

/// Without their subresources.
fn plurals(rule: &Value) -> impl Iterator<Item = &str> {
    rule["resources"].items().iter().filter_map(|it| it.text().split('/').next())
}

fn covers(rule: &Value, group: &str, plural: &str) -> bool {
    rule["apiGroups"].items().iter().any(|it| it == "*" || it == group)
        && plurals(rule).any(|it| it == "*" || it == plural)
}

/// Whether a selector takes no namespace but these, by their names.
fn names_only(selector: &Value, namespaces: &[String]) -> bool {
    const NAME: &str = "kubernetes.io/metadata.name";
    let is_own = |name: &Value| namespaces.iter().any(|it| name == it);
    let lists_own =
        |it: &Value| it["key"] == NAME && it["operator"] == "In" && it["values"].items().iter().all(is_own);
    is_own(&selector["matchLabels"][NAME]) || selector["matchExpressions"].items().iter().any(lists_own)
}

/// Such a webhook was confined when it was registered.
fn is_served_by_kindtest(body: &Value) -> bool {
    body["metadata"]["labels"][WEBHOOKS_OF].is_string()
}

/// The namespaces in which the object changes what others may do: by a limit, or by giving rights to an account there.
pub(crate) fn altered_by<'a>(body: &'a Value, own_namespace: Option<&'a str>) -> Vec<&'a str> {
    let kind = Kind::of(body);
    if is_among(&kind, &["LimitRange", "ResourceQuota", "NetworkPolicy"]) {
        own_namespace.into_iter().collect()
    } else if is_among(&kind, &["RoleBinding", "ClusterRoleBinding"]) {
        let home = |subject: &'a Value| {
            namespace_of(subject).or(own_namespace.filter(|_| subject["kind"] == "ServiceAccount"))
        };
        body["subjects"].items().iter().filter_map(home).collect()
    } else {
        Vec::new()
    }
}

/// What the object relies on, of what other tests can change.
pub(crate) fn used_by(body: &Value) -> Option<SharedResource> {
    AGGREGATED_ROLES.contains(&body["roleRef"]["name"].text()).then_some(SharedResource::AggregatedRoles)
}

/// Keeps a webhook configuration, or a policy's binding, from the namespaces of other tests. Returns whether that
/// has changed it. What is malformed is left for the server to refuse.
pub(crate) fn confine(body: &mut Value, test_id: &TestId, own_namespace: &str) -> bool {
    let kind = Kind::of(body);
    let holders: Vec<_> = if is_served_by_kindtest(body) {
        Vec::new()
    } else if is_among(&kind, &WEBHOOKS) {
        body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten().collect()
    } else if is_among(&kind, &BINDINGS) && body["spec"].is_object() {
        vec![&mut body["spec"]["matchResources"]]
    } else {
        Vec::new()
    };
    let is_mapping = |it: &Value| it.is_object() || it.is_null();
    let mut has_changed = false;
    for holder in holders {
        let selector = &holder["namespaceSelector"];
        let own = &selector["matchExpressions"];
        let is_well_formed = is_mapping(holder) && is_mapping(selector) && (own.is_array() || own.is_null());
        if is_well_formed && !names_only(selector, &[own_namespace.to_owned()]) {
            let added = test_id.selector().filter(|it| !own.items().contains(it));
            let expressions = own.items().iter().cloned().chain(added).collect();
            holder["namespaceSelector"]["matchExpressions"] = expressions;
            has_changed = true;
        }
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::SharedResource::{AggregatedRoles, Cluster, OtherNamespaces};
    use super::*;

    const OWN: &str = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: own}}";
    const JOBS: &str = "[{apiGroups: [batch], resources: [jobs]}]";

    fn object(kind: &str, fields: &str) -> Value {
        let text = format!("{{apiVersion: admissionregistration.k8s.io/v1, kind: {kind}, {fields}}}");
        crate::manifest::plain_yaml("", &text).unwrap()
    }

    fn changed_by(body: &Value) -> Option<SharedResource> {
        let kinds = [("v1", "pods", true), ("v1", "nodes", false), ("batch/v1", "jobs", true)];
        let resource = |(version, plural, is_namespaced): (_, &str, _)| Resource {
            kind: Kind::new(version, ""),
            plural: plural.into(),
            is_namespaced,
            is_stored: true,
        };
        let policy = |(name, more)| {
            object(
                POLICIES[0],
                &format!(
                    "metadata: {{name: {name}}}, spec: {{matchConstraints: {{resourceRules: {JOBS}, {more}}}}}"
                ),
            )
        };
        let policies = [("open", ""), ("private", OWN)].map(policy).into();
        Surroundings { resources: kinds.map(resource).into(), policies, namespaces: vec!["own".into()] }
            .changed_by(body)
    }

    #[rstest]
    #[case::namespaced("{apiGroups: [''], resources: [pods/exec]}", "", Some(OtherNamespaces))]
    #[case::a_namespaced_group("{apiGroups: [batch], resources: ['*']}", "", Some(OtherNamespaces))]
    #[case::in_any_group("{apiGroups: ['*'], resources: [jobs]}", "", Some(OtherNamespaces))]
    #[case::its_own_namespace("{apiGroups: [''], resources: [pods]}", OWN, None)]
    #[case::cluster_scoped("{apiGroups: [''], resources: [pods, nodes]}", OWN, Some(Cluster))]
    #[case::a_wildcard("{apiGroups: [''], resources: ['*/*']}", "", Some(Cluster))]
    #[case::a_scoped_wildcard(
        "{apiGroups: [''], resources: ['*'], scope: Namespaced}",
        "",
        Some(OtherNamespaces)
    )]
    #[case::leases("{apiGroups: ['*'], resources: ['*'], scope: Namespaced}", "", Some(Cluster))]
    #[case::undefined("{apiGroups: [example.com], resources: [widgets]}", "", Some(Cluster))]
    fn how_far_a_webhook_reaches(
        #[case] rule: &str,
        #[case] more: &str,
        #[case] expected: Option<SharedResource>,
    ) {
        let webhooks = format!("webhooks: [{{rules: {JOBS}, {OWN}}}, {{rules: [{rule}], {more}}}]");
        assert_eq!(changed_by(&object(WEBHOOKS[1], &webhooks)), expected);
    }

    #[rstest]
    #[case(BINDINGS[0], "spec: {policyName: open}", Some(OtherNamespaces))]
    #[case(BINDINGS[0], "spec: {policyName: private}", None)]
    #[case(BINDINGS[0], &format!("spec: {{policyName: open, matchResources: {{{OWN}}}}}"), None)]
    #[case(BINDINGS[0], "spec: {policyName: later}", Some(Cluster))]
    #[case(POLICIES[0], &format!("spec: {{matchConstraints: {{resourceRules: {JOBS}}}}}"), None)]
    #[case("APIService", "spec: {service: {name: a}}", Some(Cluster))]
    #[case("PriorityClass", "globalDefault: true", Some(Cluster))]
    #[case("PriorityClass", "value: 1", None)]
    #[case("PersistentVolume", "spec: {}", Some(Cluster))]
    #[case("PersistentVolume", "spec: {claimRef: {name: data}}", None)]
    #[case("ClusterRole", "aggregationRule: {}", Some(Cluster))]
    #[case(
        "StorageClass",
        "metadata: {annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}",
        Some(Cluster)
    )]
    #[case("ClusterRoleBinding", "subjects: [{kind: Group, name: 'system:serviceaccounts'}]", Some(Cluster))]
    #[case("ClusterRoleBinding", "subjects: [{kind: Group, name: 'system:serviceaccounts:own'}]", None)]
    #[case(
        "ClusterRole",
        "metadata: {labels: {rbac.authorization.k8s.io/aggregate-to-edit: 'true'}}",
        Some(AggregatedRoles)
    )]
    fn how_far_another_kind_reaches(
        #[case] kind: &str,
        #[case] fields: &str,
        #[case] expected: Option<SharedResource>,
    ) {
        assert_eq!(changed_by(&object(kind, fields)), expected);
    }

    #[test]
    fn confining_keeps_the_users_selector_and_adds_its_own_once() {
        let test_id = TestId { tests: vec!["bcdf".into()], round: None };
        let mut body =
            object(WEBHOOKS[0], "webhooks: [{namespaceSelector: {matchExpressions: [{key: team}]}}]");
        assert!(confine(&mut body, &test_id, "own") && confine(&mut body, &test_id, "own"));
        let expected: Value = [json!({"key": "team"})].into_iter().chain(test_id.selector()).collect();
        assert_eq!(body["webhooks"][0]["namespaceSelector"]["matchExpressions"], expected);
    }

    #[rstest]
    #[case(&format!("webhooks: [{{{OWN}}}]"))]
    #[case("webhooks: [text, {namespaceSelector: 1}, {namespaceSelector: {matchExpressions: text}}]")]
    #[case("metadata: {}")]
    fn what_needs_no_confining_or_is_malformed_stays_as_written(#[case] fields: &str) {
        let mut body = object(WEBHOOKS[0], fields);
        assert!(!confine(&mut body, &TestId { tests: vec!["bcdf".into()], round: None }, "own"));
        assert_eq!(body, object(WEBHOOKS[0], fields));
    }
}
