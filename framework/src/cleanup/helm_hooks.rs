//! The hooks of a Helm that was stopped. Helm does not mark a hook with its release, and one with a random name is not
//! in the preview, so only the stored release tells whose it is.

use std::path::{Path, PathBuf};

use crate::api::Api;
use crate::base::names;
use crate::host::process::Command;
use crate::isolation::Name;
use crate::manifest::Document;
use crate::timeline::Object;
use crate::waiting::GATHERING;
use crate::{Cluster, ErrorKind, Result, manifest};

/// In a test's tools folder: a file with the name of each release whose hooks have not been noted yet.
const UNFINISHED: &str = "unfinished";

/// Notes that Helm is about to run. Remove the file once its hooks are noted.
pub(crate) fn note(tools_folder: &Path, release: &str) -> Result<PathBuf> {
    let folder = tools_folder.join(UNFINISHED);
    let file = folder.join(names::random(8));
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&file, release))?;
    Ok(file)
}

/// This needs nothing of the test's process. Call it before the namespace is deleted, where Helm keeps its releases.
pub(crate) async fn unfinished(cluster: &Cluster, api: &Api, namespace: &str) -> Vec<Document> {
    let mut hooks = Vec::new();
    for file in
        std::fs::read_dir(cluster.tools_folder(namespace).join(UNFINISHED)).into_iter().flatten().flatten()
    {
        // Helm may have been stopped before it stored the release.
        hooks.extend(stored_hooks(cluster, api, namespace, &file.path()).await.unwrap_or_default());
    }
    hooks
}

async fn stored_hooks(cluster: &Cluster, api: &Api, namespace: &str, file: &Path) -> Result<Vec<Document>> {
    let helm = Command::new("helm", ErrorKind::Failed).args(["get", "hooks", "--"]);
    let helm = helm.arg(std::fs::read_to_string(file)?);
    let helm = cluster.confine(helm, &cluster.write_kubeconfig(namespace)?, namespace);
    manifest::printed_by_helm(&helm.run(&api.context.with_timeout(10 * GATHERING)).await?)
}

/// The names of those of the objects that lie outside the namespace.
pub(crate) async fn names_outside(api: &Api, namespace: &str, documents: &[Document]) -> Vec<Name> {
    let mut names = Vec::new();
    for document in documents.iter().filter(|it| !it.body.name().is_empty()) {
        let collection = api.locate(&document.kind(), document.namespace().unwrap_or(namespace)).await.ok();
        let outside = collection.filter(|it| it.namespace.as_deref() != Some(namespace));
        names.extend(outside.map(|it| Name::of(&it, document.body.name())));
    }
    names
}
