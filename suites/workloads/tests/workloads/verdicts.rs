//! Waits that could pass on nothing, or call a workload stuck that is not.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kindtest::prelude::*;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rstest::rstest;
use serde_json::Value;
use support::{FOREVER, assert_says, server};

const SECOND: Duration = Duration::from_secs(1);

fn widgets(group: &str) -> Manifest {
    let definition = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: 'widgets.${GROUP}'}
spec:
  group: '${GROUP}'
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";
    Manifest::text(definition).var("GROUP", group)
}

fn event(reason: &str, about: &Value) -> Value {
    let (kind, metadata) = (&about["kind"], &about["metadata"]);
    let about = json!({"kind": kind, "name": metadata["name"], "namespace": metadata["namespace"], "uid": metadata["uid"]});
    json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "event-"},
        "involvedObject": about, "reason": reason, "message": reason, "count": 1,
    })
}

#[rstest]
#[tokio::test]
async fn a_crashing_deployment_does_not_pass_for_never_restarted(ns: TestNamespace) -> kindtest::Result {
    let web = ns.deployments().create(server("Deployment", "web", "exit 1", &json!({}))).await?;
    let has_restarted =
        |pod: &Pod| json!(pod)["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0);
    ns.pods().all().until(has_restarted).patient().await?;
    let lifecycle = web.lifecycle().await?;
    assert_eq!(lifecycle.expect_no_pod(Stage::Restarted).unwrap_err().kind(), ErrorKind::Mismatch);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn one_failed_create_event_does_not_make_a_custom_resource_stuck(
    ns: TestNamespace,
) -> kindtest::Result {
    let group = format!("{}.example.com", ns.name());
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}});
    let widget = ns.apply(widgets(&group).and(widget)).await?.all().remove(1);
    ns.apply(event("FailedCreate", &json!(widget.object().await?))).await?;
    let error = widget.condition("Ready").patience(SECOND).within(3 * SECOND).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_relabelled_pod_is_not_gone(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(PodBuilder::new("web").label("app", "web").shell(FOREVER)).await?;
    pod.started().await?;
    let selected = PodManager::new(ns.client(), ns.name()).labelled([("app", "web")]).first().await?;
    pod.patch(json!({"metadata": {"labels": {"app": null}}})).await?;
    let error = selected.gone().within(3 * SECOND).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_pod_whose_image_name_was_corrected_is_not_stuck(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(PodBuilder::new("web").image("BusyBox").shell(FOREVER)).await?;
    pod.stuck().await?;
    let image =
        Patch::Strategic(json!({"spec": {"containers": [{"name": "main", "image": "busybox:1.37"}]}}));
    Api::<Pod>::default_namespaced(ns.client()).patch("web", &PatchParams::default(), &image).await?;
    pod.ready().await
}

#[rstest]
#[tokio::test]
async fn a_jobs_pods_have_not_succeeded_while_more_are_to_come(ns: TestNamespace) -> kindtest::Result {
    let job = JobBuilder::new("job").indexed(3).parallelism(1).shell("exit $JOB_COMPLETION_INDEX");
    let job = ns.jobs().create(job).await?;
    let succeeded = job.pods().succeeded().await;
    job.failed().await?;
    assert_eq!(succeeded.unwrap_err().kind(), ErrorKind::Failed);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn the_pods_of_a_running_deployment_are_not_absent(ns: TestNamespace) -> kindtest::Result {
    let web = ns.deployments().create(server("Deployment", "web", FOREVER, &json!({}))).await?;
    ns.pods().all().started().await?;
    let absent = ns.pods().owned_by(&web.object().await?).absent().within(2 * SECOND).await;
    assert_says(&absent.unwrap_err(), &["owns only indirectly"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_pod_that_waits_for_its_sibling_to_end_is_not_stuck(ns: TestNamespace) -> kindtest::Result {
    let apart =
        json!({"labelSelector": {"matchLabels": {"job-name": "job"}}, "topologyKey": "kubernetes.io/os"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    let job = JobBuilder::new("job").command(["sleep", "20"]).completions(2).parallelism(2);
    let job = ns.jobs().create(job.pod_spec(json!({"affinity": affinity}))).await?;
    // The patience is shorter than the sibling's run, and longer than the scheduler's back-off.
    job.completed().await
}

#[rstest]
#[tokio::test]
async fn a_pod_security_violation_is_not_blamed_on_something_missing(ns: TestNamespace) -> kindtest::Result {
    let restricted =
        Patch::Merge(json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}));
    Api::<Namespace>::all(ns.client()).patch(ns.name(), &PatchParams::default(), &restricted).await?;
    let job =
        JobBuilder::new("job").command(["true"]).container(json!({"securityContext": {"privileged": true}}));
    let error = ns.jobs().create(job).await?.completed().patience(SECOND).await.unwrap_err().to_string();
    assert!(error.contains("violates PodSecurity") && !error.contains("create what is missing"), "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_timeout_names_the_sidecar_that_holds_up_a_job(ns: TestNamespace) -> kindtest::Result {
    let container =
        |name, script| json!({"name": name, "image": "busybox:1.37", "command": ["sh", "-c", script]});
    let containers = json!({"containers": [container("main", "true"), container("proxy", FOREVER)]});
    let job = ns.jobs().create(JobBuilder::new("job").pod_spec(containers)).await?;
    let main_has_ended =
        |pod: &Pod| json!(pod)["status"]["containerStatuses"][0]["state"]["terminated"].is_object();
    job.pods().until(main_has_ended).await?;
    let error = job.completed().within(2 * SECOND).await.unwrap_err().to_string();
    assert!(error.contains("proxy"), "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_assertion_about_pods_that_an_object_cannot_have_is_refused(
    ns: TestNamespace,
) -> kindtest::Result {
    let map = ns.dynamic("v1", "ConfigMap").named("kube-root-ca.crt");
    let own = ns
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}}))
        .await?
        .all()
        .remove(0);
    let lifecycle = own.lifecycle().await?;
    let refusals = [
        lifecycle.expect_no_pod(Stage::Failed),
        lifecycle.expect_attempts(0),
        lifecycle.expect_never(Stage::Failed),
    ];
    assert_eq!(refusals.map(|it| it.unwrap_err().kind()), [ErrorKind::Usage; 3]);
    assert_eq!(map.reached_goal().await.unwrap_err().kind(), ErrorKind::Usage);
    Ok(())
}
