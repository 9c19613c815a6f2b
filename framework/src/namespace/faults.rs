//! Things that go wrong in production, on demand.

use futures::future::try_join_all;
use serde_json::json;

use super::TestNamespace;
use crate::api::Collection;
use crate::cluster::Access;
use crate::managers::Goal;
use crate::timeline::{Fields, Record};
use crate::verdict::stuck::Needs;
use crate::verdict::{Verdict, pod};
use crate::{Error, ErrorKind, PodHandle, Wait};

impl TestNamespace {
    /// Kills a pod's containers with SIGKILL once it runs, as a crash would, and returns when
    /// Kubernetes has noticed. The pod object stays, and its restart policy applies.
    /// Needs a cluster that kindtest made.
    #[track_caller]
    pub fn kill_pod(&self, pod: &PodHandle) -> Wait {
        let (cluster, subject) = (self.cluster().clone(), pod.subject.clone());
        Wait::new(&self.site.scope.defaults, async move |terms| {
            let running = |_: &_, record: &Record, _| {
                let ids = record.pod.current().filter(|it| it.exit.is_none()).map(|it| it.runtime_id.clone());
                let node = record.latest["spec"]["nodeName"].text().to_owned();
                let runs = record.exists() && record.pod.is_running();
                if runs { Verdict::Met((node, ids.collect::<Vec<_>>())) } else { pod::unfinished(record) }
            };
            let (node, ids) = subject
                .ask(&terms, Goal::present("to be running").needing(Needs::Readiness), running)
                .await?;
            try_join_all(ids.iter().map(|id| cluster.kill_container(&terms.context, &node, id))).await?;
            let dead = |_: &_, record: &Record, _| {
                let is_alive =
                    |it: &crate::timeline::Attempt| it.exit.is_none() && ids.contains(&it.runtime_id);
                Verdict::when(!record.exists() || !record.pod.attempts.iter().any(is_alive))
            };
            subject.ask(&terms, Goal::past("to die"), dead).await
        })
    }

    /// Cordons a node and evicts this namespace's pods from it, returning when they are gone.
    /// Needs an [`exclusive`](crate::NamespaceBuilder::exclusive) namespace; the node is uncordoned
    /// when the test ends.
    #[track_caller]
    pub fn drain(&self, node: &str) -> Wait {
        let (site, node, pods) = (self.site.clone(), node.to_owned(), self.pods().all().list());
        Wait::new(&self.site.scope.defaults, async move |terms| {
            if site.stay.access != Access::Exclusive {
                return Err(Error::new(
                    ErrorKind::Usage,
                    format!("draining node {node} would disturb other tests"),
                )
                .advise("create the namespace with `TestNamespace::builder().exclusive()`"));
            }
            let cordon = json!({"spec": {"unschedulable": true}});
            site.scope
                .api
                .under(&terms.context)
                .patch(&Collection::of("Node", ""), &node, "", &cordon)
                .await?;
            let mut evictions = Vec::new();
            for pod in pods.on(&terms).await? {
                let state = pod.subject.latest(&terms).await?;
                let is_daemon =
                    state["metadata"]["ownerReferences"].items().iter().any(|it| it["kind"] == "DaemonSet");
                if state["spec"]["nodeName"] == node && !is_daemon {
                    evictions.push(pod.evict().on(&terms));
                }
            }
            try_join_all(evictions).await.map(drop)
        })
    }
}
