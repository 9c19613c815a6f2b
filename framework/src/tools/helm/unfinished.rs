//! The hooks of a Helm that was stopped. Helm does not mark a hook with its release, and one with a random name is not
//! in the preview, so only the stored release tells whose it is.

use std::path::{Path, PathBuf};

use super::printed;
use crate::api::Api;
use crate::base::names;
use crate::host::process::Command;
use crate::manifest::Document;
use crate::tools::toolbox::isolated;
use crate::waiting::GATHERING;
use crate::{Cluster, ErrorKind, Result};

/// In a test's tools folder: a file with the name of each release whose hooks have not been noted yet.
const UNFINISHED: &str = "unfinished";

/// Notes that Helm is about to run. Remove the file once its hooks are noted.
pub(super) fn note(tools_folder: &Path, release: &str) -> Result<PathBuf> {
    let folder = tools_folder.join(UNFINISHED);
    let file = folder.join(names::random(8));
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&file, release))?;
    Ok(file)
}

/// This needs nothing of the test's process. Call it before the namespace is deleted, where Helm keeps its releases.
pub(crate) async fn unfinished_hooks(cluster: &Cluster, api: &Api, namespace: &str) -> Vec<Document> {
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
    let helm = isolated(helm, &cluster.write_kubeconfig(namespace)?, &cluster.tools_folder(namespace));
    printed::documents(&helm.run(&api.context.with_timeout(10 * GATHERING)).await?)
}
