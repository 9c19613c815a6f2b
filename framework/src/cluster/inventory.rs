//! The clusters that kindtest has made for this user.

use std::time::Duration;

use super::handle::Cluster;
use super::kind::engine::Engine;
use super::sharing::folder::Folder;
use super::start;
use crate::Wait;
use crate::host::lock::{self, Access};
use crate::host::messages::unusable;
use crate::wait::Defaults;

/// One of the clusters that kindtest has made, running or not.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example() -> kindtest::Result {
/// for status in Cluster::list().await? {
///     println!("{}: {}", status.name(), status.description());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(hidden)]
pub struct ClusterStatus {
    name: String,
    description: String,
    running: Result<Cluster, &'static str>,
}

impl Cluster {
    /// The clusters that kindtest has made for this user and not deleted.
    #[track_caller]
    #[doc(hidden)]
    pub fn list() -> Wait<Vec<ClusterStatus>> {
        Wait::new(&Defaults::default(), async |terms| {
            let mut all = Vec::new();
            for folder in Folder::all()? {
                let description =
                    folder.state()?.map(|state| format!("{} on {}", state.description, state.engine.name()));
                let is_busy = lock::try_acquire(&folder.lock("create"), Access::Shared)?.is_none();
                let name = folder.name.clone();
                let running = start::existing(&terms.context, folder).await?;
                let running = running
                    .map_err(|unavailable| if is_busy { "it is being created" } else { unavailable.why() });
                all.push(ClusterStatus { name, description: description.unwrap_or_default(), running });
            }
            Ok(all)
        })
    }
}

impl ClusterStatus {
    /// kind's name for it.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its nodes, image and engine, for people to read.
    #[must_use]
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The cluster.
    ///
    /// # Errors
    /// Why it cannot be used now, in a few words.
    pub fn cluster(&self) -> Result<&Cluster, &str> {
        self.running.as_ref().map_err(|why| *why)
    }

    /// Deletes it. Fails while any process holds a [`Cluster`] or runs a test on it.
    #[track_caller]
    pub fn delete(self) -> Wait {
        let Self { name, running, .. } = self;
        drop(running);
        Wait::new(&Defaults::default(), async move |terms| {
            let (context, folder) = (&terms.context, Folder::new(&name)?);
            let brief = context.with_timeout(Duration::from_secs(3));
            let take = async |purpose| {
                lock::acquire(&brief, "the cluster to be free", &folder.lock(purpose), Access::Exclusive)
                    .await
                    .map_err(|error| match error.kind() {
                        crate::ErrorKind::TimedOut => unusable(format!("cluster {name} is in use"))
                            .advise("let its tests end, or stop them"),
                        _ => error,
                    })
            };
            let _locks = (take("use").await?, take("create").await?);
            let engine = match folder.state()? {
                Some(state) => state.engine,
                None => Engine::detect(context).await?,
            };
            folder.delete_cluster(context, engine).await?;
            // The watchdog exits when its lock file is gone.
            let _ = std::fs::remove_file(folder.lock("watchdog"));
            let _ = std::fs::remove_dir_all(folder.namespace_locks());
            let _ = std::fs::remove_dir(folder.queue());
            Ok(())
        })
    }
}
