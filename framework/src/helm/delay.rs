//! What holds up `helm --wait`, beside workloads.

use serde_json::Value;

use super::Hook;
use crate::api::Collection;
use crate::base::error::Remedy;
use crate::base::text;
use crate::manifest::Document;
use crate::state::Scope;
use crate::timeline::{Fields, Object};
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind};

/// Adds the release's claims that are not bound, and its load balancers that have no address.
pub(super) async fn name_objects(error: Error, scope: &Scope, context: &Context, release: &str) -> Error {
    let api = scope.api.under(&context.overtime(GATHERING));
    let of_release = async |kind| {
        let objects = api.list(&Collection::of(kind, &scope.namespace).all()).await.unwrap_or_default();
        objects.into_iter().filter(|it| it.annotation("meta.helm.sh/release-name") == Some(release))
    };
    let claims = of_release("PersistentVolumeClaim").await.filter(|it| it["status"]["phase"] != "Bound");
    let lacks_address = |it: &Value| {
        it["spec"]["type"] == "LoadBalancer" && it["status"]["loadBalancer"]["ingress"].items().is_empty()
    };
    let services = of_release("Service").await.filter(lacks_address);
    let causes: Vec<_> = claims
        .map(|it| {
            format!("{} is not bound, as most are only once a pod uses them", text::name("claim", it.name()))
        })
        .chain(
            services.map(|it| {
                format!("{} is a load balancer, and has no address", text::name("service", it.name()))
            }),
        )
        .collect();
    let Some((first, others)) = causes.split_first() else {
        return error.advise("see what else Helm waits for, such as the status of a custom resource");
    };
    let headline = format!("{}: {first}", error.headline());
    error.reworded(headline).leading(others).advise(Remedy::NoWait)
}

/// For the error of a workload that Helm was waiting for: adds the hooks for `event`, which would have come next.
pub(super) fn name_later_hooks(error: Error, hooks: &[Document], event: &str) -> Error {
    let later = hooks.iter().filter(|it| Hook::of_document(it).is_some_and(|hook| hook.runs_on(event)));
    let later = text::abridged(later.map(Document::label), 5).join(", ");
    let lacks_something = error.kind() == ErrorKind::TimedOut || error.advises(Remedy::SupplyMissing);
    if later.is_empty() || !lacks_something {
        return error;
    }
    let error = error.detail(format!("Helm runs its {event} hooks only once this is ready: {later}"));
    error.advise(Remedy::NoWait)
}
