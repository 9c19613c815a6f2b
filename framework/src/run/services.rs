//! The steps for Services, and for the webhooks that call them.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::collector::Stop;
use super::state::RunState;
use crate::api::Collection;
use crate::kinds::service;
use crate::timeline::{Fields, Record, Timeline};
use crate::verdict::goal::Goal;
use crate::waiting::Waiter;
use crate::{Applied, ServiceHandle, Wait};

/// Also names each webhook whose Service does not exist. One that no request has reached would otherwise seem to pass.
pub(super) async fn find(state: &mut RunState<'_>) -> Result<(), Stop> {
    state.services = state.applied.iter().flat_map(Applied::of).collect();
    let mut configurations: Vec<_> = state.applied.iter().flat_map(Applied::all).collect();
    configurations.retain(|object| object.kind().ends_with("WebhookConfiguration"));
    for configuration in configurations {
        let Ok(object) = configuration.object().await else { continue };
        let called =
            object.data["webhooks"].items().iter().map(|webhook| &webhook["clientConfig"]["service"]);
        let called: BTreeSet<_> = called
            .filter_map(|service| service["namespace"].as_str().zip(service["name"].as_str()))
            .collect();
        for (namespace, name) in called {
            let why = format!("it calls service {name} of namespace {namespace}, which does not exist");
            let (services, name) = (Collection::of("Service", namespace), name.to_owned());
            let read = state
                .namespace
                .wait(async move |scope, terms| scope.api.under(&terms.context).get(&services, &name).await);
            if let Ok(None) = read.await {
                state.skip(&configuration.to_string(), &why);
            }
        }
    }
    Ok(())
}

pub(super) async fn warn_of_faults(state: &RunState<'_>) -> Result<(), Stop> {
    // The operator's Service has no pod, and is meant to have none.
    if state.options.instead_of.is_none() {
        let faults = join_all(state.services.iter().map(|service| fault(service).into_future())).await;
        for (service, fault) in state.services.iter().zip(faults) {
            if let Ok(Some(fault)) = fault {
                state.warn(&service.to_string(), &fault);
            }
        }
    }
    Ok(())
}

/// What is wrong with its selector or the names of its target ports, by the pods and workloads so far.
fn fault(service: &ServiceHandle) -> Wait<Option<String>> {
    service.wait(async |subject, terms| {
        let recorder = &subject.source(&terms.context).await?.recorder;
        recorder.catch_up(&terms.context, &Collection::of("Pod", &recorder.namespace).all()).await?;
        let read = |timeline: &Timeline, record: &Record| {
            service::lasting_fault(timeline, record).map(|cause| cause.text)
        };
        Waiter::new(&subject, &terms, Goal::past("to exist")).read(read).await
    })
}
