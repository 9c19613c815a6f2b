//! Installed operators that may do the work of a controller under test, so that it passes on theirs.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use super::request::Request;
use crate::api::Collection;
use crate::base::sync::locked;
use crate::state::TestState;
use crate::timeline::{Kind, Object};
use crate::{Cluster, Context};

/// The resources that an operator has been seen to watch.
#[derive(Default)]
pub(crate) struct Rivals(Mutex<HashSet<String>>);

impl Rivals {
    /// Only for its first list or watch of a resource.
    pub async fn warnings(&self, test: &TestState, request: &Request) -> Vec<String> {
        let is_first = matches!(request.verb, "list" | "watch") && locked(&self.0).insert(request.resource());
        if is_first {
            Box::pin(warnings(test.cluster(), test.namespace(), request)).await
        } else {
            Vec::new()
        }
    }
}

/// One for each installed workload that may watch the same custom resource in the test's namespace.
async fn warnings(cluster: &Cluster, tests_namespace: &str, request: &Request) -> Vec<String> {
    let is_custom = Kind::new(&format!("{}/v1", request.group), "").is_custom();
    if !is_custom || cluster.installed_workloads().is_empty() {
        return Vec::new();
    }
    let Ok(api) = cluster.api(&Context::new().with_timeout(Duration::from_secs(5))) else {
        return Vec::new();
    };
    let mut warnings = Vec::new();
    for (collection, name) in cluster.installed_workloads() {
        let Ok(Some(workload)) = api.get(&collection, &name).await else { continue };
        let (namespace, account) =
            (workload.namespace(), workload["spec"]["template"]["spec"]["serviceAccountName"].as_str());
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{namespace}:{}", account.unwrap_or("default")),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
            "resourceAttributes": {"verb": "watch", "group": request.group, "resource": request.plural, "namespace": tests_namespace},
        }});
        let answer = api.json::<Value>(&Collection::of("SubjectAccessReview", "").dry_run(&review)).await;
        if workload["spec"]["replicas"] != 0 && answer.is_ok_and(|answer| answer["status"]["allowed"] == true)
        {
            warnings.push(format!(
                "{} is installed in namespace {namespace} and may serve {} too, so this test can pass on its work; \
                 remove it with `Cluster::uninstall`, or give one kind of test a cluster of its own",
                collection.kind.label(&name),
                request.resource()
            ));
        }
    }
    warnings
}
