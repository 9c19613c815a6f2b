//! Charts, beside Helm alone.

use std::process::Command;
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

pub fn each_values(_: &Cluster) {
    let (mut samples, folder) = (Samples::default(), tempfile::tempdir().unwrap());
    let chart = folder.path().join("shop");
    let copied = Command::new("cp")
        .arg("-R")
        .arg(support::fixture_path("applications/shop-chart"))
        .arg(&chart)
        .status();
    assert!(copied.unwrap().success());
    std::fs::create_dir(chart.join("ci")).unwrap();
    for number in 1..=6 {
        std::fs::write(chart.join(format!("ci/{number}-values.yaml")), format!("unused: {number}")).unwrap();
    }
    // As `cargo install` builds it.
    let program = std::env::current_exe().unwrap().with_file_name("../release/kindtest");
    block_on(Cluster::builder().simulating().start()).unwrap();
    for _ in 0..rounds(3) {
        for (name, flags) in [("kindtest", &[][..]), ("kindtest --simulate", &["--simulate"])] {
            let mut command = Command::new(&program);
            command.arg("charts").arg(&chart).args(flags);
            samples.add(name, seconds(|| assert!(command.output().unwrap().status.success())));
        }
    }
    // It takes minutes, and hardly varies. The namespace only lends it a kubeconfig.
    let ns = TestNamespace::builder().create_blocking().unwrap();
    let ct = Program::new(["ct", "install", "--charts"]).arg(&chart);
    samples
        .add("ct install", seconds(|| drop(block_on(ns.run(ct).within(Duration::from_mins(30))).unwrap())));
    samples.print();
    samples.ratio("ct install", "kindtest", "at least 5");
    samples.ratio("ct install", "kindtest --simulate", "at least 15");
}
