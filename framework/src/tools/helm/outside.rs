//! What a release puts outside its namespace. Left behind, it would fail the next install.

use serde_json::json;

use super::HOOK;
use crate::api::{Api, Collection};
use crate::managers::{Created, GATHERING, Scope, sharing};
use crate::manifest::Document;
use crate::sync::locked;
use crate::timeline::{Fields, Object};
use crate::{Context, Result};

/// Helm marks each object with its release's namespace. So this needs no record of the test's, and works after
/// `kill -9` too.
pub(crate) async fn left_outside(api: &Api, namespace: &str) -> Result<Vec<Created>> {
    let objects =
        api.everywhere([("app.kubernetes.io/managed-by".to_owned(), "Helm".to_owned())].into()).await?;
    let outside = objects.into_iter().filter(|(_, object)| {
        object.annotation("meta.helm.sh/release-namespace") == Some(namespace)
            && object.namespace() != namespace
            && object.controller().is_none()
    });
    let created = outside.map(|(collection, it)| Created {
        collection,
        name: it.name().to_owned(),
        uid: it.uid().to_owned(),
    });
    Ok(created.filter(|it| it.collection.kind.name != "Namespace" || it.name != namespace).collect())
}

/// Hooks get no such mark, so those that Helm has just made become the test's own.
pub(super) async fn adopt(scope: &Scope, hooks: &[Document]) {
    let context = &Context::new().with_timeout(2 * GATHERING);
    let (Some(test), api) = (&scope.test, scope.api.under(context)) else { return };
    for hook in hooks {
        let adopt = async {
            let collection = api
                .locate(&hook.kind(), hook.namespace().unwrap_or(&scope.namespace))
                .await
                .ok()
                .filter(|it| !test.contains(it))?;
            let object = api.get(&collection, hook.body.name()).await.ok()??;
            let namespace = api.get(&Collection::of("Namespace", ""), &scope.namespace).await.ok()??;
            let is_newer = object["metadata"]["creationTimestamp"].text()
                >= namespace["metadata"]["creationTimestamp"].text();
            if is_newer && object.annotation(HOOK).is_some() && !object.is_owned_by(&test.namespace_uid) {
                let owners =
                    &sharing::with_test_as_owner(test, &object, &json!({}))["metadata"]["ownerReferences"];
                let patch = json!({"metadata": {"uid": object.uid(), "ownerReferences": owners}});
                // Noted first, since Helm's exit can cut this short.
                locked(&test.created).push(Created {
                    collection: collection.clone(),
                    name: object.name().to_owned(),
                    uid: object.uid().to_owned(),
                });
                api.patch(&collection, object.name(), "", &patch).await.ok()?;
            }
            Some(())
        };
        adopt.await;
    }
}
