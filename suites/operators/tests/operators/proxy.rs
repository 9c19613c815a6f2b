//! What stands between an operator and the API server.

use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kindtest::RequestFault;
use kindtest::prelude::*;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use rstest::rstest;
use serde_json::Value;
use support::assert_says;

use crate::{BRIEF, config_map, create_gadget, define};

/// Starts an operator that does nothing, and returns what it was given.
pub async fn client_of(operator: kindtest::Operator) -> kindtest::Result<kube::Client> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    operator
        .start(move |client| {
            sender.send(client).unwrap();
            std::future::pending::<()>()
        })
        .await?;
    Ok(receiver.recv().await.unwrap())
}

async fn kubeconfig_of(operator: kindtest::Operator) -> kindtest::Result<PathBuf> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    operator
        .start_with_kubeconfig(move |path| {
            sender.send(path).unwrap();
            std::future::pending::<()>()
        })
        .await?;
    Ok(receiver.recv().await.unwrap())
}

async fn kubectl(ns: &TestNamespace, kubeconfig: &PathBuf, line: &str) -> kindtest::Result<String> {
    let output = ns
        .run(
            Program::new(["sh", "-c", &format!("kubectl {line} 2>&1")])
                .env("KUBECONFIG", kubeconfig)
                .unchecked(),
        )
        .await?;
    Ok(output.stdout().to_owned())
}

/// The namespace of another test.
pub fn neighbour() -> TestNamespace {
    let create = || TestNamespace::builder().simulated().create_blocking().unwrap();
    std::thread::Builder::new().name("neighbour".to_owned()).spawn(create).unwrap().join().unwrap()
}

pub fn role(name: &str) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}})
}

fn code<T>(outcome: kube::Result<T>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(_) => 0,
    }
}

