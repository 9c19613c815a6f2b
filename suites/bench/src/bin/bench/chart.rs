//! A chart whose image cannot be pulled, beside `helm install --wait`.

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
