//! Gets Kubernetes' controllers to look again at an object that is being deleted.
//!
//! A namespace's controller that has met a pod or a fault does so only much later, or after a change. So does a CRD's,
//! if its first attempt fails and its second meets a conflict: it then waits for up to five minutes.

use std::time::Duration;

use serde_json::json;

use super::{Api, Collection};
use crate::Result;
use crate::base::names;

const BETWEEN_NUDGES: Duration = Duration::from_secs(3);

impl Api {
    /// It is only a help, so it needs no right and cannot fail.
    pub async fn nudge(&self, collection: &Collection, name: &str, uid: &str) {
        let change = json!({"metadata": {"uid": uid, "annotations": {"kindtest/emptied": names::random(6)}}});
        drop(self.patch(collection, name, "", &change).await);
    }

    /// Runs `gone`, which waits for the deleted object to go. A CRD is nudged meanwhile.
    pub async fn nudging(
        &self,
        collection: &Collection,
        name: &str,
        uid: &str,
        gone: futures::future::BoxFuture<'_, Result>,
    ) -> Result {
        let nudges = async {
            loop {
                tokio::time::sleep(BETWEEN_NUDGES).await;
                self.nudge(collection, name, uid).await;
            }
        };
        tokio::select! {
            outcome = gone => outcome,
            never = Box::pin(nudges), if collection.kind.name == "CustomResourceDefinition" => never,
        }
    }
}
