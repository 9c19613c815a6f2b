//! Finds kind and a container engine.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::messages::unusable;
use crate::process::Command;
use crate::{Context, ErrorKind, Result, settings};

/// The variable that tells kind which engine to use.
pub(super) const PROVIDER: &str = "KIND_EXPERIMENTAL_PROVIDER";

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

/// The kind program, with no arguments yet.
pub(crate) fn kind_command() -> Result<Command> {
    let program = find("kind", Some(settings::get()?.cache.join("bin"))).ok_or_else(|| {
        unusable("kind is not installed")
            .advise("install it from https://kind.sigs.k8s.io/docs/user/quick-start/ and put it on PATH")
    })?;
    Ok(Command::new(program, ErrorKind::Cluster))
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    /// The first that answers. kind itself picks Docker even when its daemon is down.
    pub async fn detect(context: &Context) -> Result<Self> {
        let provider = std::env::var(PROVIDER).ok();
        let chosen =
            settings::get()?.engine.or(provider.as_deref().filter(|it| matches!(*it, "docker" | "podman")));
        let mut first_failure = None;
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
                Err(error) => drop(first_failure.get_or_insert((engine.name(), error))),
            }
        }
        Err(match first_failure {
            Some((name, error)) => error
                .because(ErrorKind::Cluster, format!("{name} is installed but does not answer"))
                .advise(format!("start {name}, and check that `{name} ps` works for this user")),
            None => unusable(format!(
                "no container engine is installed (looked for {})",
                chosen.unwrap_or("docker and podman")
            ))
            .advise("install Docker (https://docs.docker.com/engine/install/) or Podman (https://podman.io)"),
        })
    }

    pub(super) fn command(self) -> Command {
        Command::new(self.name(), ErrorKind::Cluster)
    }

    /// The folder in which it stores images. That can be on another machine.
    pub async fn storage(self, context: &Context) -> Result<PathBuf> {
        let format = if self == Self::Docker { "{{.DockerRootDir}}" } else { "{{.Store.GraphRoot}}" };
        Ok(self.command().args(["info", "--format", format]).run(context).await?.trim().into())
    }
}
