//! Image archives: saving one from the engine, reading its names, and importing it into the nodes.

use std::fs::File;
use std::path::Path;

use serde_json::Value;

use super::cluster::KindCluster;
use super::engine::Engine;
use crate::host::files;
use crate::host::process::Command;
use crate::timeline::Fields;
use crate::{Context, Error, ErrorKind, Result};

/// The engine's id of a local image, which changes with its content.
pub(crate) async fn image_id(context: &Context, engine: Engine, image: &str) -> Result<String> {
    let inspect = engine.command().args(["image", "inspect", "--format", "{{.Id}}", "--", image]);
    let id = inspect.output(context).await?.success().map_err(|error| {
        error
            .because(ErrorKind::Usage, format!("{} has no image {image}", engine.name()))
            .advise("build or pull it first")
    })?;
    Ok(id.trim().to_owned())
}

pub(crate) async fn save(context: &Context, engine: Engine, image: &str, archive: &Path) -> Result {
    // Without a tag, Docker would save every tag of the name.
    let save = engine.command().args(["save", "--output"]).arg(archive).args(["--", &tagged(image)]);
    save.run(context).await.map(drop)
}

pub(crate) async fn import(
    context: &Context,
    cluster: &KindCluster,
    archive: &Path,
    tags: &[String],
) -> Result {
    if let Err(error) = cluster.kind(&["load", "image-archive"])?.arg(archive).run(context).await {
        // If this fails too, kind's message is the one that users can look up.
        import_own_platform(context, cluster, archive).await.map_err(|_| error)?;
    }
    // Podman calls a local `app:1` `localhost/app:1`, where a pod that asks for `app:1` does not look.
    for (tag, short) in tags.iter().filter_map(|tag| Some((tag, tag.strip_prefix("localhost/")?))) {
        for node in &cluster.kubernetes_nodes(context).await? {
            cluster.ctr(node).args(["images", "tag", "--force", tag, &canonical(short)]).run(context).await?;
        }
    }
    Ok(())
}

/// kind imports every platform that an archive lists. Docker's containerd store lists them all, but saves
/// only the one that was pulled. An older kind also cannot read a newer containerd's settings.
async fn import_own_platform(context: &Context, cluster: &KindCluster, archive: &Path) -> Result {
    for node in &cluster.kubernetes_nodes(context).await? {
        let exec = || cluster.engine.command().args(["exec", "--privileged", "--interactive", node]);
        let settings = exec().args(["containerd", "config", "dump"]).run(context).await?;
        let import = ["ctr", "-n", "k8s.io", "images", "import", "--digests", "--snapshotter"];
        exec()
            .args(import)
            .args([snapshotter(&settings), "-"])
            .stdin(File::open(archive)?)
            .run(context)
            .await?;
    }
    Ok(())
}

/// The section that names it differs between containerd's versions. The others leave it empty.
fn snapshotter(settings: &str) -> &str {
    let values = settings.lines().filter_map(|line| line.trim().strip_prefix("snapshotter = "));
    values.map(|value| value.trim_matches(['"', '\''])).find(|value| !value.is_empty()).unwrap_or("overlayfs")
}

/// Copies an image into a new cluster, if the engine has it and the nodes do not. The nodes would pull it
/// without this machine's login, mirror or certificates.
pub(super) async fn preload(context: &Context, cluster: &KindCluster, image: &str) -> Result {
    let image = canonical(image);
    if image_id(context, cluster.engine, &image).await.is_err() {
        return Ok(());
    }
    let list = cluster.ctr(&cluster.first_node()).args(["images", "list", "--quiet"]);
    if list.run(context).await?.lines().any(|name| name == image) {
        return Ok(());
    }
    let file = files::temporary_beside(&cluster.kubeconfig, b"")?;
    save(context, cluster.engine, &image, file.path()).await?;
    import(context, cluster, file.path(), &[]).await
}

/// The names of the images in an archive, in Docker's format or OCI's.
pub(crate) async fn tags(context: &Context, archive: &Path) -> Result<Vec<String>> {
    let member = async |name: &str| {
        let text =
            Command::new("tar", ErrorKind::Cluster).arg("-xOf").arg(archive).arg(name).run(context).await;
        text.ok().and_then(|text| serde_json::from_str::<Value>(&text).ok()).unwrap_or_default()
    };
    let docker = member("manifest.json").await;
    let mut tags: Vec<_> = docker
        .items()
        .iter()
        .flat_map(|image| image["RepoTags"].items())
        .map(|it| it.text().to_owned())
        .collect();
    if tags.is_empty() {
        let oci = member("index.json").await;
        let name = |image: &Value| {
            let names = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
            names.iter().find_map(|key| image["annotations"][key].as_str()).map(str::to_owned)
        };
        tags = oci["manifests"].items().iter().filter_map(name).collect();
    }
    if tags.is_empty() && !context.is_done() {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("{} is not an archive of a named image", archive.display()),
        )
        .advise("write it with `docker save NAME:TAG` or `podman save NAME:TAG`"));
    }
    context.bound("the archive's names", std::future::ready(tags)).await
}

fn tagged(image: &str) -> String {
    if image.rsplit('/').next().is_some_and(|last| last.contains(':')) {
        image.to_owned()
    } else {
        format!("{image}:latest")
    }
}

/// The name in full, as containerd stores it.
pub(crate) fn canonical(image: &str) -> String {
    let image = tagged(image);
    let path = match image.split_once('/') {
        Some(("docker.io", path)) => path,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => return image,
        _ => &image,
    };
    format!("docker.io/{}{path}", if path.contains('/') { "" } else { "library/" })
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("app", "docker.io/library/app:latest")]
    #[case("docker.io/app:1", "docker.io/library/app:1")]
    #[case("team/app:1", "docker.io/team/app:1")]
    #[case("example.com:5000/app", "example.com:5000/app:latest")]
    fn names_are_completed(#[case] short: &str, #[case] full: &str) {
        assert_eq!(super::canonical(short), full);
    }

    #[rstest::rstest]
    #[case::containerd_1("  snapshotter = \"fuse-overlayfs\"\n    snapshotter = \"\"", "fuse-overlayfs")]
    #[case::containerd_2("    snapshotter = ''\n  snapshotter = 'native'", "native")]
    #[case::unset("disable_snapshot_annotations = true", "overlayfs")]
    fn the_nodes_snapshotter_is_found(#[case] settings: &str, #[case] expected: &str) {
        assert_eq!(super::snapshotter(settings), expected);
    }
}
