//! Finds kind and a container engine, and words their commands.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::command::Command;
use super::store::Folder;
use super::unusable;
use crate::{Context, Result, settings};

const PROVIDER: &str = "KIND_EXPERIMENTAL_PROVIDER";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Engine {
    Docker,
    Podman,
}

fn find(program: &str, also_in: Option<PathBuf>) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_program =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    std::env::split_paths(&path).chain(also_in).map(|folder| folder.join(program)).find(is_program)
}

pub(super) fn kind_program() -> Result<PathBuf> {
    find("kind", Some(settings::get()?.cache.join("bin"))).ok_or_else(|| {
        unusable("kind is not installed")
            .advise("install it from https://kind.sigs.k8s.io/docs/user/quick-start/ and put it on PATH")
    })
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    /// The first that answers. kind itself picks Docker even when its daemon is down.
    pub(super) async fn detect(context: &Context) -> Result<Self> {
        let provider = std::env::var(PROVIDER).ok();
        let chosen =
            settings::get()?.engine.or(provider.as_deref().filter(|it| matches!(*it, "docker" | "podman")));
        let mut silent = None;
        for engine in [Self::Docker, Self::Podman] {
            if chosen.is_some_and(|chosen| chosen != engine.name()) || find(engine.name(), None).is_none() {
                continue;
            }
            let asked = engine
                .command()
                .args(["ps", "--quiet"])
                .run(&context.with_timeout(Duration::from_secs(20)))
                .await;
            match asked {
                Ok(_) => return Ok(engine),
                Err(error) if context.is_done() => return Err(error),
                Err(error) => drop(silent.get_or_insert((engine.name(), error))),
            }
        }
        Err(match silent {
            Some((name, error)) => error
                .because(crate::ErrorKind::Cluster, format!("{name} is installed but does not answer"))
                .advise(format!("start {name}, and check that `{name} ps` works for this user")),
            None => unusable(format!(
                "no container engine is installed (looked for {})",
                chosen.unwrap_or("docker and podman")
            ))
            .advise("install Docker (https://docs.docker.com/engine/install/) or Podman (https://podman.io)"),
        })
    }

    pub(super) fn command(self) -> Command {
        Command::new(self.name())
    }

    /// `kind WORDS --name NAME`, kept away from the user's own kubeconfig.
    pub(super) fn kind(self, folder: &Folder, words: &[&str]) -> Result<Command> {
        let command = Command::new(kind_program()?).args(words).args(["--name", &folder.name]);
        Ok(command.env(PROVIDER, self.name()).env("KUBECONFIG", folder.kubeconfig()))
    }

    pub(super) async fn nodes(self, context: &Context, folder: &Folder) -> Result<Vec<String>> {
        let filter = format!("label=io.x-k8s.kind.cluster={}", folder.name);
        let listing = self.command().args(["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"]);
        let mut nodes: Vec<_> = listing.run(context).await?.lines().map(str::to_owned).collect();
        nodes.sort();
        Ok(nodes)
    }

    /// Changes when any node stops or is restarted.
    pub(super) async fn node_states(self, context: &Context, folder: &Folder) -> Result<String> {
        let nodes = self.nodes(context, folder).await?;
        if nodes.is_empty() {
            return Ok(String::new());
        }
        let format = "{{.State.Running}} {{.State.Paused}} {{.State.StartedAt}}";
        self.command().args(["inspect", "--format", format]).args(nodes).run(context).await
    }

    /// Removes the cluster's nodes and then its files.
    pub(super) async fn destroy(self, context: &Context, folder: &Folder) -> Result {
        let nodes = self.nodes(context, folder).await?;
        if !nodes.is_empty() {
            // Podman would give each node ten seconds to shut down. It fails for one that has stopped.
            drop(self.command().arg("kill").args(nodes).run(context).await);
            super::store::make_private(&folder.path())?;
            // kind would fail on a kubeconfig that was cut short.
            let _ = std::fs::remove_file(folder.kubeconfig());
            self.kind(folder, &["delete", "cluster"])?
                .arg("--kubeconfig")
                .arg(folder.kubeconfig())
                .run(context)
                .await?;
        }
        folder.clear()
    }
}
