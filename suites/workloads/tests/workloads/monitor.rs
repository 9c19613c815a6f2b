use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Service;
use kindtest::patterns::Monitor;
use kindtest::prelude::*;
use rstest::rstest;
use support::proxy::{Fault, Proxy};
use support::{FOREVER, assert_says, fixture, pod_names, raw};

async fn workers(ns: &TestNamespace) -> kindtest::Result<StatefulSetHandle> {
    let workers = ns.statefulsets().create(fixture("web.yaml").var("REPLICAS", 1)).await?;
    workers.ready().await?;
    Ok(workers)
}

fn launch(ns: &TestNamespace, script: &str) -> kindtest::Wait<JobHandle> {
    ns.jobs().create(JobBuilder::new("launcher").shell(script))
}

fn monitor(ns: &TestNamespace) -> Monitor {
    Monitor::new(ns.client(), ns.name(), "launcher", "web")
}

/// Whether the Service, the StatefulSet and its pod exist.
async fn left(ns: &TestNamespace) -> [bool; 3] {
    let pod = pod_names(ns.cluster(), ns.name()).await.contains(&"web-0".to_owned());
    [raw::<Service>(ns).get("web").await.is_ok(), raw::<StatefulSet>(ns).get("web").await.is_ok(), pod]
}

#[rstest]
#[tokio::test]
async fn it_awaits_a_launcher_yet_to_come_and_removes_the_workers_gracefully(
    ns: TestNamespace,
) -> kindtest::Result {
    let workers = workers(&ns).await?;
    let slow =
        ["sh", "-c", "trap 'sleep 4; echo saved; exit' TERM; echo up; sleep 600 & wait"].map(String::from);
    workers
        .update_template(move |pod| {
            let spec = pod.spec.as_mut().unwrap();
            (spec.termination_grace_period_seconds, spec.containers[0].command) =
                (Some(60), Some(slow.into()));
        })
        .await?;
    workers.rolled_out().await?;
    workers.log_line("up").await?;
    let proxy = Proxy::to(ns.cluster());
    let monitor = Monitor::new(proxy.client(), ns.name(), "launcher", "web").run();
    tokio::try_join!(monitor, async {
        proxy.sees(&["/jobs", "watch"], 1).await;
        launch(&ns, "true").await
    })?;
    assert_eq!(left(&ns).await, [false; 3]);
    // The log of a pod that the rollout has replaced may not be known in full, so only this line is asked for.
    workers.log_line("saved").await?;
    // It runs for as long as the launcher does, and would have to keep them all that time.
    assert!(!proxy.requests().iter().any(|it| it.contains("/web-0/log")), "it has read a worker's log");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn the_service_goes_first_so_that_a_restart_loses_nothing(ns: TestNamespace) -> kindtest::Result {
    tokio::try_join!(workers(&ns), launch(&ns, "true"))?;
    let (proxy, context) = (Proxy::to(ns.cluster()), Context::new());
    proxy.harm(&["DELETE", "/statefulsets/"], usize::MAX, Fault::Hang);
    let first = Monitor::new(proxy.client(), ns.name(), "launcher", "web").run().under(&context);
    let (first, ()) = tokio::join!(first, async {
        proxy.sees(&["DELETE", "/statefulsets/"], 1).await;
        context.cancel();
    });
    assert_eq!((first.unwrap_err().kind(), left(&ns).await), (ErrorKind::Cancelled, [false, true, true]));
    monitor(&ns).run().await?;
    assert_eq!(left(&ns).await, [false; 3]);
    monitor(&ns).run().await
}

#[rstest]
#[tokio::test]
async fn a_service_that_outlived_its_statefulset_can_be_named(ns: TestNamespace) -> kindtest::Result {
    tokio::try_join!(async { workers(&ns).await?.delete().await }, launch(&ns, "true"))?;
    monitor(&ns).run().await?;
    assert_eq!(left(&ns).await, [true, false, false]);
    monitor(&ns).service("web").run().await?;
    assert_eq!(left(&ns).await, [false; 3]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_failed_launcher_keeps_the_workers_unless_asked(ns: TestNamespace) -> kindtest::Result {
    tokio::try_join!(workers(&ns), launch(&ns, "exit 3"))?;
    assert_says(
        &monitor(&ns).run().await.unwrap_err(),
        &["job launcher failed", "exit code 3", "statefulset web is kept"],
    );
    assert_eq!(left(&ns).await, [true; 3]);
    assert_says(&monitor(&ns).remove_on_any_ending().run().await.unwrap_err(), &["failed", "was removed"]);
    assert_eq!(left(&ns).await, [false; 3]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn running_out_of_time_is_no_ending(ns: TestNamespace) -> kindtest::Result {
    tokio::try_join!(workers(&ns), launch(&ns, FOREVER))?;
    let error = monitor(&ns).remove_on_any_ending().run().within(Duration::from_secs(1)).await.unwrap_err();
    assert_eq!((error.kind(), left(&ns).await), (ErrorKind::TimedOut, [true; 3]));
    Ok(())
}
