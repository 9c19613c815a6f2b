//! Expectations, refusals and absence pass only on what was written, and on what is so now.

use support::objects::*;

#[rstest]
#[case::no_space("data: {mode:fast}")]
#[case::a_comma("data: {mode: slow, but steady}")]
#[tokio::test]
async fn a_missing_space_does_not_make_an_expectation_match_anything(
    ns: TestNamespace,
    #[case] expected: &str,
) -> kindtest::Result {
    let map = ns.objects::<ConfigMap>().create(config_map("settings")).await?;
    assert_eq!(verdict(map.matches(expected).await), "Usage");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_new_deployment_does_not_match_before_its_first_status(sim: TestNamespace) -> kindtest::Result {
    sim.script([], PodScript::new().fail_to_pull());
    let mut passed = 0;
    for number in 0..3 {
        let web = sim
            .deployments()
            .create(workload("Deployment", &format!("web-{number}"), FOREVER, json!({})))
            .await?;
        passed +=
            usize::from(web.matches("status: {unavailableReplicas: null}").within(2 * SECOND).await.is_ok());
    }
    assert_eq!(passed, 0, "so many of 3 unpullable Deployments matched");
    Ok(())
}

#[rstest]
#[case::nested(json!({"parents": [{"conditions": [{"type": "Accepted", "status": "True", "observedGeneration": 1}]}]}), "status: {parents: [{conditions: [{type: Accepted, status: 'True'}]}]}")]
#[case::a_string(json!({"phase": "Healthy", "observedGeneration": "1"}), "status: {phase: Healthy}")]
#[tokio::test]
async fn a_status_for_an_earlier_generation_does_not_match(
    ns: TestNamespace,
    #[case] status: Value,
    #[case] expected: &str,
) -> kindtest::Result {
    let blue = ns.apply(Manifest::from(definition(&ns, &["a"])).and(widget(&ns))).await?.all().remove(1);
    blue.patch_status(status).await?;
    blue.patch(json!({"spec": {"a": "2"}})).await?;
    let error = blue.matches(expected).within(3 * SECOND).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_name_that_no_object_can_have_is_not_absent(
    ns: TestNamespace,
    #[values("", "configmap/settings")] name: &str,
) -> kindtest::Result {
    ns.apply(config_map("settings")).await?;
    assert_eq!(verdict(ns.objects::<ConfigMap>().named(name).absent().await), "Usage");
    Ok(())
}

#[rstest]
#[case::a_misspelled_field("object.dta.mode != 'slow'", false)]
#[case::absent_parameters("object.data.mode != params.data.mode", true)]
#[tokio::test]
async fn a_broken_policy_is_no_rejection(
    ns: TestNamespace,
    #[case] expression: &str,
    #[case] has_parameters: bool,
) -> kindtest::Result {
    let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": ns.name()}));
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name()}});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let constraints = json!({"namespaceSelector": here, "objectSelector": {"matchLabels": {"checked": "yes"}}, "resourceRules": [rule]});
    let mut policy = json!({"matchConstraints": constraints, "validations": [{"expression": expression}]});
    let mut binding = json!({"policyName": ns.name(), "validationActions": ["Deny"], "matchResources": {"namespaceSelector": here}});
    if has_parameters {
        policy["paramKind"] = json!({"apiVersion": "v1", "kind": "ConfigMap"});
        binding["paramRef"] = json!({"name": "absent", "parameterNotFoundAction": "Deny"});
    }
    let policy = json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": policy});
    let binding = json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding});
    ns.apply(Manifest::from(policy).and(binding)).await?;
    let outcome =
        ns.rejects(merged(config_map("settings"), json!({"metadata": {"labels": {"checked": "yes"}}}))).await;
    assert_says(&outcome.unwrap_err(), &["that is no refusal by a working rule"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_earlier_namesake_is_no_rejection(sim: TestNamespace) -> kindtest::Result {
    let job = JobBuilder::new("job").shell("true");
    sim.jobs().create(job.clone()).await?;
    let outcome = sim.rejects(job.container(json!({"securityContext": {"privileged": true}}))).await;
    assert_says(&outcome.unwrap_err(), &["only as a change to an earlier one of its name"]);
    let refusal = sim.rejects(JobBuilder::new("job").spec(json!({"parallelism": -1}))).await?;
    assert_says(&refusal, &["spec.parallelism"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_patch_that_leaves_out_required_fields_is_no_rejection(sim: TestNamespace) -> kindtest::Result {
    let web = sim.deployments().create(workload("Deployment", "web", FOREVER, json!({}))).await?;
    let patch = with_container(json!({"name": "main", "env": [{"name": "DEBUG", "value": "1"}]}));
    assert_says(&web.rejects_patch(patch).await.unwrap_err(), &["the server accepted the patch"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_field_that_the_kind_lacks_is_bad_usage(sim: TestNamespace) -> kindtest::Result {
    let web = sim.deployments().create(workload("Deployment", "web", FOREVER, json!({}))).await?;
    sim.apply(definition(&sim, &["a"])).await?;
    let blue = sim.apply(widget(&sim)).await?.all().remove(0);
    let errors = [
        web.matches("status: {replicas: 1, unavailableReplica: null}").await,
        web.matches("spec: {template: {spec: {containers: [{imagee: busybox}]}}}").await,
        sim.deployments().all().matches("spec: {pausd: null}").await,
        web.patch(json!({"spec": {"pausd": null}})).await,
        blue.matches("spec: {a: '1', b: null}").await,
    ];
    for (error, field) in errors.into_iter().zip(["unavailableReplica", "imagee", "pausd", "pausd", "spec.b"])
    {
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert_says(&error, &[field]);
    }
    web.matches("spec: {paused: null}").await?;
    blue.patch_status(json!({"free": 1})).await?;
    blue.matches("status: {free: 1, anything: null}").await
}

#[rstest]
#[tokio::test]
async fn a_patch_of_the_wrong_type_is_no_rejection(sim: TestNamespace) -> kindtest::Result {
    let map = sim.objects::<ConfigMap>().create(config_map("settings")).await?;
    assert_says(
        &map.rejects_patch(json!({"data": {"size": 1}})).await.unwrap_err(),
        &["does not fit the kind"],
    );
    Ok(())
}
