//! Simulating what reaches beyond a namespace, or relies on the work of its own pods.

use kindtest::k8s_openapi::api::core::v1::Namespace;
use kindtest::kube::api::ListParams;

use support::objects::*;

#[rstest]
#[tokio::test]
async fn a_daemonset_is_simulated_on_each_of_the_tests_nodes(sim: TestNamespace) -> kindtest::Result {
    let mut nodes = sim.add_nodes(SimulatedNodes::new(3)).await?;
    let tolerant = with_pod(json!({"tolerations": [{"operator": "Exists"}]}));
    let agent = sim.daemonsets().create(workload("DaemonSet", "agent", FOREVER, tolerant)).await?;
    agent.ready().await?;
    for pod in agent.pods().list().await? {
        let node = pod.object().await?.spec.unwrap().node_name;
        nodes.remove(nodes.iter().position(|it| Some(it) == node.as_ref()).unwrap());
    }
    assert_eq!(nodes, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn pods_elsewhere_are_simulated_and_what_is_installed_is_real() -> kindtest::Result {
    let sim = TestNamespace::builder().simulated().play_other_namespaces().create().await?;
    let (cluster, home) = (sim.cluster().clone(), format!("{}-home", &sim.name()[sim.name().len() - 6..]));
    let within = |name, image| {
        let image = with_container(json!({"image": image}));
        merged(workload("Deployment", name, FOREVER, image), json!({"metadata": {"namespace": home}}))
    };
    let namespace =
        Manifest::from(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}));
    sim.install(&namespace).await?;
    sim.apply(Manifest::from(within("simulated", UNPULLABLE)).allow_other_namespaces())
        .await?
        .ready()
        .await?;
    sim.install(within("real", "busybox:1.37")).await?.ready().await?;
    sim.close().await?;

    let pods = Api::<Pod>::namespaced(cluster.client()?, &home).list(&ListParams::default()).await?;
    let nodes: Vec<_> = pods.into_iter().map(|pod| pod.spec.unwrap().node_name).collect();
    assert_eq!(nodes, [Some(format!("{}-control-plane", cluster.name()))]);
    let annotations = Api::<Namespace>::all(cluster.client()?).get(&home).await?.metadata.annotations;
    assert_eq!(annotations.unwrap_or_default().keys().find(|it| it.contains("node-selector")), None);
    cluster.uninstall(namespace.and(within("real", "busybox:1.37"))).await
}

#[rstest]
#[case::another_workload("operator", "passed")]
#[case::its_own_rights("server", "Stuck")]
#[tokio::test]
async fn a_secret_is_assumed_for_the_rights_of(
    #[case] entitled: &str,
    #[case] expected: &str,
) -> kindtest::Result {
    let sim = TestNamespace::builder().simulated().assume_created().create().await?;
    let account = |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "edits"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "ServiceAccount", "name": entitled}],
    });
    // Its init container runs, so it has used its rights before the Secret is needed.
    let needs = json!({"envFrom": [{"secretRef": {"name": "tls"}}]});
    let server = json!({"serviceAccountName": "server", "initContainers": [{"name": "first", "image": "any"}], "containers": [needs]});
    let manifest = Manifest::from(account("server"))
        .and(account("operator"))
        .and(binding)
        .and(workload("Deployment", "server", FOREVER, with_pod(server)))
        .and(workload(
            "Deployment",
            "operator",
            FOREVER,
            with_pod(json!({"serviceAccountName": "operator", "containers": [{"args": ["--secret=tls"]}]})),
        ));
    let wait = sim.apply(manifest).await?.ready();
    assert_eq!(verdict(if expected == "Stuck" { wait.patience(3 * SECOND) } else { wait }.await), expected);
    assert_eq!(sim.assumed().len(), usize::from(expected == "passed"));
    Ok(())
}

#[rstest]
#[case::its_own_service("guard", true)]
#[case::a_misspelled_one("gaurd", false)]
#[tokio::test]
async fn a_webhook_is_set_aside_if_it_calls(
    #[case] name: &str,
    #[case] is_set_aside: bool,
) -> kindtest::Result {
    let sim = TestNamespace::builder().simulated().set_webhooks_aside().create().await?;
    let server = json!({"name": name, "namespace": sim.name()});
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let webhook = json!({
        "name": "guard.example.com", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": server}, "objectSelector": {"matchLabels": {"guarded": "yes"}},
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": sim.name()}, "webhooks": [webhook],
    });
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "guard"}, "spec": {"ports": [{"port": 443}]}});
    let chart = Chart::new("shop")
        .object("templates/service.yaml", service)
        .object("templates/webhook.yaml", configuration);
    chart.on(&sim).install().await?;

    let stored =
        sim.dynamic("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration").named(sim.name());
    let conditions = &stored.object().await?.data["webhooks"][0]["matchConditions"];
    assert_eq!(
        (conditions[0]["expression"] == "false", sim.set_aside().len() == 1),
        (is_set_aside, is_set_aside)
    );
    Ok(())
}

#[tokio::test]
async fn a_simulated_api_service_and_conversion_hold_nothing_up() -> kindtest::Result {
    let sim = TestNamespace::builder().simulated().set_webhooks_aside().create().await?;
    let server = json!({"name": "api", "namespace": sim.name()});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "api"}, "spec": {"ports": [{"port": 443}]}});
    let group = format!("served.{}", group(&sim));
    let spec = json!({"group": group, "version": "v1", "service": server, "groupPriorityMinimum": 1, "versionPriority": 1});
    let aggregated = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{group}")}, "spec": spec});
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": server}}});
    let widgets = merged(definition(&sim, &["a"]), json!({"spec": {"conversion": conversion}}));

    let applied = sim.apply(Manifest::from(service).and(aggregated).and(widgets)).await?.all();
    assert_eq!(
        applied.iter().map(kindtest::Handle::kind).collect::<Vec<_>>(),
        ["Service", "CustomResourceDefinition"]
    );
    applied[1].matches("spec: {conversion: {strategy: None}}").await?;
    assert_eq!(sim.set_aside().len(), 2);
    Ok(())
}