#[rstest]
#[tokio::test]
async fn an_operator_sees_nothing_of_a_neighbour(sim: TestNamespace) -> kindtest::Result {
    let (other, kubeconfig) = (neighbour(), kubeconfig_of(sim.operator("curious")).await?);
    for ns in [&sim, &other] {
        ns.apply(Manifest::from(role(ns.name())).and(config_map(ns.name()))).await?;
        ns.add_nodes(SimulatedNodes::new(1)).await?;
    }
    for form in ["", "-o name", "-o yaml --chunk-size=20"] {
        let listed = kubectl(
            &sim,
            &kubeconfig,
            &format!("get namespaces,nodes,clusterroles,configmaps,leases -A {form}"),
        )
        .await?;
        assert_says(&listed, &[sim.name(), &sim.simulated_nodes()[0], "kube-system", "cluster-admin"]);
        assert!(
            !listed.contains(other.name()) && !listed.contains(&other.simulated_nodes()[0]),
            "{form}: {listed}"
        );
    }
    let whole = client_of(sim.operator("omniscient").whole_cluster()).await?;
    Api::<Namespace>::all(whole.clone()).get(other.name()).await?;
    Api::<Node>::all(whole).get(&other.simulated_nodes()[0]).await?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_operator_finds_no_kind_of_a_neighbours(sim: TestNamespace) -> kindtest::Result {
    let (other, kubeconfig) = (neighbour(), kubeconfig_of(sim.operator("curious")).await?);
    let group = format!("{}.example.com", other.name());
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("levers.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Lever", "plural": "levers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    other.apply(definition.clone()).await?;
    let (by_name, by_path) = (format!("get levers.{group}"), format!("get --raw /apis/{group}/v1/levers"));
    assert_says(&kubectl(&sim, &kubeconfig, &by_name).await?, &["doesn't have a resource type"]);
    assert_says(&kubectl(&sim, &kubeconfig, &by_path).await?, &["NotFound"]);
    sim.apply(definition).await?;
    assert_says(&kubectl(&sim, &kubeconfig, &by_name).await?, &["No resources found"]);
    assert_says(&kubectl(&sim, &kubeconfig, &by_path).await?, &["LeverList"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_watch_brings_only_the_tests_own(sim: TestNamespace) -> kindtest::Result {
    let (other, client) = (neighbour(), client_of(sim.operator("watchful")).await?);
    let parameters =
        WatchParams::default().disable_bookmarks().fields(&format!("metadata.name={}", sim.name()));
    let mut events = Api::<ConfigMap>::all(client).watch(&parameters, "0").await?.boxed();
    other.apply(config_map(sim.name())).await?;
    sim.apply(config_map(sim.name())).await?;
    let event = events.try_next().await?;
    let Some(WatchEvent::Added(first)) = &event else { panic!("{event:?}") };
    assert_eq!(first.namespace().unwrap(), sim.name());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_write_to_a_neighbours_object_is_refused_and_reported(sim: TestNamespace) -> kindtest::Result {
    let (other, client) = (neighbour(), client_of(sim.operator("meddling")).await?);
    other.apply(Manifest::from(role(other.name())).and(config_map("theirs"))).await?;
    let (maps, roles) =
        (Api::<ConfigMap>::namespaced(client.clone(), other.name()), Api::<ClusterRole>::all(client));
    let by_name = ListParams::default().fields(&format!("metadata.name={}", other.name()));
    assert_eq!([code(maps.get("theirs").await), code(roles.get(other.name()).await)], [404, 404]);
    let writes = [
        code(maps.patch("theirs", &PatchParams::default(), &Patch::Merge(json!({"data": {"a": "b"}}))).await),
        code(maps.create(&PostParams::default(), &serde_json::from_value(config_map("new"))?).await),
        code(roles.delete(other.name(), &DeleteParams::default()).await),
        code(roles.delete_collection(&DeleteParams::default(), &by_name).await),
    ];
    assert_eq!(writes, [403; 4]);
    let error = sim.objects::<ConfigMap>().named("never").created().within(BRIEF).await.unwrap_err();
    assert_says(&error, &["kindtest refused patch configmaps theirs in namespace"]);
    other.objects::<ClusterRole>().named(other.name()).created().await
}

#[rstest]
#[tokio::test]
async fn what_an_operator_makes_outside_is_its_tests_own(sim: TestNamespace) -> kindtest::Result {
    let other = neighbour();
    let [own, theirs] = [client_of(sim.operator("a")).await?, client_of(other.operator("b")).await?]
        .map(Api::<ClusterRole>::all);
    let mut role: ClusterRole = serde_json::from_value(role(sim.name()))?;
    role.labels_mut().insert("of".to_owned(), sim.name().to_owned());
    let first = theirs.create(&PostParams::default(), &role).await?;
    assert_eq!([code(theirs.get(sim.name()).await), code(own.get(sim.name()).await)], [200, 404]);
    for expected in [
        self::role(sim.name()),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"labels": role.labels()}}),
    ] {
        assert_eq!(other.expect(expected.clone()).await?.all().len(), 1);
        assert_eq!(sim.expect(expected).within(2 * BRIEF).await.unwrap_err().kind(), ErrorKind::TimedOut);
    }
    // It waits for its turn on the name.
    let parameters = PostParams::default();
    let (second, closed) = tokio::join!(own.create(&parameters, &role), other.close());
    assert_ne!(second?.uid(), first.uid());
    closed
}

#[rstest]
#[tokio::test]
async fn only_the_kubeconfig_opens_the_proxy(sim: TestNamespace) -> kindtest::Result {
    let kubeconfig = kubeconfig_of(sim.operator("guarded")).await?;
    assert_says(&kubectl(&sim, &kubeconfig, "config view").await?, &["server: https://127.0.0.1:"]);
    assert_says(&kubectl(&sim, &kubeconfig, "get --raw /api/v1/namespaces/default").await?, &["Active"]);
    assert_says(
        &kubectl(&sim, &kubeconfig, "get --raw /api --token=another").await?,
        &["only the token of its kubeconfig"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_watch_over_a_websocket_gets_a_reply_that_ends(sim: TestNamespace) -> kindtest::Result {
    let watch =
        http::Request::get("/api/v1/configmaps?watch=true").header("upgrade", "websocket").body(Vec::new());
    assert_says(
        &client_of(sim.operator("java")).await?.request_text(watch.unwrap()).await?,
        &["not over a WebSocket"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn exec_logs_and_port_forwards_stream_through_it(ns: TestNamespace) -> kindtest::Result {
    let serve = "echo hello >/tmp/index.html; httpd -p 8080 -h /tmp; echo serving; exec sleep 600";
    let pod = ns.pods().create(PodBuilder::new("server").shell(serve)).await?;
    pod.log_line("serving").await?;
    let kubeconfig = kubeconfig_of(ns.operator("inquisitive")).await?;
    assert_eq!(kubectl(&ns, &kubeconfig, "exec -i server -- wc -l <<END\na\nb\nEND\n").await?.trim(), "2");
    assert_eq!(kubectl(&ns, &kubeconfig, "logs server").await?.trim(), "serving");

    let pods = Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(
        client_of(ns.operator("in-process")).await?,
    );
    let mut forwarder = pods.portforward("server", &[8080]).await?;
    let (mut stream, mut reply) = (forwarder.take_stream(8080).unwrap(), String::new());
    tokio::io::AsyncWriteExt::write_all(&mut stream, b"GET / HTTP/1.0\r\n\r\n").await?;
    while !reply.ends_with("hello\n") {
        reply.push(tokio::io::AsyncReadExt::read_u8(&mut stream).await?.into());
    }
    Ok(())
}

#[rstest]
#[case::applied(false)]
#[case::in_a_chart(true)]
#[tokio::test]
async fn it_stands_in_for_the_deployment(sim: TestNamespace, #[case] is_chart: bool) -> kindtest::Result {
    let mut shipped = support::server("Deployment", "manager", support::FOREVER, &json!({}));
    shipped["spec"]["template"]["spec"]["serviceAccountName"] = "gadget-operator".into();
    let operator = sim.operator_instead_of("deployment/manager")?;
    assert_says(&operator.start_program(["true"]).await.unwrap_err(), &["none has been applied"]);
    define(&sim).await?;
    if is_chart {
        let chart = tempfile::tempdir()?;
        std::fs::create_dir(chart.path().join("templates"))?;
        std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: a, version: 1.0.0}")?;
        std::fs::write(
            chart.path().join("templates/all.yaml"),
            format!("{shipped}\n---\n{}", config_map("beside")),
        )?;
        sim.helm(chart.path()).name("a").install().await?;
    } else {
        sim.apply(Manifest::from(shipped).and(config_map("beside"))).await?;
    }
    sim.deployments().named("manager").absent().await?;
    let who = kubectl(&sim, &kubeconfig_of(operator).await?, "auth whoami").await?;
    assert_says(&who, &[&format!("system:serviceaccount:{}:gadget-operator", sim.name())]);
    sim.objects::<ConfigMap>().named("beside").created().await
}

#[rstest]
#[case::refused(RequestFault::refuse("create configmaps", 503), 503, false)]
#[case::lost(RequestFault::lose("create configmaps"), 0, false)]
#[case::its_reply_lost(RequestFault::lose_reply("create configmaps"), 0, true)]
#[case::delayed(RequestFault::delay("create configmaps", BRIEF), 200, true)]
#[tokio::test]
async fn a_chosen_fault_meets_one_request(
    sim: TestNamespace,
    #[case] fault: RequestFault,
    #[case] status: u16,
    #[case] is_stored: bool,
) -> kindtest::Result {
    let maps = Api::<ConfigMap>::default_namespaced(client_of(sim.operator("unlucky")).await?);
    let create = async |name| {
        code(maps.create(&PostParams::default(), &serde_json::from_value(config_map(name)).unwrap()).await)
    };
    let (fault, began) = (sim.inject(fault)?, std::time::Instant::now());
    assert_eq!(create("first").await, status);
    assert!(status != 200 || began.elapsed() >= BRIEF);
    assert_eq!((maps.get_opt("first").await?.is_some(), create("second").await), (is_stored, 200));
    fault.fired().await
}

#[rstest]
#[tokio::test]
async fn a_chosen_fault_that_never_fires_fails_the_test(sim: TestNamespace) -> kindtest::Result {
    let group = define(&sim).await?;
    sim.inject(RequestFault::refuse("create configmap", 500))?;
    let own = group.clone();
    sim.operator("gadgets").start(move |client| operators::run_for(own.clone(), false, client)).await?;
    create_gadget(&sim, &group).await?.matches("status: {child: {$regex: 'blue-.*'}}").await?;
    assert_says(
        &sim.close().await.unwrap_err(),
        &["the fault for create configmap never fired", "create configmaps"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_panic_in_a_spawned_task_fails_the_test(
    sim: TestNamespace,
    #[values(false, true)] is_blocking: bool,
) -> kindtest::Result {
    let careless = move |_| async move {
        let task = if is_blocking {
            tokio::task::spawn_blocking(|| panic!("out of gadgets"))
        } else {
            tokio::spawn(async { panic!("out of gadgets") })
        };
        drop(task);
        std::future::pending::<()>().await;
    };
    sim.operator("careless").start(careless).await?;
    let error = sim.objects::<ConfigMap>().named("never").created().await.unwrap_err();
    assert_says(&error, &["operator careless has spawned a task that panicked at", "out of gadgets"]);
    assert_eq!(sim.close().await.unwrap_err().kind(), ErrorKind::Teardown);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_account_that_is_never_used_fails_the_test(sim: TestNamespace) -> kindtest::Result {
    sim.operator("wayward").service_account("default").start(|_| std::future::pending::<()>()).await?;
    assert_says(
        &sim.close().await.unwrap_err(),
        &["operator wayward has made no request as its ServiceAccount"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_deployed_operators_restart_is_warned_of(ns: TestNamespace) -> kindtest::Result {
    let home = TestNamespace::create().await?;
    let script = format!(
        "echo about another; for i in 1 2 3; do echo about {}; done; until [ -e /tmp/end ]; do sleep 0.1; done; exit 7",
        ns.name()
    );
    ns.include_logs(home.name(), []).await?;
    let operator = PodBuilder::new("operator").shell(&script).pod_spec(json!({"restartPolicy": "Always"}));
    let pod = home.pods().create(operator).await?;
    pod.log_line(ns.name()).await?;
    let evidence = async |ns: &TestNamespace| {
        ns.objects::<ConfigMap>().named("never").created().within(BRIEF).await.unwrap_err().to_string()
    };
    let until_it_says = async |text: &str| {
        let says = async || Ok(Some(evidence(&ns).await).filter(|it| it.contains(text)));
        Context::new().with_timeout(120 * BRIEF).poll_until("the evidence", Duration::ZERO, says).await
    };
    let before = until_it_says("(3 times)").await?;
    assert!(!before.contains("about another") && !before.contains("restarted"), "{before}");
    pod.exec(["touch", "/tmp/end"]).await.ok();
    pod.matches("status: {containerStatuses: [{restartCount: {$gte: 1}}]}").patient().await?;
    until_it_says("has restarted during this test: exit code 7").await?;

    let later = TestNamespace::create().await?;
    // The node gives times in whole seconds.
    pod.stays(|_| true, BRIEF).await?;
    later.include_logs(home.name(), []).await?;
    assert!(!evidence(&later).await.contains("exit code 7"));
    Ok(())
}

#[rstest]
#[tokio::test]
async fn it_gets_no_token_that_the_deployment_would_lack(sim: TestNamespace) -> kindtest::Result {
    let mut shipped = support::server("Deployment", "manager", support::FOREVER, &json!({}));
    shipped["spec"]["template"]["spec"]["serviceAccountName"] = "mute".into();
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "mute"}, "automountServiceAccountToken": false});
    let operator = sim.operator_instead_of("deployment/manager")?;
    sim.apply(Manifest::from(account).and(shipped)).await?;
    assert_says(&operator.start_program(["true"]).await.unwrap_err(), &["would have no token"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn no_write_of_an_operator_lands_after_teardown(sim: TestNamespace) -> kindtest::Result {
    use kindtest::k8s_openapi::api::rbac::v1::ClusterRole;
    let roles = Api::<ClusterRole>::all(sim.cluster().client()?);
    let role: ClusterRole = serde_json::from_value(json!({"metadata": {"name": sim.name()}}))?;
    let (name, created) = (sim.name().to_owned(), std::sync::Arc::new(tokio::sync::Notify::new()));
    let tells = created.clone();
    let operator = move |client| {
        let (role, tells) = (role.clone(), tells.clone());
        async move {
            let roles = Api::<ClusterRole>::all(client);
            for number in 0.. {
                let mut role = role.clone();
                role.metadata.name = Some(format!("{}-{number}", role.name_any()));
                drop(roles.create(&PostParams::default(), &role).await);
                tells.notify_one();
            }
        }
    };
    sim.operator("maker").start(operator).await?;
    created.notified().await;
    sim.close().await?;
    let mut left: Vec<_> = roles
        .list_metadata(&kube::api::ListParams::default())
        .await?
        .iter()
        .map(ResourceExt::name_any)
        .collect();
    left.retain(|role| role.starts_with(&name));
    assert_eq!(left, [""; 0]);
    Ok(())
}
