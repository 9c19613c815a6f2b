//! Checks everything that a cluster needs.

use std::path::Path;

use super::files;
use super::handle::Cluster;
use super::kind::engine::{Engine, kind_command};
use super::messages::unusable;
use crate::wait::Defaults;
use crate::{Context, Error, Result, Wait, settings};

const MIB: u64 = 1 << 20;

/// One thing that [`doctor`] looked at.
#[derive(Debug)]
pub struct Check {
    name: &'static str,
    outcome: Result<String>,
}

impl Check {
    /// What was checked, such as `kind` or `disk`.
    #[must_use]
    pub fn name(&self) -> &str {
        self.name
    }

    /// What was found.
    ///
    /// # Errors
    /// What is wrong, and how to mend it.
    pub fn outcome(&self) -> Result<&str, &Error> {
        self.outcome.as_deref()
    }
}

/// Checks the settings, the state folder, kind, the engine and the disk; or, where a cluster is
/// named, that it answers. Creates no cluster.
pub async fn doctor() -> Vec<Check> {
    let check = |name, outcome| Check { name, outcome };
    let settings = match settings::get() {
        Ok(settings) => settings,
        Err(error) => return vec![check("settings", Err(error))],
    };
    let mut checks = vec![check("settings", Ok("every KINDTEST_* value is valid".to_owned()))];
    let writable = files::temporary_beside(&settings.home.join("locks/doctor"), b"doctor");
    checks.push(check("state", writable.and_then(|_| free_space(&settings.home, 10 * MIB))));
    if settings.kubeconfig.is_some() || settings.context.is_some() {
        let found =
            Cluster::shared().await.map(|cluster| format!("{} answers", cluster.config().cluster_url));
        checks.push(check("cluster", found));
        return checks;
    }
    let kind = Wait::new(&Defaults::default(), async |terms| {
        Ok(kind_command()?.arg("version").run(&terms.context).await?.trim().to_owned())
    });
    checks.push(check("kind", kind.await));
    let context = Context::new().with_timeout(settings.timeout);
    let engine = Engine::detect(&context).await;
    checks.push(check("engine", engine.clone().map(|engine| format!("{} answers", engine.name()))));
    if let Ok(engine) = engine {
        checks.push(check("disk", disk(&context, engine).await));
    }
    checks
}

async fn disk(context: &Context, engine: Engine) -> Result<String> {
    let root = engine.storage(context).await?;
    if root.exists() {
        free_space(&root, 2048 * MIB)
    } else {
        Ok("not checked: the engine stores images on another machine".to_owned())
    }
}

fn free_space(folder: &Path, needed: u64) -> Result<String> {
    let disk = rustix::fs::statvfs(folder).map_err(|error| files::cannot_use(folder, &error.into()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let found = format!("{} has {} MiB free", folder.display(), free / MIB);
    if free < needed {
        Err(unusable(found).advise(format!("free at least {} MiB there", needed / MIB)))
    } else {
        Ok(found)
    }
}
