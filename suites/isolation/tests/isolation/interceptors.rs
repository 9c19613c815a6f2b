//! Webhooks, admission policies and `APIService`s.

use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;
use support::fixture_path;

use crate::objects::{
    Chart, all, config_map, dead_api_service, dead_webhook, marked, namespace, policy, role, within,
};
use crate::{Stage, simulated, stage, test, test_from, until};

impl Stage {
    pub async fn is_refused_in(&self, namespace: &str) -> bool {
        self.try_to_create(&within(marked(config_map("probe"), &self.name), namespace), true).await.is_err()
    }
}

#[rstest]
#[tokio::test]
async fn a_confined_one_sees_its_own_test_and_no_other(
    stage: Stage,
    #[values("webhook", "policy")] kind: &str,
    #[values("manifest", "chart", "both")] source: &str,
) -> kindtest::Result {
    let (earlier, own) = (test(), simulated().create().await?);
    let webhook = dead_webhook(&stage.name, "configmaps", own.name());
    let objects = if kind == "webhook" { vec![webhook] } else { policy(&stage.name, "configmaps").into() };
    let (objects, refused): (Vec<_>, _) =
        (objects.iter().collect(), marked(config_map("refused"), &stage.name));
    // The interceptor would refuse to let teardown delete this one.
    own.apply(crate::objects::with(refused.clone(), &json!({"metadata": {"finalizers": ["orphan"]}})))
        .await?;
    if source != "manifest" {
        let chart = Chart::new(&objects, &[]);
        chart.on(&own).install().await?.upgrade().await?;
    }
    if source != "chart" {
        own.apply(all(&objects)).await?;
    }
    until("it to be in force", async || stage.is_refused_in(own.name()).await).await;

    let (later, second) = (test(), simulated().create().await?);
    assert!(stage.is_refused_in(second.name()).await && stage.is_refused_in("default").await);
    tokio::try_join!(earlier.apply(refused.clone()), later.apply(refused))?;
    own.close().await?;
    stage.assert_gone(&objects).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_test_in_a_namespace_that_a_confined_one_sees_waits_for_it(stage: Stage) -> kindtest::Result {
    let (guard, guest) = (test(), test());
    guard.apply(dead_webhook(&stage.name, "configmaps", guard.name())).await?;
    let map = within(marked(config_map("refused"), &stage.name), &stage.name);
    let waiting = stage.queued(&guest, guest.apply(all(&[&namespace(&stage.name), &map]))).await;
    guard.close().await?;
    waiting.await.unwrap().map(drop)
}

#[rstest]
#[tokio::test]
async fn one_that_cannot_be_confined_has_the_cluster_to_itself(
    stage: Stage,
    #[values("webhook", "policy", "api")] kind: &str,
) -> kindtest::Result {
    let (running, own) = (test(), test());
    let objects = match kind {
        "webhook" => vec![dead_webhook(&stage.name, "clusterroles", own.name())],
        "policy" => policy(&stage.name, "clusterroles").into(),
        _ => vec![dead_api_service(&stage.name, own.name())],
    };
    let (objects, refused): (Vec<_>, _) =
        (objects.iter().collect(), marked(role(&stage.name, "get"), &stage.name));
    let waiting = stage.queued(&own, own.apply(all(&objects))).await;
    running.apply(refused.clone()).await?;
    running.close().await?;
    waiting.await.unwrap()?;

    let newcomer =
        std::thread::Builder::new().name("newcomer".to_owned()).spawn(|| simulated().create_blocking())?;
    until("the newcomer to wait", async || stage.waiting().iter().any(|seat| seat["title"] == "newcomer"))
        .await;
    own.close().await?;
    newcomer.join().unwrap()?.apply(refused).await.map(drop)
}

/// The names of the objects of the kinds that the chart has.
async fn gatekeepers_objects(stage: &Stage) -> Vec<String> {
    let mut names = Vec::new();
    for like in [dead_webhook("", "", ""), dead_api_service("", ""), crate::objects::definition("", &[])] {
        let listed =
            stage.api(&like).await.unwrap().list_metadata(&kube::api::ListParams::default()).await.unwrap();
        names.extend(
            listed.into_iter().filter_map(|it| it.metadata.name).filter(|it| it.contains("gatekeeper")),
        );
    }
    // Kubernetes registers these for the CRDs, and removes them in its own time.
    names.retain(|it| !matches!(&**it, "v1.gatekeeper.example.com" | "v2.gatekeeper.example.com"));
    names
}

#[rstest]
#[tokio::test]
async fn two_releases_with_fixed_names_pass_beside_a_job_and_leave_nothing(stage: Stage) -> kindtest::Result {
    let release = async |ns: TestNamespace| {
        ns.helm(fixture_path("charts/gatekeeper")).install().await?;
        assert_eq!(gatekeepers_objects(&stage).await.len(), 5);
        ns.close().await
    };
    let job = async |ns: TestNamespace| {
        ns.script([], PodScript::new().exit(0));
        until("a release to wait", async || !stage.waiting().is_empty()).await;
        ns.jobs().create_and_complete(JobBuilder::new("job")).await?;
        ns.close().await
    };
    tokio::try_join!(release(test()), release(test()), job(test()))?;
    assert_eq!(gatekeepers_objects(&stage).await, [""; 0]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_an_operator_has_registered_goes_with_its_test(stage: Stage) -> kindtest::Result {
    let ns = test_from(simulated().exclusive());
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "guard"}, "spec": {"ports": [{"port": 443}]}});
    ns.apply(service).await?;
    let (webhook, api) =
        (dead_webhook(&stage.name, "configmaps", ns.name()), dead_api_service(&stage.name, ns.name()));
    let bystander = dead_webhook(&format!("{}-bystander", stage.name), "configmaps", "default");
    let server =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": webhook["webhooks"][0]["clientConfig"]});
    let conversion = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": server}}});
    let definition = crate::objects::with(crate::objects::definition(&stage.name, &["v1"]), &conversion);
    for object in [&webhook, &api, &bystander, &definition] {
        stage.create(object).await;
    }
    ns.close().await?;
    stage.assert_gone(&[&webhook, &api]).await;
    assert_eq!(stage.get(&definition).await["spec"]["conversion"], json!({"strategy": "None"}));
    assert_ne!(stage.get(&bystander).await, Value::Null);
    tokio::join!(stage.delete(&bystander), stage.delete(&definition));
    Ok(())
}
