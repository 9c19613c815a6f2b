//! Saying what should be, of any kind.

use k8s_openapi::api::core::v1::ConfigMap;
use kindtest::prelude::*;
use rstest::rstest;
use support::{FOREVER, assert_says, server};

use crate::{BRIEF, config_map, create_gadget, define, gadget};

#[rstest]
#[kindtest::test]
async fn a_mismatch_names_the_field(ns: TestNamespace) -> kindtest::Result {
    let job = ns.jobs().create(JobBuilder::new("job").command(["true"])).await?;
    job.matches(json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}})).await?;
    job.event("Completed").await?;

    let wrong = job.matches(json!({"status": {"succeeded": 2}})).within(Duration::from_secs(1));
    assert!(wrong.await.unwrap_err().to_string().contains("status.succeeded"));
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_refusal_is_not_a_typo(ns: TestNamespace) -> kindtest::Result {
    let refusal = ns.rejects(JobBuilder::new("job").spec(json!({"parallelism": -1}))).await?;
    assert_eq!(refusal.code(), 422);
    assert!(refusal.message().contains("spec.parallelism"));
    assert!(ns.rejects(JobBuilder::new("job").spec(json!({"paralelism": 1}))).await.is_err());
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_controller_makes_it_again(ns: TestNamespace) -> kindtest::Result {
    let old = ns.objects::<ConfigMap>().named("kube-root-ca.crt");
    old.created().await?;
    old.delete().await?;
    let new = old.successor();
    new.created().await?;
    assert_ne!(new.object().await?.metadata.uid, old.object().await?.metadata.uid);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn what_is_no_refusal_does_not_pass_for_one(ns: TestNamespace) -> kindtest::Result {
    let group = define(&ns).await?;
    assert_says(&ns.rejects(gadget(&group, 0)).await?, &["422", "spec.size"]);
    let mut typo = gadget(&group, 0);
    typo["spec"]["szie"] = 1.into();
    for (manifest, kind) in [
        (Manifest::from(gadget(&group, 1)), ErrorKind::Mismatch),
        (typo.into(), ErrorKind::Manifest),
        (gadget("absent.example.com", 0).into(), ErrorKind::Manifest),
        (Manifest::text("a: ["), ErrorKind::Manifest),
        (Manifest::from(config_map("a")).and(gadget(&group, 0)), ErrorKind::Usage),
    ] {
        assert_eq!(ns.rejects(manifest).await.unwrap_err().kind(), kind);
    }
    let blue = ns.dynamic(&format!("{group}/v1"), "Gadget").named("blue");
    assert_eq!(blue.rejects_patch(json!({"spec": {"size": 0}})).await?.code(), 422);
    assert!(blue.rejects_patch(json!({"spec": {"szie": 0}})).await.is_err());
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_file_of_objects_must_match_at_one_time(ns: TestNamespace) -> kindtest::Result {
    let set = |name: &str, value: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": value}});
    let expected = Manifest::from(set("first", "1")).and(set("second", "1"));
    ns.apply(set("first", "1")).await?;
    let spoil = async {
        ns.expect(set("first", "1")).await?;
        ns.apply(Manifest::from(set("first", "2")).and(set("second", "1"))).await
    };
    let spoiled = tokio::select! {
        early = ns.expect(&expected) => panic!("{early:?}"),
        (spoiled, outcome) = async { (spoil.await, ns.expect(&expected).within(BRIEF).await) } => {
            assert_says(&outcome.unwrap_err(), &["configmap first", r#"data.a: expected "1", seen "2""#]);
            spoiled?
        }
    };
    spoiled.all()[0].patch(json!({"data": {"a": "1"}})).await?;
    assert_eq!(ns.expect(expected).await?.all().len(), 2);
    assert_eq!(
        ns.objects::<ConfigMap>().named("first").matches("metadata: {}").await.unwrap_err().kind(),
        ErrorKind::Usage
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn objects_are_selected_by_label_and_owner(ns: TestNamespace) -> kindtest::Result {
    let maps = ns.objects::<ConfigMap>();
    let owner = maps.create(config_map("owner")).await?;
    let owned = maps.owned_by(&owner);
    assert_eq!(owned.gone().await.unwrap_err().kind(), ErrorKind::NeverSeen);
    assert_says(
        &owned.matches("kind: ConfigMap").within(BRIEF).await.unwrap_err(),
        &["no configmap matches"],
    );
    let reference = kube::Resource::owner_ref(&owner.object().await?, &());
    for colour in ["red", "blue"] {
        let metadata = json!({"ownerReferences": [reference], "labels": {"colour": colour}});
        maps.create(config_map(colour))
            .await?
            .patch(json!({"metadata": metadata, "data": {"colour": colour}}))
            .await?;
    }
    assert_eq!(owned.count(2).await?[0].name(), "red");
    assert_says(
        &owned.matches("data: {colour: red}").within(BRIEF).await.unwrap_err(),
        &["configmap blue: data.colour"],
    );
    owned.clone().labelled([("colour", "red")]).matches("data: {colour: red}").await?;
    let bare = kindtest::Manager::<ConfigMap>::new(ns.client(), ns.name());
    assert_eq!(bare.labelled([("colour", "blue")]).first().await?.name(), "blue");
    owner.delete().await?;
    owned.gone().await
}

#[rstest]
#[tokio::test]
async fn a_wait_on_a_custom_resource_ends_when_its_workload_is_stuck(ns: TestNamespace) -> kindtest::Result {
    let group = define(&ns).await?;
    let blue = create_gadget(&ns, &group).await?;
    let mut web = server("Deployment", "web", FOREVER, &json!({}));
    let uid = blue.object().await?.metadata.uid;
    web["metadata"]["ownerReferences"] =
        json!([{"apiVersion": format!("{group}/v1"), "kind": "Gadget", "name": "blue", "uid": uid}]);
    let web = ns.deployments().create(web).await?;
    blue.pods().ready().await?;
    let bare =
        kindtest::Manager::dynamic(ns.client(), ns.name(), &format!("{group}/v1"), "Gadget").named("blue");
    assert_eq!(bare.pods().list().await?.len(), 1);

    web.update_template(|template| {
        template.spec.as_mut().unwrap().containers[0].image = Some("BAD::".to_owned());
    })
    .await?;
    let ready = "status: {phase: Ready}";
    let errors = tokio::join!(
        blue.matches(ready),
        blue.judged_by(|_| Judgement::Pending),
        blue.event("Done"),
        blue.pods().ready()
    );
    for error in [errors.0, errors.1.map(drop), errors.2.map(drop), errors.3] {
        assert_says(&error.unwrap_err(), &["stuck", "InvalidImageName"]);
    }
    assert_eq!(blue.matches(ready).patient().within(BRIEF).await.unwrap_err().kind(), ErrorKind::TimedOut);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_closure_judges_any_type(ns: TestNamespace) -> kindtest::Result {
    #[derive(Debug, serde::Deserialize)]
    struct Phase {
        data: Option<std::collections::BTreeMap<String, String>>,
    }
    let judge = |it: &Phase| match it.data.as_ref().map(|data| data["phase"].as_str()) {
        Some("Done") => Judgement::Met,
        Some(other) => Judgement::failed(format!("its phase is {other}")),
        None => Judgement::Pending,
    };
    let map = ns.objects::<ConfigMap>().create(config_map("a")).await?.cast::<Phase>();
    let (failed, patched) =
        tokio::join!(map.judged_by(judge), map.patch(json!({"data": {"phase": "Error"}})));
    let error = failed.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert_says(&error, &["its phase is Error"]);
    patched?;
    map.patch(json!({"data": {"phase": "Done"}})).await?;
    assert!(map.judged_by(judge).await?.data.is_some());
    assert_says(
        &map.successor().created().within(BRIEF).await.unwrap_err(),
        &["the successor of configmap a"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_expected_object_may_be_a_successor(ns: TestNamespace) -> kindtest::Result {
    let maps = ns.objects::<ConfigMap>();
    maps.create(config_map("child")).await?.delete().await?;
    assert_eq!(ns.expect(config_map("child")).within(BRIEF).await.unwrap_err().kind(), ErrorKind::TimedOut);
    tokio::try_join!(ns.expect(config_map("child")), maps.create(config_map("child"))).map(drop)
}
