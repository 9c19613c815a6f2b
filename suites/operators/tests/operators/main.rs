//! Testing an operator, on the real cluster.

mod assertions;
mod attribute;
mod checks;
mod controllers;
mod crashes;
mod proxy;
mod samples;
mod webhooks;

use kindtest::Handle;
use kindtest::prelude::*;
use kube::api::DynamicObject;
use serde_json::Value;

const BRIEF: Duration = Duration::from_secs(1);

/// Applies a definition of Gadgets that only this test has, and returns its group.
async fn define(ns: &TestNamespace) -> kindtest::Result<String> {
    let group = format!("{}.example.com", ns.name());
    ns.apply(support::fixture("gadgets.yaml").var("GROUP", &group)).await.map(|_| group)
}

fn gadget(group: &str, size: i32) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": "Gadget", "metadata": {"name": "blue"}, "spec": {"size": size}})
}

async fn create_gadget(ns: &TestNamespace, group: &str) -> kindtest::Result<Handle<DynamicObject>> {
    ns.dynamic(&format!("{group}/v1"), "Gadget").create(gadget(group, 1)).await
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}
