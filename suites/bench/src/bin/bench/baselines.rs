//! The same work without kindtest.

use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, Pod, ServiceAccount};
use k8s_openapi::jiff::Timestamp;
use kindtest::{Cluster, Context, Manifest};
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use kube::runtime::wait::{Condition, await_condition, conditions};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::block_on;

pub fn unique() -> String {
    format!("bench-{}", fastrand::u32(..))
}

pub fn as_json(manifest: &Manifest) -> String {
    json!(manifest.objects().unwrap()[0]).to_string()
}

/// Runs a script in which `kubectl` reaches the cluster, `$NS` is a namespace and `$JOB` the manifest.
pub fn script(cluster: &Cluster, namespace: &str, job: &Manifest, script: &str) {
    let shell = duct::cmd!("bash", "-ec", script).env("KUBECONFIG", cluster.kubeconfig().unwrap());
    shell.env("NS", namespace).env("JOB", as_json(job)).stdout_null().run().unwrap();
}

/// Without the wait, a Job can miss its ServiceAccount and lose a second.
pub const CREATE: &str = r#"kubectl create namespace $NS
    until kubectl -n $NS get serviceaccount default 2>/dev/null; do :; done
    kubectl -n $NS create -f - <<<"$JOB""#;

pub fn kubectl_test(cluster: &Cluster, job: &Manifest) {
    let rest = "kubectl -n $NS wait --for=condition=complete job --all --timeout=120s
        kubectl -n $NS logs job/succeeds | grep hello
        kubectl delete namespace $NS";
    script(cluster, &unique(), job, &format!("{CREATE}\n{rest}"));
}

pub async fn until(what: &str, interval: Duration, check: impl AsyncFn() -> bool) {
    let check = || async { Ok(check().await.then_some(())) };
    Context::new().with_timeout(Duration::from_mins(5)).poll_until(what, interval, check).await.unwrap();
}

pub async fn create_namespace(client: &kube::Client) -> String {
    let name = unique();
    let namespace = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
    Api::<Namespace>::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap();
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &name);
    until("its account", Duration::from_millis(5), async || accounts.get("default").await.is_ok()).await;
    name
}

pub async fn delete_namespace(client: &kube::Client, name: &str) {
    Api::<Namespace>::all(client.clone()).delete(name, &DeleteParams::default()).await.unwrap();
    let pods = Api::<Pod>::namespaced(client.clone(), name);
    pods.delete_collection(&DeleteParams::default(), &ListParams::default()).await.unwrap();
    until("no pod", Duration::from_millis(5), async || {
        pods.list(&ListParams::default()).await.unwrap().items.is_empty()
    })
    .await;
}

/// Creates the Job and waits with `await_condition`, or else by polling.
pub async fn complete(client: &kube::Client, namespace: &str, job: &Manifest, poll: Option<Duration>) {
    let jobs = Api::<Job>::namespaced(client.clone(), namespace);
    let name = jobs
        .create(&PostParams::default(), &serde_json::from_str(&as_json(job)).unwrap())
        .await
        .unwrap()
        .name_any();
    let is_complete =
        async || conditions::is_job_completed().matches_object(jobs.get(&name).await.ok().as_ref());
    match poll {
        Some(interval) => until("the Job", interval, is_complete).await,
        None => drop(await_condition(jobs.clone(), &name, conditions::is_job_completed()).await.unwrap()),
    }
}

pub async fn kube_rs_test(cluster: &Cluster, job: &Manifest, poll: Option<Duration>) {
    let client = cluster.client().unwrap();
    let namespace = create_namespace(&client).await;
    complete(&client, &namespace, job, poll).await;
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let pod = pods.list(&ListParams::default()).await.unwrap().items.remove(0);
    assert_eq!(pods.logs(&pod.name_any(), &LogParams::default()).await.unwrap(), "hello\n");
    delete_namespace(&client, &namespace).await;
}

/// Waits until no namespace is being deleted, so that one contender's cleanup does not slow the next.
pub fn await_quiet(cluster: &Cluster) {
    block_on(async {
        let namespaces = Api::<Namespace>::all(cluster.client().unwrap());
        let terminating = ListParams::default().fields("status.phase=Terminating");
        let began = Instant::now();
        until("deleted namespaces to go", Duration::from_millis(200), async || {
            let left = namespaces.list(&terminating).await.unwrap().items;
            for namespace in &left {
                let since = namespace.metadata.deletion_timestamp.as_ref().unwrap().0;
                // Even an old one takes Kubernetes some seconds once it has been swept.
                assert!(
                    Timestamp::now().duration_since(since).as_mins() < 4 || began.elapsed().as_secs() < 30,
                    "namespace {} has been terminating since {since}; try `kindtest sweep --force`",
                    namespace.name_any()
                );
            }
            left.is_empty()
        })
        .await;
    });
}
