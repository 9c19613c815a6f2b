//! A test gives the same result beside any others, and after any others, as alone on a new cluster.
//!
//! Each of these plays several tests, on the cluster for simulated namespaces. They run one at a time, since one that
//! has the cluster to itself would wait for another's two halves, which wait for each other.

mod installs;
mod interceptors;
mod kinds;
mod leftovers;
mod nodes;
mod objects;
mod overwriting;
mod reliance;
mod teardown;
mod turns;

use std::fs::File;

use kindtest::NamespaceBuilder;
use kindtest::prelude::*;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use serde_json::Value;

/// The cluster, seen without kindtest's help, and a name that nothing in it has yet.
struct Stage {
    cluster: Cluster,
    name: String,
    _turn: File,
}

#[rstest::fixture]
fn stage() -> Stage {
    let turn = File::create(std::env::current_exe().unwrap().with_file_name("neighbours.lock")).unwrap();
    turn.lock().unwrap();
    let cluster = on_own_thread(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(Cluster::builder().simulating().start().into_future()).unwrap()
    });
    let name = format!("n{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_micros());
    Stage { cluster, name, _turn: turn }
}

/// A thread with a name counts as another test.
fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    std::thread::Builder::new().name("neighbour".to_owned()).spawn(work).unwrap().join().unwrap()
}

fn simulated() -> NamespaceBuilder {
    TestNamespace::builder().simulated().report(When::Never)
}

/// The namespace of a test of its own.
fn test_from(builder: NamespaceBuilder) -> TestNamespace {
    on_own_thread(|| builder.create_blocking().unwrap())
}

fn test() -> TestNamespace {
    test_from(simulated())
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let check = async || Ok(holds().await.then_some(()));
    Context::new()
        .with_timeout(Duration::from_mins(5))
        .poll_until(what, Duration::from_millis(20), check)
        .await
        .unwrap();
}

impl Stage {
    async fn api(&self, object: &Value) -> Option<Api<DynamicObject>> {
        let (client, api_version) = (self.cluster.client().unwrap(), object["apiVersion"].as_str().unwrap());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap());
        let (resource, _): (ApiResource, _) = kube::discovery::pinned_kind(&client, &kind).await.ok()?;
        Some(match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        })
    }

    /// The object of that kind and name, or null.
    async fn get(&self, like: &Value) -> Value {
        let Some(api) = self.api(like).await else { return Value::Null };
        json!(api.get_opt(like["metadata"]["name"].as_str().unwrap()).await.unwrap())
    }

    async fn try_to_create(&self, object: &Value, dry_run: bool) -> kube::Result<()> {
        let options = PostParams { dry_run, field_manager: Some("somebody".to_owned()) };
        self.api(object)
            .await
            .unwrap()
            .create(&options, &serde_json::from_value(object.clone()).unwrap())
            .await
            .map(drop)
    }

    async fn create(&self, object: &Value) {
        self.try_to_create(object, false).await.unwrap();
    }

    async fn patch(&self, like: &Value, patch: Value) {
        let name = like["metadata"]["name"].as_str().unwrap();
        self.api(like)
            .await
            .unwrap()
            .patch(name, &PatchParams::default(), &Patch::Merge(patch))
            .await
            .unwrap();
    }

    async fn delete(&self, like: &Value) {
        let name = like["metadata"]["name"].as_str().unwrap();
        self.api(like).await.unwrap().delete(name, &kube::api::DeleteParams::default()).await.unwrap();
    }

    async fn assert_gone(&self, objects: &[&Value]) {
        for object in objects {
            assert_eq!(self.get(object).await, Value::Null);
        }
    }

    /// The seats of the tests that wait for a turn.
    fn waiting(&self) -> Vec<Value> {
        let home = self.cluster.kubeconfig().unwrap().ancestors().nth(3).unwrap();
        let files = home.join("seats").join(self.cluster.name()).read_dir().unwrap().flatten();
        let seats =
            files.filter_map(|file| serde_json::from_slice::<Value>(&std::fs::read(file.path()).ok()?).ok());
        seats.filter(|seat| seat["wants"] != json!([])).collect()
    }

    /// Starts the call, and returns once it waits for its turn.
    async fn queued<T: Send + 'static>(
        &self,
        ns: &TestNamespace,
        call: kindtest::Wait<T>,
    ) -> tokio::task::JoinHandle<kindtest::Result<T>> {
        let call = tokio::spawn(call.into_future());
        until("it to wait", async || {
            call.is_finished() || self.waiting().iter().any(|it| it["namespace"] == ns.name())
        })
        .await;
        assert!(!call.is_finished(), "it has not waited: {:?}", call.await.unwrap().map(drop));
        call
    }
}
