//! The least that plays pods: a namespace, its nodes, and a watch that patches each pod's status once.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ServiceAccount};
use k8s_openapi::jiff::Timestamp;
use kindtest::{Cluster, Manifest};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::baselines::{as_json, unique, until};

const LABEL: &str = "kindtest/simulated";
const AT_ONCE: usize = 8;

pub struct BarePlayer {
    client: kube::Client,
    name: String,
    tasks: tokio::task::JoinSet<()>,
}

fn api<K: Resource<DynamicType = ()>>(client: &kube::Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::erase::<K>(&());
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

async fn create(api: &Api<DynamicObject>, object: Value) -> DynamicObject {
    api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap()
}

/// `None` is a pod that runs and is ready.
fn status(exit_code: Option<u8>) -> Value {
    let Some(code) = exit_code else {
        return json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    };
    let long_ago = format!("{:.0}", Timestamp::now() - Duration::from_secs(700));
    let state = json!({"terminated": {"exitCode": code, "finishedAt": long_ago}});
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    json!({"status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}})
}

async fn play(pods: Api<DynamicObject>, exit_code: Option<u8>) {
    let (mut seen, pods) = (HashSet::new(), &pods);
    let changes = watcher(pods.clone(), watcher::Config::default()).applied_objects().map(Result::unwrap);
    let news = changes.filter(|pod| {
        let is_terminating = pod.metadata.deletion_timestamp.is_some();
        std::future::ready(
            pod.data["spec"]["nodeName"].is_string() && seen.insert((pod.uid(), is_terminating)),
        )
    });
    news.for_each_concurrent(AT_ONCE, |pod| async move {
        if pod.metadata.deletion_timestamp.is_none() {
            let patch = Patch::Merge(status(exit_code));
            drop(pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await);
        } else if exit_code.is_none() {
            drop(pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await);
        }
    })
    .await;
}

async fn renew_leases(client: kube::Client, nodes: Vec<String>) {
    let leases = api::<k8s_openapi::api::coordination::v1::Lease>(&client, Some("kube-node-lease"));
    loop {
        tokio::time::sleep(Duration::from_secs(10)).await;
        for node in &nodes {
            let spec = json!({"renewTime": format!("{:.6}", Timestamp::now())});
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": node}, "spec": spec});
            leases.patch(node, &PatchParams::apply("bench"), &Patch::Apply(lease)).await.unwrap();
        }
    }
}

impl BarePlayer {
    pub async fn new(cluster: &Cluster, nodes: u32, exit_code: Option<u8>) -> Self {
        let (client, name) = (cluster.client().unwrap(), unique());
        let taints = json!([{"key": LABEL, "value": name, "effect": "NoSchedule"}]);
        let annotations = json!({
            "scheduler.alpha.kubernetes.io/node-selector": format!("{LABEL}={name}"),
            "scheduler.alpha.kubernetes.io/defaultTolerations": taints.to_string(),
        });
        create(
            &api::<Namespace>(&client, None),
            json!({"metadata": {"name": name, "annotations": annotations}}),
        )
        .await;
        let (all, names) =
            (api::<Node>(&client, None), (0..nodes).map(|it| format!("{name}-{it}")).collect::<Vec<_>>());
        let room = json!({"cpu": "1000", "memory": "4Ti", "pods": "1000"});
        let status = json!({"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = |it| json!({"metadata": {"name": it, "labels": {LABEL: name}}, "spec": {"taints": taints}, "status": status});
        futures::stream::iter(&names)
            .for_each_concurrent(AT_ONCE, async |it| drop(create(&all, node(it)).await))
            .await;
        let accounts = api::<ServiceAccount>(&client, Some(&name));
        until("its account", Duration::from_millis(5), async || accounts.get("default").await.is_ok()).await;
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn(play(api::<Pod>(&client, Some(&name)), exit_code));
        tasks.spawn(renew_leases(client.clone(), names));
        Self { client, name, tasks }
    }

    /// Creates the Job, and waits until its status is as wanted.
    pub async fn run_job(&self, job: &Manifest, is_met: impl Fn(&Value) -> bool) {
        let jobs = api::<Job>(&self.client, Some(&self.name));
        let name = create(&jobs, serde_json::from_str(&as_json(job)).unwrap()).await.name_any();
        await_condition(jobs, &name, |job: Option<&DynamicObject>| {
            job.is_some_and(|it| is_met(&it.data["status"]))
        })
        .await
        .unwrap();
    }

    /// Returns when the namespace's pods have all been reported as running.
    pub async fn run_pods(&self, job: &Manifest, count: usize) {
        let running = watcher::Config::default().fields("status.phase=Running");
        let pods = watcher(api::<Pod>(&self.client, Some(&self.name)), running).applied_objects();
        self.run_job(job, |_| true).await;
        let (mut seen, mut pods) = (HashSet::new(), std::pin::pin!(pods));
        while seen.len() < count {
            seen.insert(pods.try_next().await.unwrap().unwrap().uid());
        }
    }

    pub async fn roll_out(&self, set: &Manifest) {
        let sets = api::<StatefulSet>(&self.client, Some(&self.name));
        let name = create(&sets, serde_json::from_str(&as_json(set)).unwrap()).await.name_any();
        let is_rolled_out = |set: Option<&DynamicObject>| {
            set.is_some_and(|set| {
                let status = &set.data["status"];
                status["observedGeneration"].as_i64() == set.metadata.generation
                    && status["availableReplicas"] == set.data["spec"]["replicas"]
                    && status["currentRevision"] == status["updateRevision"]
            })
        };
        await_condition(sets.clone(), &name, is_rolled_out).await.unwrap();
        let restart = json!({"spec": {"template": {"metadata": {"annotations": {"restarted": "yes"}}}}});
        sets.patch(&name, &PatchParams::default(), &Patch::Merge(restart)).await.unwrap();
        await_condition(sets, &name, is_rolled_out).await.unwrap();
    }

    /// Deletes the namespace, its pods with no grace period, and its nodes.
    pub async fn close(mut self) {
        self.tasks.abort_all();
        let (now, all) = (DeleteParams::default().grace_period(0), ListParams::default());
        api::<Namespace>(&self.client, None).delete(&self.name, &DeleteParams::default()).await.unwrap();
        api::<Pod>(&self.client, Some(&self.name)).delete_collection(&now, &all).await.unwrap();
        let own = all.labels(&format!("{LABEL}={}", self.name));
        api::<Node>(&self.client, None).delete_collection(&now, &own).await.unwrap();
    }
}
