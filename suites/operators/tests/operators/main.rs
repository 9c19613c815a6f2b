//! Testing an operator, on the real cluster.

mod as_in_the_cluster;
mod assertions;
mod attribute;
mod checks;
mod controllers;
mod crashes;
mod deployed;
mod expectations;
mod measurements;
mod ownership;
mod proxy;
mod reaper;
mod samples;
mod webhooks;

use kindtest::Handle;
use kindtest::prelude::*;
use kube::api::DynamicObject;
use operators::{Errand, ErrandSpec};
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

/// Installs the CRD and the ClusterRole, once for all tests, and creates an errand.
async fn errand(ns: &TestNamespace, name: &str) -> kindtest::Result<Handle<Errand>> {
    let folder = support::fixture_path("operator");
    ns.install(Manifest::command(["kubectl".as_ref(), "kustomize".as_ref(), folder.as_os_str()])?).await?;
    ns.objects().create(Manifest::object(&Errand::new(name, ErrandSpec {}))).await
}

/// The Job, under the control of `owner`.
fn controlled_by(owner: &impl kube::Resource<DynamicType = ()>, job: JobBuilder) -> Manifest {
    let mut job = Manifest::from(job).objects().unwrap().remove(0);
    job.metadata.owner_references = Some(vec![owner.controller_owner_ref(&()).unwrap()]);
    job.into()
}
