use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodTemplateSpec};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::handle::typed;
use super::subject::Target;
use super::{Goal, Handle, PodHandle, PodSelection, Subject};
use crate::Wait;
use crate::api::{Collection, Removal};
use crate::timeline::{Fields, POD};
use crate::verdict::statefulset;
use crate::verdict::stuck::Needs;

/// What [`delete_with`](Handle::delete_with) removes beside a StatefulSet and its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependent {
    /// The Service that `spec.serviceName` names.
    Service,
    /// The claims made from its templates, with their data.
    Claims,
}

impl Handle<StatefulSet> {
    /// Waits until every replica that its current spec asks for is ready, available and, unless it
    /// updates `OnDelete` or lies below the partition, updated.
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.question(Goal::present("to be ready").of_pods().needing(Needs::Readiness), statefulset::ready)
    }

    /// Waits until it has been ready at any time.
    #[track_caller]
    pub fn was_ready(&self) -> Wait {
        self.wait(async |subject, terms| {
            let goal = Goal::past("to have been ready").of_pods().needing(Needs::Readiness);
            subject.ask(&terms, goal, statefulset::was_ready).await
        })
    }

    /// Waits until it is ready and its rollout is over. Under `OnDelete`, that is when somebody has
    /// deleted every old pod.
    #[track_caller]
    pub fn rolled_out(&self) -> Wait {
        self.question(
            Goal::present("to roll out").of_pods().needing(Needs::Readiness),
            statefulset::rolled_out,
        )
    }

    /// Sets `spec.replicas`.
    #[track_caller]
    pub fn scale(&self, replicas: u32) -> Wait {
        self.patch(json!({"spec": {"replicas": replicas}}))
    }

    /// Changes the pod template, which starts a rollout.
    #[track_caller]
    pub fn update_template(&self, change: impl FnOnce(&mut PodTemplateSpec) + Send + 'static) -> Wait {
        self.wait(async |subject, terms| {
            let mut template: PodTemplateSpec = typed(&subject.latest(&terms).await?["spec"]["template"])?;
            let before = serde_json::to_value(&template)?;
            change(&mut template);
            let patch = difference(&before, serde_json::to_value(&template)?);
            subject.patch(&terms, "", json!({"spec": {"template": patch}})).await
        })
    }

    /// Starts a rollout that replaces every pod, as `kubectl rollout restart` does.
    #[track_caller]
    pub fn restart(&self) -> Wait {
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": Timestamp::now().to_string()});
        self.patch(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
    }

    /// The pods that it controls.
    #[must_use]
    pub fn pods(&self) -> PodSelection {
        PodSelection::of(&self.subject)
    }

    /// The pod with that ordinal, or its successor if that is being deleted.
    #[must_use]
    pub fn pod(&self, ordinal: u32) -> PodHandle {
        let target = Target::Replica(format!("{}-{ordinal}", self.name()));
        Handle::new(Subject::new(self.subject.scope.clone(), POD.clone(), target))
    }

    /// The claims that exist from its templates, by name.
    #[track_caller]
    pub fn claims(&self) -> Wait<Vec<Handle<PersistentVolumeClaim>>> {
        self.wait(async |subject, terms| {
            let (scope, spec) = (&subject.scope, &subject.latest(&terms).await?["spec"]);
            let query = Collection::of("PersistentVolumeClaim", &scope.namespace).all();
            let query = query.labelled(spec["selector"]["matchLabels"].pairs());
            let templates = spec["volumeClaimTemplates"].items();
            let mut claims = Vec::new();
            for claim in scope.api.under(&terms.context).list(&query).await? {
                let name = claim["metadata"]["name"].text();
                let made = |template: &Value| {
                    let prefix = format!("{}-{}", template["metadata"]["name"].text(), subject.name());
                    statefulset::ordinal(&prefix, name).is_some()
                };
                if templates.iter().any(made) {
                    let handle = Subject::named(scope.clone(), query.collection.kind.clone(), name);
                    let recorder = &handle.attach(&terms.context).await?.recorder;
                    handle.bind(recorder.find_or_record(&handle.kind, &claim));
                    claims.push(Handle::new(handle));
                }
            }
            Ok(claims)
        })
    }

    /// As [`delete`](Self::delete), and then these too.
    #[track_caller]
    pub fn delete_with(&self, dependents: impl IntoIterator<Item = Dependent>) -> Wait {
        let (dependents, claims): (Vec<_>, _) = (dependents.into_iter().collect(), self.claims());
        self.wait(async move |subject, terms| {
            subject.delete(&terms, false).await?;
            if dependents.contains(&Dependent::Claims) {
                let deletions: Vec<_> =
                    claims.on(&terms).await?.iter().map(|claim| claim.delete().on(&terms)).collect();
                futures::future::try_join_all(deletions).await?;
            }
            let latest = subject.latest(&terms).await?;
            let service = latest["spec"]["serviceName"].text();
            if dependents.contains(&Dependent::Service) && !service.is_empty() {
                let (api, services) = (
                    subject.scope.api.under(&terms.context),
                    Collection::of("Service", &subject.scope.namespace),
                );
                api.delete(&services, service, None, Removal::Background).await?;
                api.poll(&services, service, "to be gone", |service| service.is_none()).await?;
            }
            Ok(())
        })
    }
}

/// The merge patch that turns `before` into `after`, and leaves fields that neither knows alone.
fn difference(before: &Value, after: Value) -> Value {
    let (Value::Object(before), Value::Object(fields)) = (before, &after) else { return after };
    let removed =
        before.keys().filter(|key| !fields.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = fields.iter().filter(|(key, field)| before.get(*key) != Some(field)).map(|(key, field)| {
        (key.clone(), difference(before.get(key).unwrap_or(&Value::Null), field.clone()))
    });
    removed.chain(changed).collect::<Map<_, _>>().into()
}
