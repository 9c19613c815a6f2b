//! Sends a manifest's objects, in order, each usable before the next.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::subject::Attachment;
use super::{Created, Handle, Scope, Subject};
use crate::api::{Api, Collection};
use crate::manifest::{Document, Elsewhere, invalid};
use crate::sync::locked;
use crate::timeline::{Fields, Kind, POD, RecordId, Via};
use crate::wait::Terms;
use crate::{Error, ErrorKind, Result, names};

#[derive(Clone)]
pub(crate) enum Mode {
    /// Objects of this kind must be new; any others are applied.
    Create(Kind),
    Apply,
}

/// Handles to what a manifest held, in its order.
#[derive(Clone)]
pub struct Applied(pub(crate) Vec<Arc<Subject>>);

impl Applied {
    /// The objects of one kind, such as `of::<Job>()`.
    #[must_use]
    pub fn of<K: kube::Resource<DynamicType = ()>>(&self) -> Vec<Handle<K>> {
        let kind = Kind::new(&K::api_version(&()), &K::kind(&()));
        self.0.iter().filter(|subject| subject.kind == kind).cloned().map(Handle::new).collect()
    }

    /// All of them.
    #[must_use]
    pub fn all(&self) -> Vec<Handle<DynamicObject>> {
        self.0.iter().cloned().map(Handle::new).collect()
    }
}

impl std::fmt::Debug for Applied {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.all()).finish()
    }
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
                return Err(invalid(format!("{origin}: {label} has metadata.namespace {named}, but is applied to {own}"))
                    .advise("remove that field, or use the manifest's `override_namespace` or `allow_other_namespaces`"));
            }
        }
        let mut subjects = Vec::new();
        for document in documents {
            let rejected = format!("{}: the server rejected {}", document.origin, document.label());
            subjects.push(Box::pin(self.send_one(&api, document, mode)).await.map_err(|error| {
                match error.kind() {
                    ErrorKind::Api => error.because(ErrorKind::Manifest, rejected),
                    _ => error,
                }
            })?);
        }
        Ok(subjects)
    }

    async fn send_one(&self, api: &Api, mut document: Document, mode: &Mode) -> Result<Arc<Subject>> {
        let (kind, context) = (document.kind(), &api.context);
        let named = document.namespace().filter(|_| document.elsewhere == Elsewhere::Allow);
        let scope = self.within(named.unwrap_or(&self.namespace));
        let metadata = &mut document.body["metadata"];
        let is_generated = metadata["name"].text().is_empty();
        if is_generated {
            // Chosen here as the server would, so that sending it twice cannot make two objects.
            let prefix: String = metadata["generateName"].text().chars().take(58).collect();
            metadata["name"] = format!("{prefix}{}", names::random(5)).into();
        }
        let subject = Subject::named(scope.clone(), kind.clone(), metadata["name"].text());
        let attachment = subject.place(context).await?.clone();
        let collection = &attachment.collection;
        metadata["namespace"] = collection.namespace.clone().into();
        let is_shared = scope.shared_recorder(collection).is_some();
        if kind.owns_pods() || kind == POD || (is_shared && kind.is_custom()) {
            // A caller who may only create still can.
            subject.attach(context).await.map(drop).or_else(ignoring(ErrorKind::Forbidden))?;
        }

        let must_be_new = is_generated || matches!(mode, Mode::Create(wanted) if *wanted == kind);
        let id = scope.write(api, &attachment, &document.body, must_be_new).await?;
        subject.bind(id);
        if !is_shared || kind.name == "ResourceQuota" {
            await_usable(api, collection, &document.body).await?;
        }
        if kind.name == "Deployment" {
            let labels = document.body["spec"]["selector"]["matchLabels"].pairs();
            self.call_witness(context, &scope.namespace, labels).await?;
        }
        Ok(subject)
    }

    /// Creates or updates the object, and enters it in the timeline and the test's ledger.
    async fn write(
        &self,
        api: &Api,
        attachment: &Attachment,
        body: &Value,
        must_be_new: bool,
    ) -> Result<RecordId> {
        let Attachment { recorder, collection } = attachment;
        let (kind, name) = (&collection.kind, body["metadata"]["name"].text());
        let earlier = recorder.timeline().records().len();
        let recall = || {
            let timeline = recorder.timeline();
            timeline
                .named(kind, name)
                .filter(|it| it.id >= earlier && !it.exists())
                .map(|it| it.latest.clone())
        };
        let (object, id, is_ours) = match api
            .create_or_recall(collection, &self.owned(collection, body, &Value::Null), &recall)
            .await
        {
            Err(error) if error.already_exists() && !must_be_new => {
                let existing = api.get(collection, name).await?.unwrap_or_default();
                // What one test has put outside its namespace, the next to apply it shares.
                let is_ours = test_owners(&existing).next().is_some();
                let body = if is_ours { self.owned(collection, body, &existing) } else { body.clone() };
                let updated = api.update(collection, &existing, &body).await?;
                let id = recorder.find_or_record(kind, &updated);
                (updated, id, is_ours)
            }
            created => {
                let created = created?;
                tracing::info!(object = kind.label(name), namespace = collection.namespace, "created");
                (created.clone(), recorder.record(kind, created, Via::Change), true)
            }
        };
        if let Some(ledger) = self.ledger.as_ref().filter(|_| is_ours) {
            let (name, uid) = (name.to_owned(), object["metadata"]["uid"].text().to_owned());
            locked(&ledger.created).push(Created { collection: collection.clone(), name, uid });
        }
        Ok(id)
    }

    /// Makes the test's namespace an owner of an object outside it, which so goes even if the test is killed.
    fn owned(&self, collection: &Collection, body: &Value, existing: &Value) -> Value {
        let mut body = body.clone();
        if let Some(ledger) = self.ledger.as_ref().filter(|_| self.shared_recorder(collection).is_none()) {
            let (name, uid) = (&ledger.recorder.namespace, &ledger.namespace_uid);
            let mut owners = body["metadata"]["ownerReferences"].items().to_vec();
            owners.extend(test_owners(existing).filter(|owner| owner["uid"] != *uid).cloned());
            owners.push(json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}));
            body["metadata"]["ownerReferences"] = owners.into();
        }
        body
    }
}

/// The references to the namespaces of the tests that have applied an object. One that kindtest did
/// not create has none, whoever owns it.
pub(crate) fn test_owners(object: &Value) -> impl Iterator<Item = &Value> {
    let metadata = &object["metadata"];
    let is_kindtests = |entry: &Value| {
        entry["manager"].text().starts_with("kindtest")
            && entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].is_object()
    };
    let is_set_by_kindtest = metadata["managedFields"].items().iter().any(is_kindtests);
    metadata["ownerReferences"]
        .items()
        .iter()
        .filter(move |owner| is_set_by_kindtest && owner["kind"] == "Namespace")
}

fn ignoring(kind: ErrorKind) -> impl Fn(Error) -> Result {
    move |error| if error.kind() == kind { Ok(()) } else { Err(error) }
}

async fn await_usable(api: &Api, collection: &Collection, body: &Value) -> Result {
    let name = body["metadata"]["name"].text();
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
    let (name, spec) = (definition["metadata"]["name"].text(), &definition["spec"]);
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
