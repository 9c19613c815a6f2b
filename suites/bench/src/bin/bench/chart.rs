//! Charts, beside Helm alone.

use std::thread;
use std::time::Instant;

use kindtest::prelude::*;

use crate::samples::Samples;
use crate::{block_on, rounds, seconds};

const IMAGE: &str = "127.0.0.1:1/nope:1";

pub fn unpullable(_: &Cluster) {
    let (mut samples, chart) = (Samples::default(), support::fixture_path("applications/shop-chart"));
    let helm_alone = || {
        let ns = TestNamespace::builder().create_blocking().unwrap();
        let helm = Program::new([
            "helm",
            "install",
            "shop",
            "--wait",
            "--timeout=60s",
            "--no-hooks",
            &format!("--set=image={IMAGE}"),
        ])
        .arg(&chart);
        seconds(|| assert_eq!(block_on(ns.run(helm)).unwrap_err().kind(), ErrorKind::Failed))
    };
    // Helm only sits out its timeout, so it runs beside the rounds.
    let helm = thread::scope(|scope| {
        let helm = scope.spawn(helm_alone);
        for _ in 0..rounds(3) {
            let ns = TestNamespace::builder().create_blocking().unwrap();
            let created = async { ns.deployments().named("site").created().await.map(|()| Instant::now()) };
            let (error, created) =
                block_on(async { tokio::join!(ns.helm(&chart).set("image", IMAGE).install(), created) });
            assert_eq!(error.unwrap_err().kind(), ErrorKind::Stuck);
            samples.add("kindtest, from the Deployment's creation", created.unwrap().elapsed().as_secs_f64());
        }
        helm.join().unwrap()
    });
    samples.add("helm install --wait --timeout=60s", helm);
    samples.print();
    println!("  target: the patience of 15 s, plus 5");
}

/// What chart-testing does for each file of values.
const ONE_AFTER_ANOTHER: &str = r#"
for values in "$2"/*-values.yaml; do
  namespace=ct-$RANDOM$RANDOM
  kubectl create namespace "$namespace"
  helm install "$namespace" "$1" --namespace "$namespace" --values "$values" --wait
  helm test "$namespace" --namespace "$namespace"
  helm uninstall "$namespace" --namespace "$namespace"
  kubectl delete namespace "$namespace"
done"#;

pub fn each_values(_: &Cluster) {
    let (mut samples, chart) = (Samples::default(), support::fixture_path("applications/shop-chart"));
    let folder = tempfile::tempdir().unwrap();
    for number in 1..=16 {
        std::fs::write(folder.path().join(format!("{number}-values.yaml")), format!("unused: {number}"))
            .unwrap();
    }
    let program = std::env::current_exe().unwrap().with_file_name("kindtest");
    block_on(Cluster::builder().simulating().start()).unwrap();
    for _ in 0..rounds(3) {
        for (name, flags) in [("kindtest", &[][..]), ("kindtest --simulate", &["--simulate"])] {
            let mut command = std::process::Command::new(&program);
            command.arg("run").arg(&chart).args(flags).arg("--each-values").arg(folder.path());
            samples.add(name, seconds(|| assert!(command.output().unwrap().status.success())));
        }
    }
    // It takes minutes, and hardly varies.
    let ns = TestNamespace::builder().create_blocking().unwrap();
    let script = Program::new(["bash", "-ec", ONE_AFTER_ANOTHER, "bash"]).arg(&chart).arg(folder.path());
    samples.add(
        "one after another",
        seconds(|| drop(block_on(ns.run(script).within(Duration::from_mins(30))).unwrap())),
    );
    samples.print();
    samples.ratio("one after another", "kindtest", "at least 5");
    samples.ratio("one after another", "kindtest --simulate", "at least 10");
}
