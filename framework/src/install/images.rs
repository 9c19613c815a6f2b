//! Copies local images into the nodes, once for each content.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::names;
use crate::cleanup::Deletion;
use crate::cluster::kind::archive;
use crate::host::lock::{self, Access};
use crate::host::{files, state_file};
use crate::state::Scope;
use crate::timeline::{Fields, Object};
use crate::wait::Terms;
use crate::waiting::Subject;
use crate::{Cluster, Context, Error, ErrorKind, Handle, Result, Wait};

/// `images.json`: the digest that each name has in the nodes now. Going back to an earlier content
/// changes that digest, so it is loaded again.
#[derive(Default, Serialize, Deserialize)]
struct Loaded {
    images: BTreeMap<String, String>,
}

impl Cluster {
    /// Copies an image from Docker or Podman into every node, unless that content is there under
    /// that name. Returns whether it did.
    ///
    /// The workloads that were [installed](Self::install) with that name are then restarted, and no pod of the
    /// old build is left when this returns.
    ///
    /// Pods must not pull it again: give it a tag other than `latest`, or set `imagePullPolicy`.
    #[track_caller]
    pub fn load_image(&self, image: &str) -> Wait<bool> {
        let image = image.to_owned();
        self.wait(async move |cluster, terms| {
            let (context, kind) = (&terms.context, cluster.kind_cluster("load an image")?);
            let id = archive::image_id(context, kind.engine, &image).await?;
            let load = async {
                // `kind load docker-image` does not see Podman's images.
                let file = files::temporary_beside(&cluster.folder().file("image.tar"), b"")?;
                archive::save(context, kind.engine, &image, file.path()).await?;
                archive::import(context, &kind, file.path(), &archive::tags(context, file.path()).await?)
                    .await
            };
            cluster.unless_loaded(context, std::slice::from_ref(&image), &id, load).await
        })
    }

    /// As [`load_image`](Self::load_image), from an archive that `docker save` or `podman save` wrote.
    #[track_caller]
    pub fn load_archive(&self, path: impl AsRef<Path>) -> Wait<bool> {
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        self.wait(async move |cluster, terms| {
            let (context, kind) = (&terms.context, cluster.kind_cluster("load an image")?);
            let digest = context.bound("the archive's checksum", checksum(path.clone())).await??;
            let tags = archive::tags(context, &path).await?;
            cluster
                .unless_loaded(context, &tags, &digest, archive::import(context, &kind, &path, &tags))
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
        let mut loaded: Loaded = state_file::read(&path)?.unwrap_or_default();
        let names: Vec<_> = tags.iter().map(|tag| stored_name(tag)).collect();
        if names.iter().all(|name| loaded.images.get(name).is_some_and(|it| it == digest)) {
            return Ok(false);
        }
        // A load that is cut short leaves the nodes with either content.
        loaded.images.retain(|name, _| !names.contains(name));
        state_file::write(&path, &loaded)?;
        load.await?;
        Box::pin(self.restart_installed(context, &names)).await?;
        loaded.images.extend(names.into_iter().map(|name| (name, digest.to_owned())));
        state_file::write(&path, &loaded)?;
        Ok(true)
    }

    /// Deletes the pods of the installed workloads that use these images. A rollout would leave the old
    /// build running if the new one is broken.
    async fn restart_installed(&self, context: &Context, names: &[String]) -> Result {
        let workloads = self.installed_workloads();
        if workloads.is_empty() {
            return Ok(());
        }
        let (api, terms) = (self.api(context)?, Terms::background(context.clone()));
        for (collection, name) in workloads {
            let Some(workload) = api.get(&collection, &name).await? else { continue };
            if workload["spec"]["template"]
                .containers()
                .any(|it| names.contains(&stored_name(it["image"].text())))
            {
                let scope = Scope::on(api.clone(), workload.namespace()).without_logs();
                let workload = Handle::<()>::new(Subject::named(scope, collection.kind, &name));
                workload.pods().delete_with(Deletion::quick()).on(&terms).await?;
            }
        }
        Ok(())
    }
}

fn stored_name(image: &str) -> String {
    archive::canonical(image.strip_prefix("localhost/").unwrap_or(image))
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
