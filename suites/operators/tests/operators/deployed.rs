//! What operator authors need.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kindtest::prelude::*;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use operators::{Errand, ErrandSpec};
use rstest::rstest;
use support::child::{self, Child};
use support::{FOREVER, assert_says, case, fixture, image, node, raw};

use crate::{controlled_by, errand};

#[rstest]
#[tokio::test]
async fn the_deployed_operator_reaps_and_its_log_is_in_failures(ns: TestNamespace) -> kindtest::Result {
    let tag = format!("errand-operator:{}", &ns.name()[ns.name().len() - 6..]);
    image::build(&tag, &[Path::new(env!("CARGO_BIN_EXE_errand-operator"))], &[]);
    ns.cluster().load_image(&tag).await?;
    image::remove(&tag);
    let errand = errand(&ns, "errand").await?;
    ns.apply(fixture("errand-operator.yaml").var("IMAGE", &tag)).await?;
    let job = ns
        .jobs()
        .create(controlled_by(&errand.object().await?, JobBuilder::new("job").command(["true"])))
        .await?;
    errand.until(|errand| errand.status.as_ref().is_some_and(|status| status.completed)).await?;
    job.gone().await?;
    ns.pods().labelled([("app", "operator")]).log_line("reaping the Jobs of errands").await?;
    let error = errand.condition("Invented").within(Duration::from_millis(200)).await.unwrap_err();
    assert_says(&error, &[r#"status {"completed":true}"#, "| reaping the Jobs of errands"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_installed_operators_log_is_in_failures(ns: TestNamespace) -> kindtest::Result {
    let system = TestNamespace::builder().name("system").create().await?;
    let pod = json!({"metadata": {"labels": {"app": "op"}}, "spec": {"containers": [{"name": "op", "image": "busybox:1.37", "command": ["sh", "-c", FOREVER]}]}});
    let spec = json!({"selector": {"matchLabels": {"app": "op"}}, "template": pod});
    ns.install(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "op", "namespace": system.name()}, "spec": spec})).await?;
    system.pods().all().log_line("up").await?;
    assert_says(
        &ns.jobs().create_and_complete(case("fails")).await.unwrap_err(),
        &[&format!("meanwhile in namespace {}", system.name()), "| up"],
    );
    Ok(())
}

/// Runs a pod that prints `/content` of the image, with busybox lent by an init container.
async fn content(ns: &TestNamespace, image: &str, name: &str) -> kindtest::Result<String> {
    let mount = json!([{"name": "tools", "mountPath": "/tools"}]);
    // The official busybox is linked dynamically, so its libraries and their loader come along.
    let copy = "cp /bin/busybox /tools/cat; [ ! -d /lib ] || cp -L /lib/*.so* /tools";
    let paths = ["/tools", "/lib", "/lib64"].map(|path| json!({"name": "tools", "mountPath": path}));
    let lend = json!([{"name": "lend", "image": "busybox:1.37", "command": ["sh", "-c", copy], "volumeMounts": mount}]);
    let pod = PodBuilder::new(name)
        .image(image)
        .command(["/tools/cat", "/content"])
        .container(json!({"volumeMounts": paths}));
    let pod = ns
        .pods()
        .create(pod.pod_spec(json!({"initContainers": lend, "volumes": [{"name": "tools", "emptyDir": {}}]})))
        .await?;
    pod.succeeded().patience(Duration::from_secs(1)).await?;
    pod.logs().await
}

fn build_with(tag: &str, content: &str) {
    image::build(tag, &[], &[("content", content)]);
}

