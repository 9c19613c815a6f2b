//! Local images into the nodes, once for each content.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::Command;
use super::lock::{self, Access};
use super::tools::Engine;
use super::{Cluster, store};
use crate::timeline::Fields;
use crate::{Context, Error, ErrorKind, Result, Wait, names};

/// `images.json`: what each name holds now. By name, so that going back to an earlier content loads it again.
#[derive(Default, Serialize, Deserialize)]
struct Loaded {
    images: BTreeMap<String, String>,
}

impl Cluster {
    /// Copies an image from Docker or Podman into every node, unless that content is there under
    /// that name. Returns whether it did.
    ///
    /// Pods must not pull it again: give it a tag other than `latest`, or set `imagePullPolicy`.
    #[track_caller]
    pub fn load_image(&self, image: &str) -> Wait<bool> {
        let image = image.to_owned();
        self.wait(async move |cluster, terms| {
            let (context, engine) = (&terms.context, cluster.engine("load an image")?);
            let inspect = engine.command().args(["image", "inspect", "--format", "{{.Id}}", "--", &image]);
            let id = inspect.run(context).await.map_err(|error| match error.kind() {
                ErrorKind::Cluster => error
                    .because(ErrorKind::Usage, format!("{} has no image {image}", engine.name()))
                    .advise("build or pull it first"),
                _ => error,
            })?;
            let load = async {
                // `kind load docker-image` does not see Podman's images.
                let archive = store::draft(&cluster.folder().file("image.tar"), b"")?;
                // Without a tag, Docker would save every tag of the name.
                engine
                    .command()
                    .args(["save", "--output"])
                    .arg(archive.path())
                    .args(["--", &tagged(&image)])
                    .run(context)
                    .await?;
                cluster.import(context, engine, archive.path(), &tags(context, archive.path()).await?).await
            };
            cluster.unless_loaded(context, std::slice::from_ref(&image), id.trim(), load).await
        })
    }

    /// As [`load_image`](Self::load_image), from an archive that `docker save` or `podman save` wrote.
    #[track_caller]
    pub fn load_archive(&self, path: impl AsRef<Path>) -> Wait<bool> {
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        self.wait(async move |cluster, terms| {
            let (context, engine) = (&terms.context, cluster.engine("load an image")?);
            let digest = context.bound("the archive's checksum", checksum(path.clone())).await??;
            let tags = tags(context, &path).await?;
            cluster
                .unless_loaded(context, &tags, &digest, cluster.import(context, engine, &path, &tags))
                .await
        })
    }

    async fn unless_loaded(
        &self,
        context: &Context,
        tags: &[String],
        digest: &str,
        load: impl Future<Output = Result>,
    ) -> Result<bool> {
        let _lock =
            lock::acquire(context, "another image to load", &self.folder().lock("images"), Access::Exclusive)
                .await?;
        let path = self.folder().file("images.json");
        let mut loaded: Loaded = store::read(&path)?.unwrap_or_default();
        let names: Vec<_> =
            tags.iter().map(|tag| canonical(tag.strip_prefix("localhost/").unwrap_or(tag))).collect();
        if names.iter().all(|name| loaded.images.get(name).is_some_and(|it| it == digest)) {
            return Ok(false);
        }
        // A load that is cut short leaves the nodes with either content.
        loaded.images.retain(|name, _| !names.contains(name));
        store::write(&path, &loaded)?;
        load.await?;
        loaded.images.extend(names.into_iter().map(|name| (name, digest.to_owned())));
        store::write(&path, &loaded)?;
        Ok(true)
    }

    async fn import(&self, context: &Context, engine: Engine, archive: &Path, tags: &[String]) -> Result {
        engine.kind(self.folder(), &["load", "image-archive"])?.arg(archive).run(context).await?;
        // Podman calls a local `app:1` `localhost/app:1`, where a pod that asks for `app:1` does not look.
        for (tag, short) in tags.iter().filter_map(|tag| Some((tag, tag.strip_prefix("localhost/")?))) {
            for node in
                engine.nodes(context, self.folder()).await?.iter().filter(|it| !it.ends_with("load-balancer"))
            {
                let ctr =
                    ["exec", node, "ctr", "-n", "k8s.io", "images", "tag", "--force", tag, &canonical(short)];
                engine.command().args(ctr).run(context).await?;
            }
        }
        Ok(())
    }
}

async fn tags(context: &Context, archive: &Path) -> Result<Vec<String>> {
    let member = async |name: &str| {
        let text = Command::new("tar").arg("-xOf").arg(archive).arg(name).run(context).await;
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

async fn checksum(path: PathBuf) -> Result<String> {
    let name = path.display().to_string();
    let read = move || {
        let (mut file, mut buffer) = (std::fs::File::open(path)?, vec![0; 1 << 20]);
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(names::hex(&digest.finish())),
                length => digest.update(&buffer[..length]),
            }
        }
    };
    let sum: std::io::Result<_> = tokio::task::spawn_blocking(read).await.map_err(std::io::Error::other)?;
    sum.map_err(|error| Error::new(ErrorKind::Usage, format!("{name}: {error}")))
}

fn tagged(image: &str) -> String {
    if image.rsplit('/').next().is_some_and(|last| last.contains(':')) {
        image.to_owned()
    } else {
        format!("{image}:latest")
    }
}

/// The name as containerd files it.
fn canonical(image: &str) -> String {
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
}
