//! A test's way onto a cluster.

use std::sync::Arc;

use super::handle::Cluster;
use super::sharing::admission::{Admission, Test};
use super::sharing::lock::Access;
use crate::{Context, Result};

impl Test {
    /// Waits for the test's turn on the cluster.
    pub async fn admit(
        &self,
        context: &Context,
        cluster: &Cluster,
        access: Access,
    ) -> Result<Arc<Admission>> {
        let on_entry = async {
            // A killed test may have left them disturbed. In anybody else's cluster, they may have been changed since.
            if cluster.is_own() {
                cluster.restore_nodes(context).await?;
            }
            if access == Access::Exclusive {
                cluster.remember_nodes(context).await?;
            }
            Ok(())
        };
        self.queue(context, cluster.folder(), access, on_entry).await
    }
}
