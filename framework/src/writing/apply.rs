//! Sends a manifest's objects, in order, each usable before the next.

use std::sync::Arc;

use serde_json::Value;

use super::{policy, sharing};
use crate::api::{Api, Collection};
use crate::kinds::{self, deployment::DEPLOYMENT};
use crate::manifest::{Document, Elsewhere, invalid};
use crate::sync::locked;
use crate::timeline::{Fields, Kind, Object, RecordId, Via};
use crate::wait::Terms;
use crate::waiting::subject::{Source, Subject};
use crate::waiting::{Created, Scope};
use crate::{Error, ErrorKind, Remedy, Result, names};

#[derive(Clone)]
pub(crate) enum Mode {
    /// Objects of this kind must be new; any others are applied.
    Create(Kind),
    Apply,
}

impl Scope {
    pub async fn send(
        &self,
        terms: &Terms,
        documents: Vec<Document>,
        mode: &Mode,
    ) -> Result<Vec<Arc<Subject>>> {
        let api = self.api.under(&terms.context);
        for document in documents.iter().filter(|document| document.elsewhere == Elsewhere::Refuse) {
            let Some(named) = document.namespace().filter(|named| *named != self.namespace) else { continue };
            if api.discover(&document.kind(), named).await?.is_none_or(|it| it.namespace.is_some()) {
                let (origin, label, own) = (&document.origin, document.label(), &self.namespace);
                return Err(invalid(format!(
                    "{origin}: {label} has metadata.namespace {named}, but is applied to {own}"
                ))
                .advise(Remedy::ChooseNamespace));
            }
        }
        let mut subjects = Vec::new();
        let last_policy = documents.iter().rposition(policy::is_policy);
        for (index, document) in documents.into_iter().enumerate() {
            let rejected = format!("{}: the server rejected {}", document.origin, document.label());
            subjects.push(Box::pin(self.send_one(&api, document, mode)).await.map_err(|error| {
                match error.kind() {
                    ErrorKind::Api => error.because(ErrorKind::Manifest, rejected),
                    _ => error,
                }
            })?);
            if last_policy == Some(index) {
                Box::pin(policy::await_in_force(self, &api)).await?;
            }
        }
        Ok(subjects)
    }

    async fn send_one(&self, api: &Api, mut document: Document, mode: &Mode) -> Result<Arc<Subject>> {
        let (kind, context) = (document.kind(), &api.context);
        let named = document.namespace().filter(|_| document.elsewhere == Elsewhere::Allow);
        let scope = self.within(named.unwrap_or(&self.namespace));
        document.move_references(&self.namespace);
        let metadata = &mut document.body["metadata"];
        metadata.as_object_mut().map(|metadata| metadata.remove("managedFields"));
        let is_generated = metadata["name"].text().is_empty();
        if is_generated {
            // Chosen here as the server would, so that sending it twice cannot make two objects.
            let prefix: String = metadata["generateName"].text().chars().take(58).collect();
            metadata["name"] = format!("{prefix}{}", names::random(5)).into();
        }
        let subject = Subject::named(scope.clone(), kind.clone(), metadata["name"].text());
        let source = subject.locate(context).await?.clone();
        let collection = &source.collection;
        metadata["namespace"] = collection.namespace.clone().into();
        let is_shared = scope.shared_recorder(collection).is_some();
        if kinds::is_workload(&kind) || (is_shared && kind.is_custom()) {
            // A caller who may only create still can.
            subject.source(context).await.map(drop).or_else(ignoring(ErrorKind::Forbidden))?;
        }

        let must_be_new = is_generated || matches!(mode, Mode::Create(wanted) if *wanted == kind);
        let id = scope.write(api, &source, &document.body, must_be_new).await?;
        subject.bind(id);
        if !is_shared || kind.name == "ResourceQuota" {
            await_usable(api, collection, &document.body).await?;
        }
        if kind == DEPLOYMENT {
            // It may be an operator, whose log explains the failures of other objects.
            let labels = document.body["spec"]["selector"]["matchLabels"].pairs();
            self.include_logs(context, &scope.namespace, labels).await?;
        }
        Ok(subject)
    }

