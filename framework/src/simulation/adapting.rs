//! The changes that a simulated test's objects need, because their pods are simulated.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::nodes::{LABEL, SELECTOR};
use crate::base::sync::locked;
use crate::kinds;
use crate::kinds::daemonset::DAEMONSET;
use crate::timeline::{Fields, Kind, Object};

/// The name of a match condition that never holds.
const SET_ASIDE: &str = "kindtest-set-aside";

/// What a simulated test has asked for.
#[derive(Clone, Copy, Debug, Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent choices")]
pub(crate) struct Choices {
    pub simulates_other_namespaces: bool,
    pub assumes_created: bool,
    pub sets_webhooks_aside: bool,
    /// Nothing is going to work on its custom resources.
    pub has_no_controllers: bool,
    /// So many take the place of the default node.
    pub nodes_in_zones: Option<u32>,
}

pub(crate) struct Adaptation {
    pub choices: Choices,
    /// The test's own.
    namespace: String,
    /// The others in which its pods are simulated.
    others: Mutex<HashSet<String>>,
    /// The namespace and the name of each Service that the test has written.
    services: Mutex<HashSet<(String, String)>>,
    set_aside: Mutex<BTreeSet<String>>,
}

impl Adaptation {
    pub fn new(namespace: &str, choices: Choices) -> Self {
        let (others, services, set_aside) = Default::default();
        Self { choices, namespace: namespace.to_owned(), others, services, set_aside }
    }

    pub(super) fn simulate_in(&self, namespace: &str) {
        locked(&self.others).insert(namespace.to_owned());
    }

    /// An empty name stands for the test's own.
    pub fn is_simulated(&self, namespace: &str) -> bool {
        namespace.is_empty() || namespace == self.namespace || locked(&self.others).contains(namespace)
    }

    /// Call it with all of a manifest's objects, before any is adapted.
    pub fn note(&self, bodies: &[&Value]) {
        let services = bodies.iter().filter(|it| Kind::of(it) == Kind::known("v1", "Service"));
        let home = |it: &Value| {
            if it.namespace().is_empty() { self.namespace.clone() } else { it.namespace().to_owned() }
        };
        locked(&self.services).extend(services.map(|it| (home(it), it.name().to_owned())));
        for body in bodies.iter().filter(|body| servers(body).any(|it| self.is_served_by_simulated_pods(it)))
        {
            let what =
                if Kind::of(body).name == "CustomResourceDefinition" { "the conversion of " } else { "" };
            let label = Kind::of(body).label(body.name());
            locked(&self.set_aside).insert(format!("{what}{label} is set aside: its server is simulated"));
        }
    }

    /// A sentence for each object.
    pub fn all_set_aside(&self) -> Vec<String> {
        locked(&self.set_aside).iter().cloned().collect()
    }

    /// One that names a Service which the test does not have is broken, and stays in force.
    fn is_served_by_simulated_pods(&self, service: &Value) -> bool {
        let (namespace, name) = (service["namespace"].text(), service["name"].text());
        self.choices.sets_webhooks_aside
            && self.is_simulated(namespace)
            && locked(&self.services).contains(&(namespace.to_owned(), name.to_owned()))
    }

    /// Whether the object must not be written at all. No namespace finishes deleting while an `APIService` is dead.
    pub fn leaves_out(&self, body: &Value) -> bool {
        Kind::of(body).name == "APIService" && servers(body).any(|it| self.is_served_by_simulated_pods(it))
    }

    /// Returns whether that has changed it.
    pub fn adapt(&self, body: &mut Value) -> bool {
        let kind = Kind::of(body);
        if kind == Kind::known("v1", "Namespace") && locked(&self.others).contains(body.name()) {
            json_patch::merge(body, &without_node_selector());
            return true;
        }
        // Admission steers the pods of the test's namespace, but a DaemonSet's controller goes by its template.
        let is_own = body.namespace().is_empty() || body.namespace() == self.namespace;
        if kinds::is_workload(&kind) && self.is_simulated(body.namespace()) && (!is_own || kind == DAEMONSET)
        {
            return self.steer(body);
        }
        set_aside(body, |service| self.is_served_by_simulated_pods(service))
    }

    fn steer(&self, workload: &mut Value) -> bool {
        let places = ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"];
        let is_pod = |place: &&str| workload.pointer(place).is_some_and(|it| it["containers"].is_array());
        let Some(pod) = places.into_iter().find(is_pod).and_then(|place| workload.pointer_mut(place)) else {
            return false;
        };
        let toleration =
            json!({"key": LABEL, "operator": "Equal", "value": self.namespace, "effect": "NoSchedule"});
        let others = pod["tolerations"].items().iter().filter(|it| **it != toleration);
        let tolerations: Value = others.chain([&toleration]).cloned().collect();
        json_patch::merge(pod, &json!({"nodeSelector": {LABEL: self.namespace}, "tolerations": tolerations}));
        true
    }
}

/// Keeps the API server from calling the Services that are absent. Returns whether the object names any.
pub(crate) fn set_aside(body: &mut Value, is_absent: impl Fn(&Value) -> bool) -> bool {
    if !servers(body).any(&is_absent) {
        return false;
    } else if Kind::of(body).name == "CustomResourceDefinition" {
        body["spec"]["conversion"] = json!({"strategy": "None"});
    }
    // Its rules stay, so that the server still validates them.
    for webhook in body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        if is_absent(&webhook["clientConfig"]["service"]) && !is_set_aside(webhook) {
            let never = json!({"name": SET_ASIDE, "expression": "false"});
            webhook["matchConditions"] = [webhook["matchConditions"].items(), &[never]].concat().into();
        }
    }
    true
}

pub(crate) fn is_set_aside(webhook: &Value) -> bool {
    webhook["matchConditions"].items().iter().any(|it| it["name"] == SET_ASIDE)
}

/// A patch that keeps the API server from sending a namespace's pods to the real nodes.
pub(crate) fn without_node_selector() -> Value {
    json!({"metadata": {"annotations": {SELECTOR: ""}}})
}

/// The references to the Services that the API server calls for that object.
pub(crate) fn servers(body: &Value) -> impl Iterator<Item = &Value> {
    let kind = Kind::of(body);
    let webhooks = body["webhooks"].items().iter().chain([&body["spec"]["conversion"]["webhook"]]);
    let aggregated = (kind.name == "APIService").then_some(&body["spec"]["service"]);
    let all = webhooks.map(|it| &it["clientConfig"]["service"]).chain(aggregated);
    all.filter(move |it| it.is_object() && !kind.is_extension())
}
