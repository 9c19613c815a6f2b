//! Webhooks and tasks behave as they would in the cluster.

use support::objects::*;

#[rstest]
#[tokio::test]
async fn register_does_not_mend_a_wrong_scope(ns: TestNamespace) -> kindtest::Result {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"], "scope": "Cluster"});
    register_dead_webhook(&ns, rule).await?;
    let map = serde_json::from_value(config_map("settings"))?;
    Api::<ConfigMap>::default_namespaced(ns.client()).create(&PostParams::default(), &map).await?;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_webhook_on_exec_is_called(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(PodBuilder::new("web").shell(FOREVER)).await?;
    pod.started().await?;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/exec"], "operations": ["CONNECT"]});
    register_dead_webhook(&ns, rule).await?;
    let exec = ns.run(Program::new(["kubectl", "exec", "web", "--", "true"]).unchecked()).await?;
    assert!(
        exec.stderr().contains("guard.example.com"),
        "exec got past the webhook, with exit code {}",
        exec.exit_code()
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn mutating_webhooks_run_in_the_order_of_their_registration(ns: TestNamespace) -> kindtest::Result {
    let calls = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    for number in 0..6 {
        let calls = calls.clone();
        let note = move |request: kube::core::admission::AdmissionRequest<_>| {
            calls.lock().unwrap().push(number);
            std::future::ready(AdmissionResponse::from(&request))
        };
        ns.webhook(Webhook::mutating("v1", "ConfigMap", note)).await?;
    }
    ns.apply(config_map("settings")).await?;
    assert_eq!(*calls.lock().unwrap(), [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[tokio::test]
async fn stopping_an_operator_that_blocks_returns() -> kindtest::Result {
    let ns = TestNamespace::create().await?;
    let blocks = Context::new();
    let (signal, began) = (blocks.clone(), blocks.done());
    let task = ns
        .operator("blocks")
        .start(move |_| {
            let signal = signal.clone();
            async move {
                signal.cancel();
                std::thread::sleep(600 * SECOND);
            }
        })
        .await?;
    began.await;
    ns.context().with_timeout(100 * SECOND).run("it to give up", task.stop()).await
}

#[rstest]
#[tokio::test]
async fn a_handler_is_called_for_a_connect(ns: TestNamespace) -> kindtest::Result {
    let pod = ns.pods().create(PodBuilder::new("web").shell(FOREVER)).await?;
    pod.started().await?;
    let deny = async |request| AdmissionResponse::from(&request).deny("nobody gets in");
    ns.webhook(
        Webhook::validating("v1", "Pod", deny).operations([kube::core::admission::Operation::Connect]),
    )
    .await?;
    let exec = ns.run(Program::new(["kubectl", "exec", "web", "--", "true"]).unchecked()).await?;
    assert_says(&exec.stderr(), &["nobody gets in"]);
    Ok(())
}