    /// Creates or updates the object, and enters it in the timeline and among those that the test must remove.
    async fn write(&self, api: &Api, source: &Source, body: &Value, must_be_new: bool) -> Result<RecordId> {
        let Source { recorder, collection } = source;
        let (kind, name) = (&collection.kind, body.name());
        let earlier = recorder.timeline().records().len();
        let recall = || {
            let timeline = recorder.timeline();
            timeline
                .named(kind, name)
                .filter(|it| it.id >= earlier && !it.exists())
                .map(|it| it.latest.clone())
        };
        let outside = self.test.as_deref().filter(|test| !test.contains(collection));
        let mut new = outside
            .map_or_else(|| body.clone(), |test| sharing::with_test_as_owner(test, body, &Value::Null));
        // As kubectl does, so that what `kubectl get` prints can be applied.
        new["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
        let (object, id, is_ours) = loop {
            match api.create_or_recall(collection, &new, &recall).await {
                Err(error) if error.already_exists() && !must_be_new => {}
                created => {
                    let created = created?;
                    tracing::info!(object = kind.label(name), namespace = collection.namespace, "created");
                    break (created.clone(), recorder.record(kind, created, Via::Change), true);
                }
            }
            let Some(existing) = api.get(collection, name).await? else { continue };
            let is_ours = sharing::test_owners(&existing).next().is_some();
            let updated = match outside.filter(|_| is_ours) {
                Some(test) => sharing::join(api, test, collection, &existing, body).await?,
                None => Some(api.update(collection, &existing, body.clone()).await?),
            };
            if let Some(updated) = updated {
                let id = recorder.find_or_record(kind, &updated);
                break (updated, id, is_ours);
            }
        };
        if let Some(test) = self.test.as_ref().filter(|_| is_ours) {
            let (name, uid) = (name.to_owned(), object.uid().to_owned());
            locked(&test.created).push(Created { collection: collection.clone(), name, uid });
        }
        Ok(id)
    }
}

fn ignoring(kind: ErrorKind) -> impl Fn(Error) -> Result {
    move |error| if error.kind() == kind { Ok(()) } else { Err(error) }
}

async fn await_usable(api: &Api, collection: &Collection, body: &Value) -> Result {
    let name = body.name();
    match (collection.kind.api_version.as_ref(), collection.kind.name.as_ref()) {
        ("v1", "ResourceQuota") => {
            let in_force = |quota: Option<&Value>| {
                quota.is_none_or(|quota| {
                    quota["spec"]["hard"].pairs() == quota["status"]["hard"].pairs()
                        && quota["status"]["used"].is_object() == quota["status"]["hard"].is_object()
                })
            };
            api.poll(collection, name, "to be in force", in_force).await
        }
        ("v1", "Namespace") => {
            api.poll(&Collection::of("ServiceAccount", name), "default", "to exist", |it| it.is_some()).await
        }
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition") => await_served(api, collection, body).await,
        _ => Ok(()),
    }
}

async fn await_served(api: &Api, definitions: &Collection, definition: &Value) -> Result {
    let (name, spec) = (definition.name(), &definition["spec"]);
    let check = async || {
        let seen = api.get(definitions, name).await?.unwrap_or_default();
        if let Some(conflict) = seen.condition("NamesAccepted").filter(|it| it["status"] == "False") {
            return Err(Error::new(ErrorKind::Api, format!("spec.names: {}", conflict["message"].text())));
        }
        for version in spec["versions"].items().iter().filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", spec["group"].text(), version["name"].text());
            if api.discover(&Kind::new(&api_version, spec["names"]["kind"].text()), "").await?.is_none() {
                return Ok(None);
            }
        }
        Ok(seen.true_condition("Established").map(drop))
    };
    api.context.poll(&format!("{name} to be established"), std::time::Duration::from_millis(20), check).await
}
