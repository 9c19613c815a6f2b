//! Each scenario runs on real pods and on simulated ones, and must look the same on both.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Event, Pod};
use kindtest::prelude::*;
use kindtest::serde_json::Value;
use kindtest::{Failure, Handle, Workload};
use kube::api::ListParams;
use rstest::rstest;
use support::{case, raw};

use crate::servers;

/// Sleeps until it is asked to stop, and then exits as most programs do.
const STOPPABLE: &str = "trap 'exit 143' TERM; echo up; sleep 600 & wait";
const PATIENCE: Duration = Duration::from_secs(4);

fn script() -> PodScript {
    PodScript::new()
}

/// For a real container that ignores SIGTERM.
fn stubborn() -> PodScript {
    script().on_stop(Duration::MAX, 0)
}

/// `seen` must be the same on both, and have this verdict, so that two like failures cannot pass.
async fn compare(
    verdict: &str,
    scripts: impl IntoIterator<Item = PodScript>,
    seen: impl AsyncFn(&TestNamespace) -> kindtest::Result<Value>,
) -> kindtest::Result {
    let real = TestNamespace::create().await?;
    let simulated = TestNamespace::builder().simulated().create().await?;
    scripts.into_iter().for_each(|script| simulated.script([], script));
    let (on_real, on_simulated) = tokio::try_join!(seen(&real), seen(&simulated))?;
    assert!(on_real == on_simulated, "real:   {on_real}\nplayed: {on_simulated}");
    assert_eq!(on_real["verdict"], verdict);
    Ok(())
}

async fn history<K: Workload>(it: &Handle<K>, verdict: &str) -> kindtest::Result<Value> {
    let life = it.lifecycle().await?;
    Ok(json!({
        "verdict": verdict, "stages": format!("{:?}", life.stages()),
        "attempts": life.attempts(), "exit codes": life.exit_codes(),
    }))
}

/// What the kubelet has last written, without times, ids and messages. It drops a last state whenever
/// it collects that container.
fn outline(pod: &Pod) -> Value {
    let status = json!(pod.status);
    let items = |list: &str| status[list].as_array().cloned().unwrap_or_default().into_iter();
    let state = |it: &Value| {
        json!([it["waiting"]["reason"], it["terminated"]["reason"], it["terminated"]["exitCode"]])
    };
    let container = |it: Value| json!([it["name"], it["ready"], it["restartCount"], state(&it["state"])]);
    let containers: Value =
        items("initContainerStatuses").chain(items("containerStatuses")).map(container).collect();
    let conditions: BTreeSet<_> =
        items("conditions").map(|it| format!("{}={}", it["type"], it["status"])).collect();
    json!([status["phase"], status["reason"], containers, conditions])
}

/// Also how each of its pods ended, and what they printed.
async fn ending(job: &JobHandle) -> kindtest::Result<Value> {
    let verdict = match job.completed().await {
        Ok(()) => "Complete".to_owned(),
        Err(_) => job.failed().await?.reason().to_owned(),
    };
    // Only then have all its pods stopped.
    job.condition(if verdict == "Complete" { "Complete" } else { "Failed" }).await?;
    let (mut seen, life) = (history(job, &verdict).await?, job.lifecycle().await?);
    seen["told"] =
        json!(["Scheduled", "Pulled", "Created", "Started"].map(|it| life.expect_no_event(it).is_err()));
    let mut pods = BTreeSet::new();
    for pod in job.pods().list().await? {
        let pod = pod.object().await?;
        pods.extend(pod.metadata.deletion_timestamp.is_none().then(|| outline(&pod).to_string()));
    }
    seen["pods"] = json!(pods);
    seen["lines"] = json!(job.logs().await?.lines().collect::<BTreeSet<_>>());
    Ok(seen)
}

fn per_index() -> JobBuilder {
    let spec = json!({"backoffLimitPerIndex": 1, "backoffLimit": null});
    JobBuilder::new("indexes").indexed(2).shell("exit $JOB_COMPLETION_INDEX").spec(spec)
}