#[rstest]
#[tokio::test]
async fn an_image_is_loaded_once_for_each_content_and_never_stale(ns: TestNamespace) -> kindtest::Result {
    let (cluster, tag, folder) = (ns.cluster(), format!("{}:1", ns.name()), tempfile::tempdir()?);
    let archive = folder.path().join("first.tar");
    build_with(&tag, "first");
    node::run(&["save", "--output", archive.to_str().unwrap(), &tag]);
    assert_eq!([cluster.load_archive(&archive).await?, cluster.load_archive(&archive).await?], [true, false]);
    image::remove(&tag);
    build_with(&tag, "second");
    assert_eq!([cluster.load_image(&tag).await?, cluster.load_image(&tag).await?], [true, false]);
    assert_eq!(content(&ns, &tag, "after-rebuild").await?, "second");
    assert!(cluster.load_archive(&archive).await?);
    assert_eq!(content(&ns, &tag, "after-going-back").await?, "first");
    image::remove(&tag);
    assert_says(&cluster.load_image(&tag).await.unwrap_err(), &["has no image"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_image_is_loaded_though_its_other_platforms_are_absent(ns: TestNamespace) -> kindtest::Result {
    let (tag, archive) = (format!("{}:1", ns.name()), tempfile::NamedTempFile::new()?);
    image::save_one_of_two_platforms(&tag, "pulled", archive.path());
    ns.cluster().load_archive(&archive).await?;
    assert_eq!(content(&ns, &tag, "pod").await?, "pulled");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_new_build_replaces_the_pods_of_what_was_installed_with_it(ns: TestNamespace) -> kindtest::Result {
    let tag = format!("{}:1", ns.name());
    let command = json!({"image": tag, "command": ["/tail", "-f", "/content"]});
    let mut operator = support::server("Deployment", "operator", "", &command);
    operator["metadata"]["namespace"] = ns.name().into();
    for build in ["first", "second"] {
        image::build(&tag, &[Path::new("/usr/bin/tail")], &[("content", &format!("{build}\n"))]);
        ns.cluster().load_image(&tag).await?;
        image::remove(&tag);
        ns.install(operator.clone()).await?;
        assert_eq!(ns.pods().all().first().await?.log_line("").await?, build);
    }
    ns.cluster().uninstall(operator).await
}

#[rstest]
#[tokio::test]
async fn a_pull_failure_for_a_loaded_latest_image_is_explained(ns: TestNamespace) -> kindtest::Result {
    // A registry on the node's own loopback, so that the pull goes nowhere.
    let tag = format!("127.0.0.1:1/{}:latest", ns.name());
    build_with(&tag, "latest");
    ns.cluster().load_image(&tag).await?;
    image::remove(&tag);
    assert_says(
        &content(&ns, &tag, "pod").await.unwrap_err(),
        &["is stuck", "even a loaded image is pulled again", "IfNotPresent"],
    );
    Ok(())
}

#[tokio::test]
#[ignore = "a child of the test below"]
async fn child_sets_up() -> kindtest::Result {
    let [namespace, input] = ["NAMESPACE", "INPUT"].map(|name| std::env::var(name).unwrap());
    let setup = |client| async {
        let receipt = serde_json::from_value(json!({"metadata": {"generateName": "receipt-"}}))?;
        kube::Api::<ConfigMap>::namespaced(client, &namespace)
            .create(&PostParams::default(), &receipt)
            .await?;
        Ok(())
    };
    Cluster::shared().await?.once(&namespace, input, setup).await.map(drop)
}

#[rstest]
#[tokio::test]
async fn set_up_runs_once_across_processes_and_again_when_its_input_changes(
    ns: TestNamespace,
) -> kindtest::Result {
    for (input, receipts) in [("a", 1), ("a", 1), ("b", 2)] {
        let start = |()| {
            Child::start(
                child::test("deployed::child_sets_up").env("NAMESPACE", ns.name()).env("INPUT", input),
            )
        };
        for child in [(); 4].map(start) {
            let (status, output) = child.finish().await;
            assert!(status.success() && output.contains("1 passed"), "{output}");
        }
        let maps = raw::<ConfigMap>(&ns).list(&ListParams::default()).await?;
        assert_eq!(maps.iter().filter(|map| map.metadata.generate_name.is_some()).count(), receipts);
    }
    assert!(
        ns.cluster().once(ns.name(), "c", async |_| Err(kindtest::Error::other("halfway"))).await.is_err()
    );
    assert!(ns.cluster().once(ns.name(), "b", async |_| Ok(())).await?);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_manifest_is_installed_again_only_when_it_changes(ns: TestNamespace) -> kindtest::Result {
    let map = |name: &str, value: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": ns.name()}, "data": {value: ""}});
    let with_more = Manifest::from(map("shared", "c")).and(map("more", "c"));
    let versions = [
        map("shared", "a").into(),
        map("shared", "a").into(),
        map("shared", "b").into(),
        with_more,
        map("shared", "b").into(),
    ];
    for (manifest, runs) in versions.into_iter().zip([true, false, true, true, true]) {
        assert_eq!(ns.cluster().install(manifest).await?, runs);
    }
    assert_eq!(json!(raw::<ConfigMap>(&ns).get("shared").await?.data), json!({"b": ""}));
    // One that has the very same object leaves the other installed.
    assert!(ns.cluster().install(Manifest::from(map("shared", "b")).and(map("other", "b"))).await?);
    assert!(!ns.cluster().install(map("shared", "b")).await?);
    Ok(())
}

#[tokio::test]
async fn a_controllers_panic_ends_the_waits_and_fails_the_test() -> kindtest::Result {
    let ns = TestNamespace::builder().report(When::Never).create().await?;
    ns.spawn(async |_| panic!("the controller broke"));
    assert_says(
        &ns.jobs().named("never").completed().await.unwrap_err(),
        &["cancelled", "the controller broke"],
    );
    assert_says(
        &ns.close().await.unwrap_err(),
        &["a spawned task panicked at", file!(), "the controller broke"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_controller_lives_until_its_finalizers_have_cleared(ns: TestNamespace) -> kindtest::Result {
    errand(&ns, "plain").await?;
    let mut held = Errand::new("held", ErrandSpec {});
    held.metadata.finalizers = Some(vec!["example.com/farewell".into()]);
    raw::<Errand>(&ns).create(&PostParams::default(), &held).await?;
    let (farewells, theirs) = (Arc::new(AtomicUsize::new(0)), raw::<Errand>(&ns));
    let count = farewells.clone();
    let held = ns.objects::<Errand>().named("held");
    ns.spawn(async move |client| {
        held.until(|errand| errand.metadata.deletion_timestamp.is_some()).await.unwrap();
        // Its namespace must still take new objects.
        let note = serde_json::from_value(json!({"metadata": {"name": "farewell"}})).unwrap();
        kube::Api::<ConfigMap>::default_namespaced(client)
            .create(&PostParams::default(), &note)
            .await
            .unwrap();
        count.fetch_add(1, Ordering::SeqCst);
        held.patch(json!({"metadata": {"finalizers": null}})).await.unwrap();
    });
    drop(ns);
    assert!(farewells.load(Ordering::SeqCst) == 1 && theirs.get_opt("held").await?.is_none());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_killed_pod_is_restarted(ns: TestNamespace) -> kindtest::Result {
    let script = "[ -e /state/ran ] || { touch /state/ran; echo up; sleep 600; }";
    let job = JobBuilder::new("job")
        .shell(script)
        .backoff_limit(2)
        .container(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}));
    let job =
        ns.jobs()
            .create(job.pod_spec(
                json!({"restartPolicy": "OnFailure", "volumes": [{"name": "state", "emptyDir": {}}]}),
            ))
            .await?;
    job.log_line("up").await?;
    ns.kill_pod(&job.pods().first().await?).await?;
    job.completed().await?;
    job.lifecycle().await?.expect_exit_codes([137, 0])?;
    assert_eq!(ns.drain("any").await.unwrap_err().kind(), ErrorKind::Usage);
    Ok(())
}

#[tokio::test]
async fn a_job_on_a_drained_node_finishes_elsewhere_and_the_node_is_restored() -> kindtest::Result {
    let ns = support::three_nodes();
    let job = JobBuilder::new("job").shell("until [ -e /tmp/go ]; do sleep 0.2; done").backoff_limit(1);
    let (job, nodes) = (ns.jobs().create_and_run(job).await?, kube::Api::<Node>::all(ns.client()));
    let node_of = async |pod: &PodHandle| pod.object().await.map(|pod| pod.spec.unwrap().node_name.unwrap());
    let drained = node_of(&job.pods().first().await?).await?;
    let before = nodes.get(&drained).await?;
    nodes
        .patch(
            &drained,
            &PatchParams::default(),
            &Patch::Merge(json!({"metadata": {"labels": {"stray": "1"}}, "spec": {"taints": [{"key": "stray", "effect": "NoSchedule"}]}})),
        )
        .await?;
    ns.drain(&drained).await?;
    let second = job.pods().first().await?;
    second.exec(["touch", "/tmp/go"]).await?;
    job.completed().await?;
    assert_ne!(node_of(&second).await?, drained);
    ns.close().await?;
    let after = nodes.get(&drained).await?;
    assert_eq!((after.spec, after.metadata.labels), (before.spec, before.metadata.labels));
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_controller_that_blocks_holds_up_no_wait(ns: TestNamespace) {
    let (release, released) = std::sync::mpsc::channel::<()>();
    ns.spawn(move |_| async move { released.recv().unwrap_or_default() });
    let error = ns.jobs().named("never").created().within(Duration::from_secs(1)).await.unwrap_err();
    drop(release);
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}
