use std::io::{Read, Write};

use k8s_openapi::api::core::v1::Pod;
use kindtest::prelude::*;
use kube::api::{Patch, PatchParams};
use rstest::rstest;
use support::{FOREVER, assert_says, case, pod_names, raw};

fn idle(name: &str) -> PodBuilder {
    PodBuilder::new(name).shell(FOREVER)
}

#[rstest]
#[tokio::test]
async fn the_shortest_pod_has_all_its_stages(ns: TestNamespace) -> kindtest::Result {
    use Stage::{Completed, Created, Deleted, Scheduled, Started};
    let pod = ns.pods().create(case("short-lived-pod")).await?;
    pod.succeeded().await?;
    pod.delete().await?;
    pod.started().await?;
    assert_eq!(pod.logs().await?, "hello\n");
    assert_eq!(pod.ready().await.unwrap_err().kind(), ErrorKind::Completed);
    pod.lifecycle().await?.expect_stages([Created, Scheduled, Started, Completed, Deleted])?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_failed_pod_says_why(ns: TestNamespace) -> kindtest::Result {
    let pod = ns
        .pods()
        .create(PodBuilder::new("pod").shell("echo $((6 * 7)) $WORD; exit 9").env("WORD", "$(HOME)"))
        .await?;
    let failure = pod.failed().await?;
    assert_eq!((failure.reason(), failure.exit_codes()), ("Error", &[9][..]));
    assert_says(&failure, &["| 42 $(HOME)"]);
    assert_eq!(pod.succeeded().await.unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(ns.pods().all().ready().await.unwrap_err().kind(), ErrorKind::Failed);
    ns.pods().all().failed().await
}

#[rstest]
#[tokio::test]
async fn both_selections_of_pods_have_the_same_waits(ns: TestNamespace) -> kindtest::Result {
    let (red, blue) = ([("colour", "red")], [("colour", "blue")]);
    ns.pods().create(PodBuilder::new("red").label("colour", "red").shell("echo up; sleep 600")).await?;
    let job = ns.jobs().create(JobBuilder::new("blue").shell("exit 1").label("colour", "blue")).await?;
    let (labelled, selected) = (ns.pods().labelled(red), ns.pods().labelled(red));
    selected.started().await?;
    selected.ready().await?;
    selected.until(|pod| pod.status.is_some()).await?;
    assert_eq!((selected.log_line("u").await?, selected.logs().await?), ("up".to_owned(), "up\n".to_owned()));
    assert_eq!(
        selected.stays(|_| false, Duration::from_mins(1)).await.unwrap_err().kind(),
        ErrorKind::Mismatch
    );

    labelled.matches("status: {phase: Running}").await?;
    for pods in [ns.pods().all(), ns.pods().labelled([("colour", "none")])] {
        let error = pods.matches("metadata: {name: red}").within(Duration::from_secs(3)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    }
    ns.pods().labelled(blue).failed().await?;
    assert_eq!(ns.pods().owned_by(&job).succeeded().await.unwrap_err().kind(), ErrorKind::Failed);
    selected.delete().await?;
    assert!(labelled.list().await?.is_empty());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn any_selection_of_pods_is_narrowed_by_labels_and_by_owner(sim: TestNamespace) -> kindtest::Result {
    let index = |index| [("batch.kubernetes.io/job-completion-index", index)];
    sim.script(index("0"), PodScript::new().exit(0));
    sim.script(index("1"), PodScript::new().exit(3));
    let create = |name| sim.jobs().create(JobBuilder::new(name).indexed(2).parallelism(1));
    let (job, other) = (create("job").await?, create("other").await?);
    job.failed().await?;
    other.failed().await?;

    assert_eq!(sim.pods().all().labelled(index("0")).list().await?.len(), 2);
    let by_object = sim.pods().owned_by(&other.object().await?);
    for pods in [job.pods(), sim.pods().all().owned_by(&job), by_object.owned_by(&job)] {
        let first = pods.labelled(index("0")).count(1).await?.remove(0);
        assert!(first.name().starts_with("job-0-"), "{first:?}");
        pods.labelled(index("1")).failed().await?;
        assert_eq!(pods.labelled(index("1")).succeeded().await.unwrap_err().kind(), ErrorKind::Failed);
        let error = pods.labelled(index("2")).succeeded().await.unwrap_err();
        assert_says(&error, &["job-completion-index=2"]);
        assert_eq!(pods.labelled([("a b", "")]).absent().await.unwrap_err().kind(), ErrorKind::Usage);
    }
    job.pods().owned_by(&other).absent().await
}

fn cronjob(job: JobBuilder, failed_jobs_kept: u8) -> serde_json::Value {
    let template = json!({"spec": Manifest::from(job).objects().unwrap()[0].data["spec"]});
    let spec =
        json!({"schedule": "@yearly", "jobTemplate": template, "failedJobsHistoryLimit": failed_jobs_kept});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "cron"}, "spec": spec})
}

#[rstest]
#[tokio::test]
async fn a_cronjobs_pruned_failure_counts_until_the_next_run(sim: TestNamespace) -> kindtest::Result {
    let cronjob = sim.cronjobs().create(cronjob(JobBuilder::new("job"), 0)).await?;
    let run = async |exit_code| {
        let job = cronjob.trigger().await?;
        job.pods().first().await?.exit(exit_code).await?;
        if exit_code == 0 { job.completed().await } else { job.gone().await }
    };
    run(0).await?;
    run(1).await?;
    assert_says(&cronjob.pods().succeeded().await.unwrap_err(), &["include those of job cron-"]);
    run(0).await?;
    cronjob.pods().succeeded().await
}

#[rstest]
#[tokio::test]
async fn a_cronjobs_pods_have_not_succeeded_halfway_through_a_job(sim: TestNamespace) -> kindtest::Result {
    sim.script([("batch.kubernetes.io/job-completion-index", "0")], PodScript::new().exit(0));
    sim.script([("batch.kubernetes.io/job-completion-index", "1")], PodScript::new().exit(3));
    let cronjob = sim.cronjobs().create(cronjob(JobBuilder::new("job").indexed(2).parallelism(1), 1)).await?;
    let job = cronjob.trigger().await?;
    let outcomes = tokio::join!(cronjob.pods().succeeded(), cronjob.pods().owned_by(&job).succeeded());
    assert_eq!([outcomes.0, outcomes.1].map(|it| it.unwrap_err().kind()), [ErrorKind::Failed; 2]);
    assert_says(&sim.pods().all().owned_by(&cronjob).started().await.unwrap_err(), &["owns only indirectly"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn pods_are_not_absent_for_an_owner_that_can_have_none(
    sim: TestNamespace,
    #[from(sim)] other: TestNamespace,
) -> kindtest::Result {
    let error = sim.jobs().named("job/migrate").pods().absent().await.unwrap_err();
    assert_says(&error, &["no Job can have the name"]);
    let job = other.jobs().create(JobBuilder::new("migrate")).await?;
    assert_says(
        &sim.pods().all().owned_by(&job).absent().await.unwrap_err(),
        &["can own nothing outside it"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_jobs_pods_do_not_match_while_more_are_to_come(ns: TestNamespace) -> kindtest::Result {
    let job = JobBuilder::new("job").indexed(2).parallelism(1).shell("exit $JOB_COMPLETION_INDEX");
    let (job, done) = (ns.jobs().create(job).await?, "status: {phase: Succeeded}");
    let selected = ns.pods().owned_by(&job);
    let (own, other) = tokio::join!(job.pods().matches(done), selected.matches(done));
    assert_eq!([own.unwrap_err().kind(), other.unwrap_err().kind()], [ErrorKind::Failed; 2]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_selection_whose_only_pod_is_deleted_has_not_stayed(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(idle("pod")).await?;
    pod.started().await?;
    let (begun, mut has_begun) = tokio::sync::mpsc::unbounded_channel();
    let stays = ns.pods().all().stays(move |_| begun.send(()).is_ok(), Duration::from_secs(20));
    let (stayed, deleted) = tokio::join!(stays, async {
        has_begun.recv().await;
        pod.delete().await
    });
    assert_eq!(stayed.unwrap_err().kind(), ErrorKind::Deleted);
    deleted
}

#[rstest]
#[tokio::test]
async fn a_dynamic_handle_has_logs(ns: TestNamespace) -> kindtest::Result {
    let owner = ns
        .dynamic("v1", "ConfigMap")
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
        .await?;
    assert_eq!(owner.logs().await.unwrap_err().kind(), ErrorKind::NeverSeen);
    let job = ns.apply(JobBuilder::new("job").shell("echo hi")).await?.all().remove(0);
    job.reached_goal().await?;
    assert_eq!(job.logs().await?, "hi\n");
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": owner.object().await?.metadata.uid});
    job.patch(json!({"metadata": {"ownerReferences": [reference]}})).await?;
    assert_eq!(owner.logs().await?, "hi\n");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn pods_are_selected_by_label_and_by_owner(ns: TestNamespace) -> kindtest::Result {
    ns.pods().create(idle("red").label("colour", "red")).await?;
    let job = ns.jobs().create(JobBuilder::new("blue").command(["true"]).label("colour", "blue")).await?;
    let red = ns.pods().labelled([("colour", "red")]);
    red.ready().await?;
    ns.pods().owned_by(&job.object().await?).succeeded().await?;
    red.delete().await?;
    red.gone().await?;
    assert_eq!(pod_names(ns.cluster(), ns.name()).await, [job.pods().first().await?.name()]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn nothing_passes_on_an_empty_selection(ns: TestNamespace) -> kindtest::Result {
    let none = ns.pods().labelled([("colour", "none")]);
    assert_says(
        &none.ready().within(Duration::from_millis(300)).await.unwrap_err(),
        &["timed out", "no pod matches"],
    );
    assert_eq!(none.gone().await.unwrap_err().kind(), ErrorKind::NeverSeen);
    assert_eq!(none.stays(|_| true, Duration::ZERO).await.unwrap_err().kind(), ErrorKind::NeverSeen);
    assert_eq!(ns.pods().named("typo").gone().await.unwrap_err().kind(), ErrorKind::NeverSeen);
    ns.pods().named("typo").absent().await?;
    none.absent().await
}

#[rstest]
#[tokio::test]
async fn text_is_never_read_as_a_selector(ns: TestNamespace) -> kindtest::Result {
    ns.pods().create(idle("safe").label("a", "b")).await?;
    let bare = PodManager::new(ns.client(), ns.name());
    assert_eq!(bare.labelled([("a", "b,c!=d")]).delete().await.unwrap_err().kind(), ErrorKind::Usage);
    for name in ["", "..", "safe,metadata.name=safe", "../pods/safe", "safe?x"] {
        assert!(bare.named(name).delete().await.is_err(), "{name:?}");
    }
    assert_eq!(raw::<Pod>(&ns).get("safe").await?.metadata.deletion_timestamp, None);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn logs_are_read_by_container_and_awaited_by_line(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.jobs().create(case("yaml-anchors")).await?.pods().first().await?;
    assert_eq!(pod.log_line("seco").await?, "second");
    assert_eq!(pod.log_line("third").await.unwrap_err().kind(), ErrorKind::Completed);
    assert_eq!(pod.container_logs("first").await?, "first\n");
    assert_says(
        &pod.container_logs("typo").await.unwrap_err(),
        &["has not run container typo", "first (attempt 1)"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_command_has_input_outputs_and_an_exit_code(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(idle("pod")).await?;
    let input: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let output = pod.exec(Exec::new(["sh", "-c", "cat; seq 30000 >&2; exit 7"]).stdin(input.clone())).await?;
    assert!(output.stdout_bytes() == input);
    assert_eq!((output.stderr().lines().count(), output.exit_code()), (30000, 7));
    assert_says(&output.success().unwrap_err(), &["exit code 7", "| 30000"]);
    assert_eq!(pod.exec(["echo", "a; b & $c"]).await?.success()?.stdout(), "a; b & $c\n");
    assert_says(&pod.exec(["/no/such"]).await.unwrap_err(), &["could not run `/no/such`"]);
    assert_says(
        &pod.exec(Exec::new(["true"]).container("typo")).await.unwrap_err(),
        &["has no container typo"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_port_is_forwarded_even_to_a_test_that_blocks(ns: TestNamespace) -> kindtest::Result {
    let server = PodBuilder::new("web").shell("echo served > /tmp/index.html; exec httpd -f -p 80 -h /tmp");
    let pod = ns
        .pods()
        .create(server.container(json!({"readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}})))
        .await?;
    pod.ready().await?;
    let forward = pod.port_forward(80).await?;
    for _ in 0..2 {
        let (mut socket, mut reply) = (std::net::TcpStream::connect(forward.address())?, String::new());
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut reply)?;
        assert!(reply.ends_with("served\n"), "{reply}");
    }
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_eviction_respects_a_budget(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(idle("pod").label("app", "a")).await?;
    pod.ready().await?;
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "all"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}}});
    let budget = ns.dynamic("policy/v1", "PodDisruptionBudget").create(budget).await?;
    budget.condition(Condition::is_false("DisruptionAllowed")).await?;
    assert_says(&pod.evict().within(Duration::from_secs(20)).await.unwrap_err(), &["disruption budget"]);
    budget.delete().await?;
    pod.evict().await?;
    assert_eq!(pod_names(ns.cluster(), ns.name()).await, [""; 0]);
    pod.was_ready().await
}

#[rstest]
#[tokio::test]
async fn stays_sees_a_state_that_lasts_no_time(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(idle("pod")).await?;
    let (begun, mut has_begun) = tokio::sync::mpsc::unbounded_channel();
    let stays =
        pod.stays(move |pod| begun.send(()).is_ok() && pod.metadata.labels.is_none(), Duration::from_mins(1));
    let flicker = async {
        has_begun.recv().await;
        for labels in [json!({"blink": "1"}), json!(null)] {
            raw::<Pod>(&ns)
                .patch("pod", &PatchParams::default(), &Patch::Merge(json!({"metadata": {"labels": labels}})))
                .await
                .unwrap();
        }
    };
    assert_eq!(tokio::join!(stays, flicker).0.unwrap_err().kind(), ErrorKind::Mismatch);
    ns.pods().all().stays(|pod| pod.metadata.labels.is_none(), Duration::from_millis(200)).await
}
