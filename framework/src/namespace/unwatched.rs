//! What Helm or an operator has made in the namespace, though the test never asked about it.

use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::api::AT_ONCE;
use crate::base::text::secrets;
use crate::base::together;
use crate::state::TestState;
use crate::timeline::{Fields, Kind, Object, SECRET, Timeline, Via};
use crate::{Context, kinds};

/// The most time spent on finding which kinds have objects, and again on reading those.
const READING: Duration = Duration::from_secs(5);

/// Reads every kind once. What the test's timeline knows is brought up to date there; the rest is returned,
/// each as of its creation. Whatever cannot be read in time is left out.
pub(super) async fn read(test: &TestState) -> Timeline {
    let (recorder, api) = (&test.recorder, || test.api.under(&Context::new().with_timeout(READING)));
    let mut listed = api().everything(test.namespace()).await.unwrap_or_default();
    listed.retain(|(it, object)| !kinds::is_workload(&it.kind) && !is_noise(&it.kind, object));
    listed.dedup_by(|one, other| one.0 == other.0);
    let api = &api();
    let lists = listed.into_iter().map(|(collection, _)| async move {
        (collection.kind.clone(), api.list(&collection.all()).await.unwrap_or_default())
    });
    let lists = together::all(AT_ONCE, lists).await;

    let mut unwatched = Timeline::new(kinds::new_stages, usize::MAX);
    for (kind, objects) in lists {
        for object in objects {
            if kind == SECRET {
                secrets::learn(&object);
            }
            let is_known = recorder.timeline().find(&kind, object.name(), object.uid()).is_some();
            if is_known {
                recorder.record(&kind, object, Via::Snapshot);
            } else if !is_noise(&kind, &object) && object["type"] != "helm.sh/release.v1" {
                let at = creation(&object, recorder.started).min(recorder.now());
                unwatched.record(&kind, object, Via::Snapshot, at);
            }
        }
    }
    unwatched
}

/// What every namespace has, and Endpoints, which only repeat the endpoint slices.
fn is_noise(kind: &Kind, object: &Value) -> bool {
    matches!(
        (&*kind.name, object.name()),
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") | ("Endpoints", _)
    )
}

/// By the server's clock, in whole seconds.
fn creation(object: &Value, started: SystemTime) -> Duration {
    let created = object["metadata"]["creationTimestamp"].text().parse::<Timestamp>().ok();
    created.and_then(|created| SystemTime::from(created).duration_since(started).ok()).unwrap_or_default()
}
