//! One server for many tests.
//!
//! Its namespace is named after its manifest. So a changed manifest starts afresh, and meets neither an immutable field,
//! nor half-written data, nor a broken pod that Kubernetes would keep.

use std::fmt;
use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::manifests;
use crate::api::Collection;
use crate::base::sync::locked;
use crate::base::{names, settings};
use crate::cleanup::shared::{self, SHARED, SHARED_BY};
use crate::host::lock::{self, Access};
use crate::host::user_id;
use crate::manifest::{Document, Elsewhere};
use crate::state::{Scope, TestState};
use crate::timeline::{Kind, Object};
use crate::wait::Terms;
use crate::waiting::GATHERING;
use crate::{
    DeploymentManager, Error, ErrorKind, JobManager, Manager, Manifest, PodManager, Result, ServiceManager,
    StatefulSetManager,
};

/// The label of one whose workloads have not reached their goals.
const BROKEN: &str = "kindtest/broken";
const LONGEST_NAME: usize = 40;

/// The namespace of a server that tests share, from [`TestNamespace::shared`](crate::TestNamespace::shared).
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let shared = ns.shared("postgres", Manifest::file("postgres.yaml")?).await?;
/// shared.statefulsets().named("db").pod(0).exec(["createdb", ns.name()]).await?;
/// let host = format!("db.{}", shared.name());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SharedNamespace {
    scope: Scope,
}

impl SharedNamespace {
    pub(crate) async fn join(
        test: &Arc<TestState>,
        terms: &Terms,
        name: &str,
        manifest: Manifest,
    ) -> Result<Self> {
        if name.is_empty() || names::slug(name, LONGEST_NAME) != name {
            let why = format!("a shared namespace cannot be called {name:?}");
            let advice =
                format!("use up to {LONGEST_NAME} lower-case letters and digits, with hyphens between them");
            return Err(Error::new(ErrorKind::Usage, why).advise(advice));
        }
        let (namespace, documents) = place(name, manifest)?;
        let (cluster, api) = (test.cluster(), test.api.under(&terms.context));
        for version in shared::list(&api, Some(name)).await? {
            if version.name() != namespace || version["metadata"]["labels"][BROKEN].is_string() {
                shared::remove_unless_used(cluster, &api, version).await?;
            }
        }
        let path = shared::lock_of(cluster, &namespace);
        let lock = lock::acquire(
            &terms.context,
            &format!("namespace {namespace} to be removed"),
            &path,
            Access::Shared,
        )
        .await?;
        locked(&test.shared_namespaces).push((namespace.clone(), lock));

        let started = async {
            manifests::for_test(test, terms, &namespace, &documents)
                .await?
                .without_vanished()
                .ready()
                .on(terms)
                .await
        };
        if let Err(error) = Box::pin(started).await {
            if error.kind() != ErrorKind::Cancelled {
                let api = api.under(&terms.context.overtime(GATHERING));
                let mark = json!({"metadata": {"labels": {BROKEN: "true"}}});
                drop(api.patch(&Collection::of("Namespace", ""), &namespace, "", &mark).await);
            }
            return Err(error);
        }
        Ok(Self { scope: Scope::of_test(test).within(&namespace) })
    }

    /// Its name, such as `shared-postgres-3f9a61c2`. From a pod, its Service `db` is the host `db.NAME`.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.scope.namespace
    }

    /// Its pods.
    #[must_use]
    pub fn pods(&self) -> PodManager {
        self.objects()
    }

    /// Its Jobs.
    #[must_use]
    pub fn jobs(&self) -> JobManager {
        self.objects()
    }

    /// Its StatefulSets.
    #[must_use]
    pub fn statefulsets(&self) -> StatefulSetManager {
        self.objects()
    }

    /// Its Deployments.
    #[must_use]
    pub fn deployments(&self) -> DeploymentManager {
        self.objects()
    }

    /// Its Services.
    #[must_use]
    pub fn services(&self) -> ServiceManager {
        self.objects()
    }

    /// Its objects of any other kind.
    #[must_use]
    pub fn objects<K: kube::Resource<DynamicType = ()>>(&self) -> Manager<K> {
        Manager::typed(self.scope.clone())
    }

    /// Its objects of a kind that has no Rust type.
    #[must_use]
    pub fn dynamic(&self, api_version: &str, kind: &str) -> Manager<DynamicObject> {
        Manager::of(self.scope.clone(), Kind::new(api_version, kind))
    }
}

/// Returns the namespace's name, and the Namespace itself followed by the manifest's objects inside it.
fn place(name: &str, manifest: Manifest) -> Result<(String, Vec<Document>)> {
    let (settings, user) = (settings::get()?, user_id()?);
    let mut documents = manifest.override_namespace().documents()?;
    let bodies: Value = documents.iter().map(|document| document.body.clone()).collect();
    let namespace = format!("shared-{name}-{}", &names::fingerprint(json!([user, bodies]))[..8]);
    for document in &mut documents {
        document.body["metadata"]["namespace"] = namespace.as_str().into();
        document.elsewhere = Elsewhere::Allow;
    }

    let mut metadata = json!({"name": namespace, "labels": settings.namespace_labels, "annotations": settings.namespace_annotations});
    metadata["labels"][SHARED] = name.into();
    metadata["labels"][SHARED_BY] = user.into();
    let home =
        Manifest::from(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).documents()?;
    Ok((namespace, [home, documents].concat()))
}

impl fmt::Debug for SharedNamespace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "SharedNamespace({})", self.name())
    }
}
