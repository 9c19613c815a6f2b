//! What holds up `helm --wait`, beside workloads.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Hook;
use crate::api::{AT_ONCE, Api, Collection};
use crate::base::error::{Advice, Remedy};
use crate::base::sync::locked;
use crate::base::{text, together};
use crate::manifest::Document;
use crate::state::Scope;
use crate::timeline::{Fields, Object};
use crate::verdict::condition::complaint;
use crate::wait::Terms;
use crate::waiting::GATHERING;
use crate::{Context, Error, ErrorKind, kinds};

const CLAIM: &str = "PersistentVolumeClaim";
const LOOKING: Duration = Duration::from_secs(2);

/// What Helm waits for in one command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaits {
    Hooks,
    BuiltInKinds,
    /// As Helm 4 does.
    CustomResourcesToo,
}

pub(super) struct Delays<'a> {
    pub scope: &'a Scope,
    /// With the hooks.
    pub objects: &'a [Document],
    pub awaits: Awaits,
}

struct Delay {
    cause: String,
    advice: Advice,
    /// Nothing in the test is going to end it.
    is_lasting: bool,
}

impl Delays<'_> {
    /// For the error of a Helm that has waited in vain.
    pub async fn add_to(&self, error: Error, context: &Context) -> Error {
        let delays = self.find(&context.overtime(GATHERING), |_| true).await;
        let Some((first, others)) = delays.split_first() else { return error };
        let headline = format!("{}: {}", error.headline(), first.cause);
        error.reworded(headline).leading(others.iter().map(|other| &other.cause)).advise(first.advice.clone())
    }

    /// Returns once one that nothing is going to end has lasted for the patience.
    pub async fn first_lasting(&self, terms: &Terms) -> Error {
        let may_last = |object: &Document| match Hook::of_document(object) {
            Some(_) => object.kind().name == CLAIM,
            None => object.kind().is_extension() && self.has_no_controllers(),
        };
        let mut seen_since = HashMap::new();
        loop {
            tokio::time::sleep(LOOKING).await;
            let mut delays = self.find(&terms.context, may_last).await;
            delays.retain(|delay| delay.is_lasting);
            seen_since.retain(|cause, _| delays.iter().any(|delay| delay.cause == *cause));
            for Delay { cause, advice, .. } in delays {
                let lasted = seen_since.entry(cause.clone()).or_insert_with(Instant::now).elapsed();
                if terms.patience.is_some_and(|patience| lasted >= patience) {
                    return Error::new(ErrorKind::Stuck, format!("Helm waits in vain: {cause}"))
                        .advise(advice);
                }
            }
        }
    }

    fn has_no_controllers(&self) -> bool {
        self.scope.test.as_ref().is_some_and(|test| {
            test.simulation.is_some() && !test.tasks.any_spawned() && locked(&test.included_logs).is_empty()
        })
    }

    async fn find(&self, context: &Context, is_wanted: impl Fn(&Document) -> bool) -> Vec<Delay> {
        let api = self.scope.api.under(context);
        let objects: Vec<_> = self.objects.iter().filter(|object| is_wanted(object)).collect();
        let delays = together::all(AT_ONCE, objects.into_iter().map(|object| self.of(&api, object))).await;
        delays.into_iter().flatten().collect()
    }

    async fn of(&self, api: &Api, document: &Document) -> Option<Delay> {
        let (kind, is_hook) = (document.kind(), Hook::of_document(document).is_some());
        let is_awaited = match self.awaits {
            Awaits::Hooks => false,
            Awaits::BuiltInKinds => matches!(&*kind.name, CLAIM | "Service"),
            Awaits::CustomResourcesToo => matches!(&*kind.name, CLAIM | "Service") || kind.is_extension(),
        };
        if !is_hook && !is_awaited {
            return None;
        }
        let namespace = document.namespace().unwrap_or(&self.scope.namespace);
        let object =
            api.get(&api.discover(&kind, namespace).await.ok()??, document.body.name()).await.ok()??;
        let label = if kind.name == CLAIM { text::name("claim", object.name()) } else { document.label() };
        if object.is_terminating() {
            return Some(termination(api, &label, &object, is_hook).await);
        }
        let state = match &*kind.name {
            _ if is_hook => None,
            _ if kind.is_extension() => unreadiness(&object),
            CLAIM => (object["status"]["phase"] != "Bound")
                .then(|| "is not bound, as most are only once a pod uses them".to_owned()),
            _ => (object["spec"]["type"] == "LoadBalancer"
                && object["status"]["loadBalancer"]["ingress"].items().is_empty())
            .then(|| "is a load balancer, and has no address".to_owned()),
        }?;
        Some(Delay { cause: format!("{label} {state}"), advice: Remedy::NoWait.into(), is_lasting: true })
    }
}

/// Helm deletes a hook before it runs that again, and waits until it has gone.
async fn termination(api: &Api, label: &str, object: &Value, is_hook: bool) -> Delay {
    let pods = api.list(&Collection::of("Pod", object.namespace()).all()).await.unwrap_or_default();
    let uses_it = |pod: &&Value| {
        object["kind"] == CLAIM
            && !pod.is_terminating()
            && kinds::claims_named(pod).any(|name| name == object.name())
    };
    let user = pods.iter().find(uses_it);
    let holder = match user {
        Some(pod) => format!("{} still uses it", text::name("pod", pod.name())),
        None => format!("it has the finalizers {}", object.finalizers().collect::<Vec<_>>().join(", ")),
    };
    let advice = if is_hook {
        "make it no hook, or one for the install only: Helm deletes a hook before it runs that again"
    } else {
        "find what has deleted it"
    };
    Delay {
        cause: format!("{label} is terminating, and {holder}"),
        advice: advice.into(),
        is_lasting: user.is_some(),
    }
}

/// Why Helm 4 does not take a custom resource for ready.
fn unreadiness(object: &Value) -> Option<String> {
    if let Some(complaint) = complaint(object) {
        return Some(format!("says {complaint}"));
    }
    let unsure = object.condition("Ready").filter(|ready| ready["status"] != "True");
    if let Some(condition) = unsure.or(object.true_condition("Reconciling")) {
        let [kind, status, message] = ["type", "status", "message"].map(|field| condition[field].text());
        return Some(format!("says {kind}={status} ({message})"));
    }
    let observed = object["status"]["observedGeneration"].as_i64()?;
    (object["metadata"]["generation"] != observed)
        .then(|| "has not been observed by its controller".to_owned())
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
