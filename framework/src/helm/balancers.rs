//! Helm 3 waits until each load balancer has an address. A simulated run stands in for the cloud that would give it one.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;

use crate::Context;
use crate::api::Collection;
use crate::manifest::Document;
use crate::state::Scope;
use crate::timeline::Object;

pub(super) fn is_one(object: &Document) -> bool {
    object.body["kind"] == "Service" && object.body["spec"]["type"] == "LoadBalancer"
}

/// Gives each its address as soon as Helm has made it.
pub(super) async fn give_addresses(
    scope: &Scope,
    context: &Context,
    balancers: Vec<&Document>,
) -> Infallible {
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "simulated.invalid"}]}}});
    for balancer in balancers {
        let there = scope.within(balancer.namespace().unwrap_or(&scope.namespace));
        let Some(simulation) = there.simulated() else { continue };
        let (api, services) = (scope.api.under(context), Collection::of("Service", &there.namespace));
        while api.patch(&services, balancer.body.name(), "/status", &status).await.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        simulation.assume(format!("the address of {} is assumed: Helm 3 waits for one", balancer.label()));
    }
    std::future::pending().await
}
