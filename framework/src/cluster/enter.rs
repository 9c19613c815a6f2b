//! A test's way onto a cluster and off it.

use std::sync::{Arc, Mutex};

use super::builder::ClusterBuilder;
use super::handle::Cluster;
use super::sharing::admission::{Test, Turn};
use crate::base::settings;
use crate::base::sync::locked;
use crate::host::lock::Access;
use crate::host::signals;
use crate::{Context, Result};

/// One namespace's share in its test's turn on a cluster.
pub(crate) struct Admission {
    /// That of the test's first namespace on the cluster.
    pub access: Access,
    cluster: Cluster,
    turn: Mutex<Option<Arc<Turn>>>,
}

impl Admission {
    /// Waits for the test's turn, and returns the cluster, created if need be.
    pub async fn enter(
        context: &Context,
        test: &Arc<Test>,
        builder: &ClusterBuilder,
        access: Access,
    ) -> Result<(Cluster, Self)> {
        // kindtest's own cluster is looked at only after the wait. Before, an exclusive test may have
        // broken it on purpose, or may yet replace it.
        let (folder, named) = if let Some(folder) = builder.own_folder()? {
            (folder, None)
        } else {
            let cluster = builder.clone().start().nested_in(context).await?;
            (cluster.folder().clone(), Some(cluster))
        };
        let settings = settings::get()?;
        let limit = if builder.is_simulating { settings.parallel_simulated } else { settings.parallel };
        let turn = Turn::of(test, &folder, access);
        tokio::select! {
            waited = turn.wait(context, access, limit) => waited?,
            () = signals::received() => return Err(signals::interrupted()),
        }
        let is_under_way = turn.is_under_way();
        let cluster = match named {
            Some(cluster) => cluster,
            None => builder.clone().start_for(move |_| is_under_way).nested_in(context).await?,
        };
        let begin = async || {
            if turn.is_inherited() { Ok(()) } else { cluster.prepare_nodes(context, turn.access).await }
        };
        turn.begun.get_or_try_init(begin).await?;
        Ok((cluster.clone(), Self { access: turn.access, cluster, turn: Mutex::new(Some(turn)) }))
    }

    /// Gives up this share. The last namespace of an exclusive test puts the nodes back first.
    pub async fn leave(&self) -> Result {
        // Of several that leave at once, exactly one gets the turn here.
        let last = locked(&self.turn).take().and_then(Arc::into_inner);
        match &last {
            Some(turn) if turn.access == Access::Exclusive && !turn.is_inherited() => {
                self.cluster.restore_nodes(&Context::new()).await
            }
            _ => Ok(()),
        }
    }
}
