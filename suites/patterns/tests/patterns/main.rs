//! The four Job workflows, and what operator authors need. The CLI's own tests run `monitor` in a pod.

mod ensure;
mod measurements;
mod monitor;
mod operator;
mod reaper;

use kindtest::prelude::*;
use patterns::{Errand, ErrandSpec};

/// Installs the CRD and the ClusterRole, once for all tests, and creates an errand.
async fn errand(ns: &TestNamespace, name: &str) -> kindtest::Result<kindtest::Handle<Errand>> {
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
