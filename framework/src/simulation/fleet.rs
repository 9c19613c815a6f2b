//! The life of a namespace's nodes.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::nodes::{self, LABEL, SimulatedNodes};
use super::state::{Command, Message, Node, Simulation};
use crate::api::{AT_ONCE, Api, Call, Collection, Removal};
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::timeline::{Fields, Object, POD, Record, Timeline};
use crate::{Context, Error, ErrorKind, Result};

/// Kubernetes gives a node up after 40 s without a sign of life.
const HEARTBEAT: Duration = Duration::from_secs(10);
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

fn collection() -> Collection {
    Collection::of("Node", "")
}

/// Deletes a namespace's nodes, also those whose creation was never answered.
pub(super) async fn remove_all(api: &Api, namespace: &str) -> Result {
    api.delete_all(
        &collection().all().labelled([(LABEL.to_owned(), namespace.to_owned())].into()),
        Removal::Background,
    )
    .await
}

impl Simulation {
    /// Returns their names. The first that a test adds replace the default node, unless it has had a pod.
    pub async fn add_nodes(&self, context: &Context, wanted: &SimulatedNodes) -> Result<Vec<String>> {
        wanted.check()?;
        let (api, namespace) = (&self.api.under(context), &self.recorder.namespace);
        // A namespace's own name can be too long for the label with a node's.
        let suffix = self.namespace_uid.split('-').next().unwrap_or_default();
        let first = {
            let mut nodes = locked(&self.nodes);
            nodes.named += wanted.count;
            nodes.named - wanted.count
        };
        let version = &api
            .json::<Value>(&Call::get("get its version".to_owned(), "/version".to_owned()))
            .await?["gitVersion"];
        let create = |number: u32| async move {
            let name = format!("simulated-{suffix}-{number}");
            // Known first, since a pod can be bound to it before the reply is in.
            locked(&self.nodes).by_name.insert(name.clone(), Node::default());
            let created = api
                .create(
                    &collection(),
                    &wanted.object(&name, number, namespace, &self.namespace_uid, version.text()),
                )
                .await;
            let known = &mut locked(&self.nodes).by_name;
            match created {
                Ok(node) => known.insert(name.clone(), Node { uid: node.uid().to_owned(), is_lost: false }),
                Err(error) => {
                    known.remove(&name);
                    let is_invalid = matches!(error.code(), Some(400 | 422));
                    return Err(if is_invalid {
                        error.because(ErrorKind::Usage, "these nodes are not valid")
                    } else {
                        error
                    });
                }
            };
            Ok(name)
        };
        let names = together::try_all(AT_ONCE, (first..first + wanted.count).map(create)).await?;
        let default = locked(&self.nodes).default.take();
        if let Some(name) = default {
            self.recorder.catch_up(context, &Collection::of("Pod", namespace).all()).await?;
            if self.recorder.timeline().of_kind(&POD).next().is_none() {
                api.delete(&collection(), &name, None, Removal::Background).await?;
                locked(&self.nodes).by_name.remove(&name);
            }
        }
        Ok(names)
    }

    pub fn node_names(&self) -> Vec<String> {
        let mut names: Vec<_> = locked(&self.nodes).by_name.keys().cloned().collect();
        names.sort_by_key(String::len);
        names
    }

