//! What a release puts outside its namespace. Left behind, it would fail the next install.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{HOOK, printed};
use crate::api::{Api, Collection};
use crate::manifest::Document;
use crate::process::Command;
use crate::sync::locked;
use crate::timeline::{Fields, Object};
use crate::tools::toolbox::isolated;
use crate::waiting::{Created, GATHERING, Scope};
use crate::writing::sharing;
use crate::{Cluster, Context, ErrorKind, Result, names};

/// In a test's tools folder: a file with the name of each release whose hooks have not been adopted yet.
const UNFINISHED: &str = "unfinished";

/// Helm marks each object but a hook with its release's namespace. So this needs nothing of the test's process, and
/// works after `kill -9` too. It must begin before the namespace is deleted, where Helm keeps its releases.
pub(crate) async fn left_outside(cluster: &Cluster, api: &Api, namespace: &str) -> Result<Vec<Created>> {
    let hooks = async {
        let mut objects = Vec::new();
        for file in std::fs::read_dir(cluster.tools_folder(namespace).join(UNFINISHED)).into_iter().flatten()
        {
            // Helm may have been stopped before it stored the release.
            for hook in stored_hooks(cluster, api, namespace, &file?.path()).await.unwrap_or_default() {
                objects.extend(made_outside(api, namespace, &hook).await);
            }
        }
        Ok(objects)
    };
    let marked = api.everywhere([("app.kubernetes.io/managed-by".to_owned(), "Helm".to_owned())].into());
    let (mut objects, hooks) = tokio::try_join!(marked, hooks)?;
    objects.retain(|(_, object)| {
        object.annotation("meta.helm.sh/release-namespace") == Some(namespace)
            && object.namespace() != namespace
            && object.controller().is_none()
    });
    objects.extend(hooks);
    let created = objects.into_iter().map(|(collection, it)| created(collection, &it));
    Ok(created.filter(|it| it.collection.kind.name != "Namespace" || it.name != namespace).collect())
}

/// Notes that Helm is about to run. Remove the file once its hooks are adopted.
pub(super) fn note_unfinished(tools_folder: &Path, release: &str) -> Result<PathBuf> {
    let folder = tools_folder.join(UNFINISHED);
    let file = folder.join(names::random(8));
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&file, release))?;
    Ok(file)
}

async fn stored_hooks(cluster: &Cluster, api: &Api, namespace: &str, file: &Path) -> Result<Vec<Document>> {
    let helm = Command::new("helm", ErrorKind::Failed).args(["get", "hooks", "--"]);
    let helm = helm.arg(std::fs::read_to_string(file)?);
    let helm = isolated(helm, &cluster.write_kubeconfig(namespace)?, &cluster.tools_folder(namespace));
    printed::documents(&helm.run(&api.context.with_timeout(2 * GATHERING)).await?)
}

/// The hooks that Helm has just made become the test's own.
pub(super) async fn adopt(scope: &Scope, hooks: &[Document]) {
    let context = &Context::new().with_timeout(2 * GATHERING);
    let (Some(test), api) = (&scope.test, scope.api.under(context)) else { return };
    for hook in hooks {
        let made = made_outside(&api, &scope.namespace, hook).await;
        if let Some((collection, object)) = made.filter(|(_, it)| !it.is_owned_by(&test.namespace_uid)) {
            let owners =
                &sharing::with_test_as_owner(test, &object, &json!({}))["metadata"]["ownerReferences"];
            let patch = json!({"metadata": {"uid": object.uid(), "ownerReferences": owners}});
            locked(&test.created).push(created(collection.clone(), &object));
            drop(api.patch(&collection, object.name(), "", &patch).await);
        }
    }
}

/// The hook's object, if that is outside the namespace and was not there before it.
async fn made_outside(api: &Api, namespace: &str, hook: &Document) -> Option<(Collection, Value)> {
    let collection = api.locate(&hook.kind(), hook.namespace().unwrap_or(namespace)).await.ok();
    let collection = collection.filter(|it| it.namespace.as_deref() != Some(namespace))?;
    let object = api.get(&collection, hook.body.name()).await.ok()??;
    let namespace = api.get(&Collection::of("Namespace", ""), namespace).await.ok()??;
    let is_newer =
        object["metadata"]["creationTimestamp"].text() >= namespace["metadata"]["creationTimestamp"].text();
    (is_newer && object.annotation(HOOK).is_some()).then_some((collection, object))
}

fn created(collection: Collection, object: &Value) -> Created {
    Created { collection, name: object.name().to_owned(), uid: object.uid().to_owned() }
}
