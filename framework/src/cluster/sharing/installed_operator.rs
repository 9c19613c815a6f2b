//! Whether what is installed holds an operator, and of what.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kinds;
use crate::manifest::{Document, Elsewhere};
use crate::timeline::{Fields, Kind, Object};

#[derive(Serialize, Deserialize)]
pub(crate) struct InstalledOperator {
    /// The API groups that it defines, or that one of its roles names.
    pub groups: BTreeSet<String>,
    /// Its servers and its webhook configurations, with only their kinds, names and namespaces.
    pub parts: Vec<Value>,
}

impl InstalledOperator {
    pub(super) fn of(documents: &[Document]) -> Option<Self> {
        let placed = |document: &Document| {
            let named = document.namespace().filter(|_| document.elsewhere != Elsewhere::Override);
            let mut body = document.body.clone();
            body["metadata"]["namespace"] = named.unwrap_or("default").into();
            body
        };
        let bodies: Vec<_> = documents.iter().map(placed).collect();
        Self::among(&bodies.iter().collect::<Vec<_>>())
    }

    pub fn among(bodies: &[&Value]) -> Option<Self> {
        let mut operator = Self { groups: BTreeSet::new(), parts: Vec::new() };
        let mut has_a_server = false;
        for body in bodies {
            let kind = Kind::of(body);
            let is_server = kinds::keeps_pods_running(&kind);
            has_a_server |= is_server;
            if is_server || kind.name.ends_with("WebhookConfiguration") {
                let metadata = json!({"name": body.name(), "namespace": is_server.then(|| body.namespace())});
                operator
                    .parts
                    .push(json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}));
            }
            let defined = (kind.name == "CustomResourceDefinition").then_some(&body["spec"]["group"]);
            let named = body["rules"].items().iter().flat_map(|rule| rule["apiGroups"].items());
            let groups = named.chain(defined).map(Value::text).filter(|group| *group != "*");
            let custom = groups.filter(|group| Kind::new(&format!("{group}/v1"), "").is_extension());
            operator.groups.extend(custom.map(str::to_owned));
        }
        (has_a_server && !operator.groups.is_empty()).then_some(operator)
    }
}