fn fail_index() -> JobBuilder {
    let rule = json!({"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [1]}});
    per_index().spec(json!({"podFailurePolicy": {"rules": [rule]}}))
}

/// Index 0 succeeds once the other has started.
fn leader_decides() -> JobBuilder {
    let work = "cd /shared; echo index $JOB_COMPLETION_INDEX
        [ $JOB_COMPLETION_INDEX = 0 ] || { touch $JOB; exec sleep 600; }
        until rm $JOB 2>/dev/null; do sleep 0.1; done";
    let uid = json!({"fieldRef": {"fieldPath": "metadata.labels['batch.kubernetes.io/controller-uid']"}});
    let shared =
        json!({"name": "shared", "hostPath": {"path": "/tmp/leader-decides", "type": "DirectoryOrCreate"}});
    JobBuilder::new("leader")
        .indexed(2)
        .shell(work)
        .container(json!({"env": [{"name": "JOB", "valueFrom": uid}]}))
        .container(json!({"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}))
        .pod_spec(json!({"volumes": [shared]}))
        .spec(json!({"successPolicy": {"rules": [{"succeededIndexes": "0"}]}}))
}

fn two_containers() -> JobBuilder {
    let container =
        |name, script| json!({"name": name, "image": "busybox:1.37", "command": ["sh", "-c", script]});
    JobBuilder::new("two")
        .pod_spec(json!({"containers": [container("a", "exit 0"), container("b", "exit 7")]}))
}

#[rstest]
#[case::success(case("succeeds"), "Complete", [script().print("hello").exit(0)])]
#[case::failure(case("fails"), "BackoffLimitExceeded", [script().print("something broke").exit(3)])]
#[case::retry(case("retry-then-succeeds"), "Complete", [
    script().print("second attempt").exit(0), script().for_attempt(1).print("first attempt").exit(1),
])]
#[case::restart(case("on-failure-recovers"), "Complete", [
    script().print("second attempt").exit(0), script().for_attempt(1).print("first attempt").exit(1),
])]
#[case::restart_limit(case("on-failure-limit"), "BackoffLimitExceeded", [script().print("attempt failed").exit(3)])]
#[case::failure_policy(case("pod-failure-policy"), "PodFailurePolicy", [script().print("fatal").exit(42)])]
#[case::success_policy(leader_decides(), "Complete", [
    script().for_index(0).print("index 0").run_for(Duration::from_secs(15)).exit(0),
    stubborn().for_index(1).print("index 1"),
])]
#[case::backoff_per_index(per_index(), "FailedIndexes", [script().exit(0), script().for_index(1).exit(1)])]
#[case::fail_index(fail_index(), "FailedIndexes", [script().exit(0), script().for_index(1).exit(1)])]
#[case::init_container(case("init-container-fails"), "BackoffLimitExceeded", [
    script().for_container("setup").print("setup broke").exit(4),
])]
#[case::sidecar(case("native-sidecar"), "Complete", [
    script().print("done").exit(0), stubborn().for_container("sidecar").print("sidecar up"),
])]
#[case::one_of_two_containers(two_containers(), "BackoffLimitExceeded", [
    script().exit(0), script().for_container("b").exit(7),
])]
#[tokio::test]
async fn a_job_ends_alike(
    #[case] job: impl Into<Manifest>,
    #[case] verdict: &str,
    #[case] scripts: impl IntoIterator<Item = PodScript>,
) -> kindtest::Result {
    let job = &job.into();
    compare(verdict, scripts, async |ns| ending(&ns.jobs().create(job).await?).await).await
}

#[rstest]
#[case::of_the_job(true, "DeadlineExceeded")]
#[case::of_its_pod(false, "BackoffLimitExceeded")]
#[tokio::test]
async fn a_deadline_ends_a_job_alike(#[case] is_the_jobs: bool, #[case] verdict: &str) -> kindtest::Result {
    compare(verdict, [script().print("up")], async |ns| {
        let job = ns.jobs().create_and_run(JobBuilder::new("overdue").shell(STOPPABLE)).await?;
        job.log_line("up").await?;
        let deadline = json!({"spec": {"activeDeadlineSeconds": 1}});
        if is_the_jobs { job.patch(deadline) } else { job.pods().first().await?.patch(deadline) }.await?;
        ending(&job).await
    })
    .await
}

#[tokio::test]
async fn a_job_runs_out_of_memory_alike() -> kindtest::Result {
    compare("BackoffLimitExceeded", [script().out_of_memory()], async |ns| {
        // The runtime does not always learn why the kernel killed a process, so the reason is left out.
        let job = ns.jobs().create(case("oom-killed")).await?;
        history(&job, job.failed().await?.reason()).await
    })
    .await
}

async fn obstacle(ns: &TestNamespace, stuck: &Failure, has_exact_message: bool) -> kindtest::Result<Value> {
    let events = raw::<Event>(ns).list(&ListParams::default().fields("type=Warning")).await?;
    // A healthy real pod can fail a mount while the kubelet's caches fill, and a probe while it starts.
    let passing = ["kube-api-access", "failed to sync", "Readiness probe"];
    let is_lasting =
        |it: &Event| !it.message.as_ref().is_some_and(|it| passing.iter().any(|sign| it.contains(sign)));
    let warns: BTreeSet<_> = events.into_iter().filter(is_lasting).map(|it| it.reason).collect();
    let verdict = stuck.reason().replace("ErrImagePull", "ImagePullBackOff");
    Ok(json!({"verdict": verdict, "warns": warns, "message": has_exact_message.then(|| stuck.message())}))
}

#[rstest]
#[case::secret("missing-secret-volume", "FailedMount", true)]
#[case::config_map("missing-configmap-env", "CreateContainerConfigError", true)]
#[case::image_name("image-invalid-name", "InvalidImageName", false)]
#[case::pull("image-unpullable", "ImagePullBackOff", false)]
#[case::no_node("unschedulable", "Unschedulable", false)]
#[tokio::test]
async fn a_job_is_stuck_alike(
    #[case] name: &str,
    #[case] reason: &str,
    #[case] has_exact_message: bool,
) -> kindtest::Result {
    compare(reason, (name == "image-unpullable").then(|| script().fail_to_pull()), async |ns| {
        let job = ns.jobs().create(case(name)).await?;
        let stuck = job.stuck().patience(PATIENCE).await?;
        let history = history(&job, "").await?;
        let mut seen = obstacle(ns, &stuck, has_exact_message).await?;
        seen["history"] = history;
        Ok(seen)
    })
    .await
}

