//! What the proxy adds to an operator's requests, and a fault to a round.

use std::cell::RefCell;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kindtest::prelude::*;
use kindtest::{CrashCheck, CrashTest};
use kube::api::{ListParams, Patch, PatchParams, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};

use crate::samples::Samples;
use crate::{block_on, rounds, seconds};

const EVENTS: usize = 10_000;

/// A client that comes through the proxy's port, as a child process does.
async fn proxied(ns: &TestNamespace) -> Client {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let idle = move |path| {
        sender.send(path).unwrap();
        std::future::pending::<()>()
    };
    ns.operator("idle").start_with_kubeconfig(idle).await.unwrap();
    let kubeconfig = Kubeconfig::read_from(receiver.recv().await.unwrap()).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    config.try_into().unwrap()
}

async fn patch(client: &Client, text: String) {
    let patch = Patch::Merge(json!({"data": {"text": text}}));
    Api::<ConfigMap>::default_namespaced(client.clone())
        .patch("map", &PatchParams::default(), &patch)
        .await
        .unwrap();
}

async fn request(client: &Client, verb: &str) {
    match verb {
        "get" => drop(Api::<ConfigMap>::default_namespaced(client.clone()).get("map").await.unwrap()),
        "patch" => patch(client, fastrand::u64(..).to_string()).await,
        _ => drop(
            Api::<ConfigMap>::all(client.clone())
                .list(&ListParams::default().match_any().fields("metadata.name=map"))
                .await
                .unwrap(),
        ),
    }
}

fn resident_mebibytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn proxy(_: &Cluster) {
    block_on(async {
        let (ns, mut samples) = (TestNamespace::create().await.unwrap(), Samples::default());
        let clients = [("direct", ns.client()), ("proxied", proxied(&ns).await)];
        let map = serde_json::from_value(json!({"metadata": {"name": "map"}})).unwrap();
        Api::<ConfigMap>::default_namespaced(ns.client())
            .create(&kube::api::PostParams::default(), &map)
            .await
            .unwrap();
        for verb in ["get", "patch", "list in all namespaces"] {
            for (way, client) in clients.iter().cycle().take(2 * rounds(500)) {
                let began = Instant::now();
                request(client, verb).await;
                samples.add(&format!("{verb}, {way}, ms"), began.elapsed().as_secs_f64() * 1000.0);
            }
            let added = samples.median(&format!("{verb}, proxied, ms"))
                - samples.median(&format!("{verb}, direct, ms"));
            println!("  the proxy adds {added:.2} ms to a {verb}  (target: 2)");
        }
        samples.print();

        let parameters = WatchParams::default().fields("metadata.name=map");
        let mut events =
            Api::<ConfigMap>::all(clients[1].1.clone()).watch(&parameters, "0").await.unwrap().boxed();
        for number in 1..=EVENTS {
            patch(&clients[0].1, format!("{number:>2000}")).await;
            events.try_next().await.unwrap().unwrap();
            if [EVENTS / 10, EVENTS].contains(&number) {
                println!(
                    "  after {number} events of 2 kB in one watch: {:.1} MiB  (target: no growth)",
                    resident_mebibytes()
                );
            }
        }
    });
}

pub fn crash_round(_: &Cluster) {
    let (mut samples, timers) = (Samples::default(), RefCell::new(Vec::new()));
    let body = async |ns: &TestNamespace| {
        // A round's namespace is named after its fault, and its context ends with its teardown.
        let fault = ns.name().split('-').next().unwrap().to_owned();
        let (context, began) = (ns.context().clone(), Instant::now());
        timers.borrow_mut().push(tokio::spawn(async move {
            context.done().await;
            (fault, began.elapsed())
        }));
        ns.operator("gadgets").start(operators::run).await?;
        let blue = json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "blue"}});
        ns.dynamic("example.com/v1", "Gadget")
            .create(blue)
            .await?
            .matches("status: {child: blue-child}")
            .await
    };
    block_on(async {
        let ns = TestNamespace::create().await.unwrap();
        ns.apply(support::fixture("gadgets.yaml").var("GROUP", "example.com")).await.unwrap();
        for _ in 0..rounds(3) {
            CrashTest::new()
                .without(CrashCheck::StaleStates)
                .without(CrashCheck::MissedStates)
                .run(&body)
                .await
                .unwrap();
        }
        for timer in timers.take() {
            let (fault, time) = timer.await.unwrap();
            samples.add(&fault, time.as_secs_f64());
        }
    });

    samples.print();
    for fault in ["crash", "409", "500", "lost"] {
        samples.ratio(fault, "clean", "1.5");
    }
}

/// Twenty-five writes give a hundred rounds.
pub fn sweep(_: &Cluster) {
    let writes = async |client| {
        let maps = Api::<ConfigMap>::default_namespaced(client);
        for number in 1..=25 {
            let name = format!("part-{number}");
            let map = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
            while !matches!(maps.get_opt(&name).await, Ok(Some(_))) {
                drop(maps.create(&kube::api::PostParams::default(), &map).await);
            }
        }
        std::future::pending::<()>().await;
    };
    let body = async |ns: &TestNamespace| {
        ns.operator("parts").start(writes).await?;
        ns.objects::<ConfigMap>().named("part-25").created().await
    };
    let (mut samples, test) =
        (Samples::default(), CrashTest::new().namespace(TestNamespace::builder().simulated()));
    // This starts the simulating cluster.
    block_on(TestNamespace::builder().simulated().create()).unwrap();
    for _ in 0..rounds(1) {
        for (way, test) in [("side by side", test.clone()), ("one after another", test.clone().at_once(1))] {
            samples.add(way, seconds(|| assert_eq!(block_on(test.run(&body)).unwrap(), 100)));
        }
    }
    samples.print();
    samples.ratio("one after another", "side by side", "8 or more");
}