    pub(super) async fn renew_leases(self: Arc<Self>) {
        let (leases, api) = (&Collection::of("Lease", "kube-node-lease"), &self.api);
        let renew = |(name, uid): (String, String)| async move {
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"name": name, "ownerReferences": [owner]},
                "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": format!("{:.6}", Timestamp::now())},
            });
            api.send_patch(leases, &name, "", &Patch::Apply(&lease)).await.map(drop)
        };
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let alive: Vec<_> = {
                let nodes = locked(&self.nodes);
                let alive = nodes.by_name.iter().filter(|(_, node)| !node.is_lost && !node.uid.is_empty());
                alive.map(|(name, node)| (name.clone(), node.uid.clone())).collect()
            };
            let renewed = together::try_all(AT_ONCE, alive.into_iter().map(renew)).await;
            if let Err(error) = renewed.and(self.repair_nodes().await) {
                self.fault(format!("a simulated node could not be kept alive: {}", error.headline()));
            }
        }
    }

    /// A kubelet writes its node's status again if that was changed, as it is once the test has stood still in a debugger.
    async fn repair_nodes(&self) -> Result {
        let own = collection().all().labelled([(LABEL.to_owned(), self.recorder.namespace.clone())].into());
        for node in self.api.list(&own).await?.iter().filter(|it| !nodes::looks_healthy(it)) {
            if self.has_node(node.name()) && !self.is_lost(node.name()) {
                let version = &node["metadata"]["resourceVersion"];
                let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": nodes::conditions(true)}});
                // If it has changed meanwhile, the next heartbeat looks again.
                drop(
                    self.api
                        .send_patch(&collection(), node.name(), "/status", &Patch::Strategic(&patch))
                        .await,
                );
            }
        }
        Ok(())
    }

    /// Cuts a node off, or connects it again.
    pub async fn set_lost(self: &Arc<Self>, context: &Context, name: &str, is_lost: bool) -> Result {
        let was_lost =
            locked(&self.nodes).by_name.get_mut(name).map(|it| std::mem::replace(&mut it.is_lost, is_lost));
        let usage = |why: &str| Error::new(ErrorKind::Usage, format!("node {name} {why}"));
        match was_lost {
            None => {
                return Err(usage("is not one of this test's").advise("take a name from `simulated_nodes()`"));
            }
            Some(true) if is_lost => return Err(usage("is lost already")),
            Some(false) if !is_lost => return Err(usage("is not lost")),
            Some(_) => {}
        }
        let api = self.api.under(context);
        let status = json!({"status": {"conditions": nodes::conditions(!is_lost)}});
        api.patch(&collection(), name, "/status", &status).await?;
        if is_lost {
            let mut replies = Vec::new();
            for simulation in self.with_others() {
                for inbox in locked(&simulation.players).values().filter(|inbox| inbox.node == name) {
                    let (reply, answer) = oneshot::channel();
                    drop(inbox.sender.send(Message::Command(Command::LoseNode, reply)));
                    replies.push(answer);
                }
            }
            context.bound("the node's pods to turn unready", together::all(ALL, replies)).await?;
        }
        set_unreachable(&api, name, is_lost).await?;
        self.wake_players();
        // Until then a Job would still count such a pod as running.
        let is_due = |pod: &Record| pod.node() == name && pod.is_active() && is_evicted_at_once(&pod.latest);
        let are_evicted = |it: &Timeline| (!it.of_kind(&POD).any(is_due)).then_some(());
        if is_lost && !self.is_real_time {
            self.recorder.until_some(context, "the node's pods to be evicted", are_evicted).await?;
        }
        Ok(())
    }
}

/// A player sets the time of each of these tolerations to zero, if it has one.
fn is_evicted_at_once(pod: &Value) -> bool {
    let tolerations = pod["spec"]["tolerations"].items().iter();
    tolerations
        .filter(|it| {
            matches!(it["key"].text(), "" | UNREACHABLE) && matches!(it["effect"].text(), "" | "NoExecute")
        })
        .all(|it| it["tolerationSeconds"].is_i64())
}

/// The node controller would do the same, but for one node every ten seconds.
async fn set_unreachable(api: &Api, name: &str, is_unreachable: bool) -> Result {
    loop {
        let node: Value = api.json(&collection().get(name)).await?;
        let mut taints = node["spec"]["taints"].items().to_vec();
        taints.retain(|taint| taint["key"] != UNREACHABLE);
        for effect in ["NoSchedule", "NoExecute"].into_iter().filter(|_| is_unreachable) {
            taints.push(json!({"key": UNREACHABLE, "effect": effect}));
        }
        let version = &node["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        match api.patch(&collection(), name, "", &patch).await {
            Err(error) if error.code() == Some(409) => {}
            outcome => return outcome.map(drop),
        }
    }
}