#[tokio::test]
async fn binary_data_is_no_variable_alike() -> kindtest::Result {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "binaryData": {"key": "eA=="}});
    let variable = json!({"name": "A", "valueFrom": {"configMapKeyRef": {"name": "map", "key": "key"}}});
    compare("CreateContainerConfigError", [], async |ns| {
        ns.apply(map.clone()).await?;
        let job = ns.jobs().create(JobBuilder::new("job").container(json!({"env": [variable]}))).await?;
        let stuck = job.stuck().patience(PATIENCE).await?;
        Ok(json!({"verdict": stuck.reason(), "message": stuck.message().replace(ns.name(), "")}))
    })
    .await
}

#[tokio::test]
async fn a_killed_pod_takes_its_sidecar_along_alike() -> kindtest::Result {
    let sidecar = json!({"name": "sidecar", "image": "busybox:1.37", "restartPolicy": "Always", "command": ["sleep", "600"]});
    let pod = PodBuilder::new("pod").shell(STOPPABLE);
    let pod = pod.pod_spec(json!({"restartPolicy": "Always", "initContainers": [sidecar]}));
    compare("Restarted", [], async |ns| {
        let pod = ns.pods().create(pod.clone()).await?;
        ns.kill_pod(&pod).await?;
        let has_restarted = |pod: &Pod| {
            let status = json!(pod.status);
            ["initContainerStatuses", "containerStatuses"].iter().all(|it| status[it][0]["restartCount"] == 1)
        };
        pod.until(has_restarted).await?;
        Ok(json!({"verdict": "Restarted", "exit codes": pod.lifecycle().await?.exit_codes()}))
    })
    .await
}

#[tokio::test]
async fn a_crash_loop_is_stuck_alike() -> kindtest::Result {
    compare("CrashLoopBackOff", [script().print("crashing").exit(3)], async |ns| {
        let set = ns.statefulsets().create(case("statefulset-crashloop")).await?;
        let stuck = set.stuck().patience(PATIENCE).await?;
        let life = set.lifecycle().await?;
        life.expect_no_pod(Stage::Ready)?;
        // Simulated restarts come sooner, so there are more of them.
        let codes = &stuck.exit_codes()[..2];
        Ok(json!({"verdict": stuck.reason(), "message": stuck.message(), "codes": codes, "order": life.start_order()}))
    })
    .await
}

/// The policy decides whether the second pod overlaps the first, which takes seconds to stop.
#[rstest]
#[tokio::test]
async fn an_evicted_pod_is_replaced_alike(
    #[values("Failed", "TerminatingOrFailed")] policy: &str,
) -> kindtest::Result {
    let job = JobBuilder::new("evicted").shell(support::FOREVER).backoff_limit(1);
    let job = job
        .spec(json!({"podReplacementPolicy": policy}))
        .pod_spec(json!({"terminationGracePeriodSeconds": 14}));
    compare("Running", [stubborn().print("up")], async |ns| {
        let job = ns.jobs().create_and_run(job.clone()).await?;
        let first = job.pods().first().await?;
        raw::<Pod>(ns).evict(first.name(), &kube::api::EvictParams::default()).await?;
        first.gone().await?;
        job.running().await?;
        let mut seen = history(&job, "Running").await?;
        seen["first"] = outline(&first.object().await?);
        job.lifecycle().await?.expect_most_alive(if policy == "Failed" { 1 } else { 2 })?;
        Ok(seen)
    })
    .await
}

#[tokio::test]
async fn a_statefulset_rolls_out_alike() -> kindtest::Result {
    compare("Ready", [], async |ns| {
        let web = ns.statefulsets().create(servers("StatefulSet", 2)).await?;
        web.ready().await?;
        web.restart().await?;
        web.rolled_out().await?;
        let (mut seen, life) = (history(&web, "Ready").await?, web.lifecycle().await?);
        seen["order"] = json!([life.start_order(), life.stop_order(), life.fewest_ready()]);
        seen["pod"] = outline(&web.pod(0).object().await?);
        Ok(seen)
    })
    .await
}

#[tokio::test]
async fn a_deployments_broken_upgrade_halts_alike() -> kindtest::Result {
    let image = "127.0.0.1:1/nope:1";
    compare("ImagePullBackOff", [script().for_image(image).fail_to_pull()], async |ns| {
        let mut manifest = servers("Deployment", 2);
        let web = ns.deployments().create(manifest.clone()).await?;
        web.ready().await?;
        manifest["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        ns.apply(manifest).await?;
        let mut seen = obstacle(ns, &web.stuck().patience(PATIENCE).await?, false).await?;
        seen["history"] = history(&web, "").await?;
        seen["ready"] = json!(web.object().await?.status.unwrap().ready_replicas);
        Ok(seen)
    })
    .await
}
