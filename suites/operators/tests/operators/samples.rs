//! Objects that are found by their labels, and Prometheus endpoints.

use kindtest::prelude::*;
use rstest::rstest;
use support::assert_says;

use crate::BRIEF;

#[rstest]
#[tokio::test]
async fn an_expected_object_is_found_by_its_labels(sim: TestNamespace) -> kindtest::Result {
    let map = |metadata: &str, size: &str| {
        Manifest::text(format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{{metadata}}}\ndata: {{size: {size}}}"
        ))
    };
    let maps = [
        ("name: small, labels: {of: a}", "'1'"),
        ("name: large, labels: {of: a}", "'5'"),
        ("name: other", "'9'"),
    ];
    sim.apply(maps.iter().fold(Manifest::default(), |all, it| all.and(map(it.0, it.1)))).await?;
    assert_eq!(sim.expect(map("labels: {of: a}", "{$gt: 2}")).await?.all()[0].name(), "large");
    let error = sim.expect(map("labels: {of: a}", "{$gt: 6}")).within(BRIEF).await.unwrap_err();
    assert_says(&error, &[r#"data.size: expected {"$gt":6}"#]);
    assert!(sim.expect(map("labels: {of: b}", "null")).within(BRIEF).await.is_err());
    assert_says(&sim.expect(map("", "'1'")).await.unwrap_err(), &["needs a metadata.name, or labels"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_sample_of_a_pod_or_a_service_is_waited_for(ns: TestNamespace) -> kindtest::Result {
    let serve = r#"echo 'jobs_total{result="ok"} 0' >/tmp/metrics; exec httpd -f -p 8080 -h /tmp"#;
    let pod = ns.pods().create(PodBuilder::new("exporter").label("app", "exporter").shell(serve)).await?;
    let spec = json!({"selector": {"app": "exporter"}, "ports": [{"port": 80, "targetPort": 8080}]});
    let service = ns
        .services()
        .create(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "exporter"}, "spec": spec}),
        )
        .await?;
    assert_eq!(pod.metrics(8080).samples().await?[0].label("result"), Some("ok"));
    let raise = pod.exec(["sed", "-i", "s/} 0/} 2/", "/tmp/metrics"]);
    let (sample, _) =
        tokio::try_join!(service.metrics(80).until("jobs_total", [("result", "ok")], |it| it > 0.0), raise)?;
    assert_eq!(sample.to_string(), r#"jobs_total{result="ok"} 2"#);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_child_operator_gets_a_port_and_its_samples_are_shown(sim: TestNamespace) -> kindtest::Result {
    let (folder, port) = (tempfile::tempdir()?, sim.free_port()?);
    assert_ne!(port, sim.free_port()?);
    std::fs::write(folder.path().join("metrics"), "jobs_total{result=\"failed\"} 3\n")?;
    let server = Program::new(["python3", "-m", "http.server", "--bind", "127.0.0.1", &port.to_string()]);
    sim.operator("exporter").start_program(server.current_dir(folder.path())).await?;
    let metrics = sim.local_metrics(port);
    metrics.until("jobs_total", [], |it| it > 2.0).await?;
    for (name, label, shown) in [
        ("jobs_total", "ok", r#"jobs_total{result="failed"} 3"#),
        ("jobs", "failed", "there are: jobs_total"),
    ] {
        assert_says(
            &metrics.until(name, [("result", label)], |_| true).within(5 * BRIEF).await.unwrap_err(),
            &[shown],
        );
    }
    Ok(())
}
