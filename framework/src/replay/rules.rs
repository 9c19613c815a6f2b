//! Single rules, on states that a cluster does not produce on demand.

use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};

use super::stream::Stream;
use crate::base::error::Remedy;
use crate::kinds::{Selected, service};
use crate::timeline::{EVENT, Kind, POD, RecordId, Timeline, Via};
use crate::verdict::goal::{Goal, Needs};
use crate::verdict::states::{Stays, Until};
use crate::verdict::stuck::{self, Obstacle};
use crate::verdict::{Verdict, deletion, logs, pod, selection};
use crate::{ErrorKind, kinds};

const NO_SECRET: &str = r#"MountVolume.SetUp failed for volume "v" : secret "absent" not found"#;
const NO_SYNC: &str = "failed to sync configmap cache: timed out waiting for the condition";
const NO_RELATIONSHIP: &str = "Unable to attach or mount volumes: error processing PVC a/data-web-0: failed to fetch \
    PVC from API server: no relationship found between node 'a' and this object";
const UNBOUND: &str = "Unable to attach or mount volumes: error processing PVC a/b: PVC is not bound";

/// A timeline that is written by hand. Each object's UID is its name.
struct Scene(Timeline);

impl Scene {
    fn new() -> Self {
        Self(Timeline::new(kinds::new_stages, usize::MAX))
    }

    fn at(&mut self, second: u64, kind: &Kind, name: &str, mut object: Value) -> RecordId {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": (self.0.seq() + 1).to_string()});
        json_patch::merge(&mut object, &json!({"metadata": metadata}));
        self.0.record(kind, object, Via::Change, Duration::from_secs(second))
    }

    /// What a pod is stuck on, after these Events with their counts.
    fn reason(status: &Value, events: &[(&str, &str, u64)]) -> Option<String> {
        let mut scene = Self::new();
        let pod = scene.at(0, &POD, "pod", json!({"status": status}));
        for (index, (reason, message, count)) in events.iter().enumerate() {
            let about = json!({"uid": "pod", "fieldPath": "spec.containers{main}"});
            scene.at(
                0,
                &EVENT,
                &index.to_string(),
                json!({"involvedObject": about, "reason": reason, "message": message, "count": count}),
            );
        }
        stuck::of_pod(&scene.0, scene.0.get(pod), Needs::Start).map(|obstacle| obstacle.reason)
    }
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason, "message": message}}}]})
}

/// A server with a readiness probe, in its `restarts`-th restart.
fn server(restarts: u64, is_ready: bool) -> Value {
    let last = restarts
        .checked_sub(1)
        .map(|last| json!({"terminated": {"containerID": format!("c://{last}"), "exitCode": 1}}));
    let container = json!({"name": "main", "containerID": format!("c://{restarts}"), "restartCount": restarts, "state": {"running": {}}, "lastState": last});
    let spec = json!({"restartPolicy": "Always", "containers": [{"name": "main", "readinessProbe": {}, "ports": [{"name": "http", "containerPort": 8080}]}]});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    json!({"metadata": {"labels": {"app": "web"}}, "spec": spec, "status": {"conditions": [ready], "containerStatuses": [container]}})
}

fn never<T>(verdict: &Verdict<T>) -> Option<ErrorKind> {
    if let Verdict::Never(kind, _) = verdict { Some(*kind) } else { None }
}

#[rstest]
#[case::a_missing_secret(&[("FailedMount", NO_SECRET, 1)], Some("FailedMount"))]
#[case::and_a_busy_cluster(&[("FailedMount", NO_SECRET, 1), ("FailedMount", NO_SYNC, 1)], Some("FailedMount"))]
#[case::a_lagging_authorizer(&[("FailedMount", NO_RELATIONSHIP, 2), ("FailedMount", NO_SYNC, 1)], None)]
#[case::one_try_of_the_whole_pod(&[("FailedMount", UNBOUND, 1)], None)]
#[case::two_tries(&[("FailedMount", UNBOUND, 2)], Some("FailedMount"))]
#[case::one_sandbox(&[("FailedCreatePodSandBox", "a", 1)], None)]
#[case::two_sandboxes(&[("FailedCreatePodSandBox", "a", 1), ("FailedCreatePodSandBox", "b", 1)], Some("FailedCreatePodSandBox"))]
#[case::overcome_before_the_status_shows_it(&[("FailedMount", NO_SECRET, 5), ("Pulling", "", 1)], None)]
fn what_events_prove(#[case] events: &[(&str, &str, u64)], #[case] expected: Option<&str>) {
    assert_eq!(Scene::reason(&Value::Null, events).as_deref(), expected);
}

#[rstest]
#[case::a_missing_config_map(waiting("CreateContainerConfigError", r#"configmap "absent" not found"#), &[], true)]
#[case::a_busy_cluster(waiting("CreateContainerConfigError", NO_SYNC), &[], false)]
#[case::a_failed_pull(waiting("ImagePullBackOff", ""), &[("Pulling", "", 1), ("Failed", "", 1)], true)]
#[case::and_its_retry(waiting("ImagePullBackOff", ""), &[("Failed", "", 1), ("Pulling", "", 2)], false)]
#[case::no_node(json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}), &[], true)]
#[case::a_node_on_its_way(json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}), &[("TriggeredScaleUp", "", 1)], false)]
#[case::or_not(json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}), &[("TriggeredScaleUp", "", 1), ("FailedScaleUp", "", 1)], true)]
fn what_is_being_worked_on_is_not_stuck(
    #[case] status: Value,
    #[case] events: &[(&str, &str, u64)],
    #[case] is_stuck: bool,
) {
    assert_eq!(Scene::reason(&status, events).is_some(), is_stuck);
}

#[rstest]
#[case::its_own(3, true)]
#[case::lowered(2, false)]
#[case::raised(4, false)]
fn a_statefulset_is_ready_only_with_the_ordinals_that_it_wants(#[case] start: u64, #[case] is_ready: bool) {
    let (mut scene, kind) = (Scene::new(), &kinds::statefulset::STATEFULSET);
    let status = json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    let spec = json!({"replicas": 1, "ordinals": {"start": start}});
    let set =
        scene.at(0, kind, "web", json!({"metadata": {"generation": 2}, "spec": spec, "status": status}));
    let mut pod = server(0, true);
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "web", "controller": true}]);
    scene.at(0, &POD, "web-3", pod);
    let verdict = kinds::rules(kind).readiness(&scene.0, scene.0.get(set), Duration::from_mins(1));
    assert_eq!(matches!(verdict, Verdict::Met(())), is_ready);
}

#[rstest]
#[case("0/2 nodes", [false, true])]
#[case::whose_event_has_not_come("0/3 nodes", [true, true])]
fn of_the_schedulers_complaints_the_current_one_is_shown(#[case] current: &str, #[case] shown: [bool; 2]) {
    let mut scene = Scene::new();
    let condition = json!({"type": "PodScheduled", "status": "False", "message": current});
    scene.at(0, &POD, "pod", json!({"status": {"conditions": [condition]}}));
    let complaints = ["0/1 nodes", "0/2 nodes"];
    for message in complaints {
        let about = json!({"apiVersion": "v1", "kind": "Pod", "name": "pod", "uid": "pod"});
        let event = json!({"involvedObject": about, "type": "Warning", "reason": "FailedScheduling", "message": message});
        scene.at(0, &EVENT, message, event);
    }
    let summary = crate::explain::summary(&scene.0).join("\n");
    assert_eq!(complaints.map(|it| summary.contains(&format!("FailedScheduling: {it}"))), shown, "{summary}");
}

#[rstest]
#[case(NO_SECRET, Some("Secret"))]
#[case(r#"MountVolume.SetUp failed for volume "v" : secrets "absent" not found"#, Some("Secret"))]
#[case(r#"configmaps "absent" not found"#, Some("ConfigMap"))]
#[case(r#"persistentvolumeclaim "absent" not found"#, None)]
fn what_is_missing(#[case] message: &str, #[case] kind: Option<&str>) {
    let mut scene = Scene::new();
    let pod = scene.at(0, &POD, "pod", json!({}));
    let obstacle =
        Obstacle::new(scene.0.get(pod), "FailedMount", message, Duration::ZERO, Remedy::SupplyMissing);
    assert_eq!(
        obstacle.missing().map(|(kind, name)| format!("{} {name}", kind.name)),
        kind.map(|kind| format!("{kind} absent"))
    );
}

#[rstest]
#[case(json!({"secret": {"secretName": "absent", "items": [{"key": "k"}]}}), "references non-existent secret", "Secret")]
#[case(
    json!({"projected": {"sources": [{"configMap": {"name": "other"}}, {"configMap": {"name": "absent", "items": [{"key": "k"}]}}]}}),
    "configmap references non-existent config",
    "ConfigMap"
)]
fn a_volumes_missing_key_is_traced_to_its_object(
    #[case] mut volume: Value,
    #[case] words: &str,
    #[case] kind: &str,
) {
    let mut scene = Scene::new();
    volume["name"] = "v".into();
    let pod =
        scene.at(0, &POD, "pod", json!({"metadata": {"namespace": "n"}, "spec": {"volumes": [volume]}}));
    let message = format!(r#"MountVolume.SetUp failed for volume "v" : {words} key: k"#);
    scene.at(
        0,
        &EVENT,
        "event",
        json!({"involvedObject": {"uid": "pod"}, "reason": "FailedMount", "message": message}),
    );
    let obstacle = stuck::of_pod(&scene.0, scene.0.get(pod), Needs::Start).unwrap();
    assert_eq!(obstacle.missing_key(), Some(("k", kind, "absent")));
}

#[test]
fn a_resource_is_stalled_from_when_it_first_said_so() {
    let (mut scene, kind) = (Scene::new(), Kind::new("example.com/v1", "Widget"));
    let says = |(second, status)| {
        let condition = json!({"type": "Stalled", "status": status, "message": format!("try {second}")});
        scene.at(second, &kind, "blue", json!({"status": {"conditions": [condition]}}))
    };
    let [.., widget] = [(1, "True"), (2, "False"), (3, "True"), (4, "True")].map(says);
    let obstacle =
        kinds::rules(&kind).obstacle(&scene.0, scene.0.get(widget), &Goal::readiness("to be ready"));
    assert_eq!(obstacle.unwrap().since, Duration::from_secs(3));
}

#[rstest]
#[case::its_log_is_open(None, 3, true)]
#[case::its_exit_may_not_be_reported_yet(Some(1), 14, false)]
#[case::it_was_no_exit(Some(1), 15, true)]
#[case::it_had_proved_itself(Some(3), 4, true)]
fn without_a_probe_a_closed_log_puts_readiness_in_doubt(
    #[case] closed: Option<u64>,
    #[case] now: u64,
    #[case] is_ready: bool,
) {
    let (mut scene, mut object) = (Scene::new(), server(0, true));
    object["spec"]["containers"][0]["readinessProbe"].take();
    let id = scene.at(0, &POD, "pod", object);
    scene.0.get_mut(id).attempts[0].log.closed = closed.map(Duration::from_secs);
    let verdict = crate::verdict::pod::ready(scene.0.get(id), Duration::from_secs(now));
    assert_eq!(verdict == Verdict::Met(()), is_ready);
}

#[rstest]
#[case::not_opened_yet(None, None, 5, false)]
#[case::never_opened(None, None, 15, true)]
#[case::just_opened(Some(5), None, 6, false)]
#[case::still_open(Some(5), None, 7, true)]
#[case::closed_at_once(Some(5), Some(5), 7, false)]
fn without_a_probe_a_log_that_opens_late_is_waited_for(
    #[case] opened: Option<u64>,
    #[case] closed: Option<u64>,
    #[case] now: u64,
    #[case] is_ready: bool,
) {
    use crate::timeline::Answer;
    let (mut scene, mut object) = (Scene::new(), server(0, true));
    object["spec"]["containers"][0]["readinessProbe"].take();
    let id = scene.at(0, &POD, "pod", object);
    let log = &mut scene.0.get_mut(id).attempts[0].log;
    log.answer = opened.map(Duration::from_secs).map_or(Answer::Awaited, Answer::At);
    log.closed = closed.map(Duration::from_secs);
    assert_eq!(
        crate::verdict::pod::ready(scene.0.get(id), Duration::from_secs(now)) == Verdict::Met(()),
        is_ready
    );
}

#[rstest]
#[case::it_was_never_ready_before(false, 11, true)]
#[case::it_has_just_come_back(true, 11, false)]
#[case::it_has_lasted_as_long_again(true, 20, false)]
#[case::it_has_lasted_longer(true, 23, true)]
fn a_server_must_outlast_the_run_that_crashed(
    #[case] was_ready: bool,
    #[case] now: u64,
    #[case] is_steady: bool,
) {
    let mut scene = Scene::new();
    scene.at(0, &POD, "web", server(0, was_ready));
    let pod = scene.at(10, &POD, "web", server(1, true));
    assert_eq!(
        pod::outlasts_its_crashes(scene.0.get(pod), Duration::from_secs(now)) == Verdict::Met(()),
        is_steady
    );
}

#[rstest]
#[case::ready(true, "web", "http", None, true, None)]
#[case::as_many_as_wanted(true, "web", "http", Some(1), true, None)]
#[case::too_few(true, "web", "http", Some(2), false, None)]
#[case::published_though_not_ready(false, "web", "http", None, false, None)]
#[case::a_stale_slice(true, "wbe", "http", None, false, Some("app=wbe matches no pod (pod web has app=web)"))]
#[case::none_because_of_a_typo(true, "wbe", "http", Some(0), false, Some("matches no pod"))]
#[case::a_port_without_that_name(
    true,
    "web",
    "web",
    None,
    false,
    Some("targetPort web is wrong: the pod declares port 8080 (http)")
)]
fn a_service_has_endpoints(
    #[case] is_ready: bool,
    #[case] app: &str,
    #[case] target_port: &str,
    #[case] count: Option<usize>,
    #[case] is_met: bool,
    #[case] fault: Option<&str>,
) {
    let mut scene = Scene::new();
    scene.at(0, &POD, "web", server(0, is_ready));
    let endpoint =
        json!({"conditions": {"ready": true}, "targetRef": {"kind": "Pod", "name": "web", "uid": "web"}});
    let ports = (target_port == "http").then(|| json!([{"port": 8080}]));
    scene.at(0, &service::SLICE, "slice", json!({"metadata": {"labels": {service::SERVICE_NAME: "site"}}, "ports": ports, "endpoints": [endpoint]}));
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 80, "targetPort": target_port}]});
    let service = scene.at(0, &Kind::known("v1", "Service"), "site", json!({"spec": spec}));
    let (timeline, service) = (&scene.0, scene.0.get(service));
    assert_eq!(service::are_ready(timeline, service, count, Duration::ZERO) == Verdict::Met(()), is_met);
    let found = service::fault(timeline, service, None).map(|cause| cause.text);
    assert!(
        found.is_some() == fault.is_some()
            && found.as_ref().zip(fault).is_none_or(|(found, fault)| found.contains(fault)),
        "{found:?}"
    );
}

#[test]
fn nothing_is_met_by_no_pod_at_all() {
    assert_eq!(selection::each(&[], true, pod::ready, Duration::ZERO), Verdict::Pending);
    assert!(matches!(selection::satisfy(&[], |_| Ok(true)), Verdict::Pending));
    assert_eq!(never(&selection::seen(&[])), Some(ErrorKind::NeverSeen));
    assert_eq!(never(&Stays::begin(&[], true, Duration::ZERO, Duration::ZERO)), Some(ErrorKind::NeverSeen));
    assert_eq!(logs::line(&[], "", None), Verdict::Pending);
}

#[rstest]
#[case::it_holds(&[1, 1], false, None)]
#[case::a_passing_lapse(&[2, 1], false, Some(ErrorKind::Mismatch))]
#[case::it_is_deleted(&[1], true, Some(ErrorKind::Unknown))]
fn stays_and_until_see_every_state(
    #[case] later: &[u64],
    #[case] vanishes: bool,
    #[case] expected: Option<ErrorKind>,
) {
    let (mut scene, kind, second) = (Scene::new(), Kind::known("v1", "ConfigMap"), Duration::from_secs(1));
    let id = scene.at(0, &kind, "a", json!({"data": 1}));
    let Verdict::Met(mut stays) = Stays::begin(&[scene.0.get(id)], false, Duration::ZERO, second) else {
        panic!()
    };
    let mut until = Until::starting_at(Some(scene.0.get(id)));
    for data in later {
        scene.at(0, &kind, "a", json!({"data": data}));
    }
    if vanishes {
        scene.0.vanish(id, second);
    }
    let record = scene.0.get(id);
    assert_eq!(
        never(&stays.judge(&scene.0, &kind, &[record], &mut |state| Ok(state["data"] == 1), second)),
        expected
    );
    let found = until.judge(record, &mut |state| Ok((state["data"] == 2).then_some(())));
    assert_eq!(matches!(found, Verdict::Met(Ok(()))), later.contains(&2));
    assert_eq!(deletion::all_gone([record]) == Verdict::Met(()), vanishes);
}

#[test]
fn a_state_that_was_dropped_for_memory_makes_stays_and_until_unknown() {
    let (kind, second) = (Kind::known("v1", "ConfigMap"), Duration::from_secs(1));
    let mut scene = Scene(Timeline::new(kinds::new_stages, 1 << 20));
    let id = scene.at(0, &kind, "a", json!({"data": ""}));
    let Verdict::Met(mut stays) = Stays::begin(&[scene.0.get(id)], false, Duration::ZERO, second) else {
        panic!()
    };
    let mut until = Until::starting_at(Some(scene.0.get(id)));
    for _ in 0..50 {
        scene.at(0, &kind, "a", json!({"data": "x".repeat(50_000)}));
    }
    let record = scene.0.get(id);
    let stayed = stays.judge(&scene.0, &kind, &[record], &mut |_| Ok(true), second);
    let found = until.judge(record, &mut |_| Ok(None::<()>));
    assert_eq!([never(&stayed), never(&found)], [Some(ErrorKind::Unknown); 2]);
}

#[test]
fn ownership_is_followed_to_any_depth_and_through_no_stranger() {
    let (mut scene, widget) = (Scene::new(), Kind::known("example.com/v1", "Widget"));
    let owned_by = |uid: &str| json!({"metadata": {"ownerReferences": [{"uid": uid, "controller": true}]}});
    // Nothing keeps objects from owning each other.
    let root = scene.at(0, &widget, "root", owned_by("leaf"));
    scene.at(0, &widget, "leaf", owned_by("root"));
    scene.at(0, &kinds::job::JOB, "job", owned_by("leaf"));
    scene.at(0, &POD, "own", owned_by("job"));
    scene.at(0, &POD, "stranger", owned_by("other"));
    let pods = Selected::pods_of(&scene.0, Some(scene.0.get(root))).records;
    assert_eq!(pods.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>(), ["own"]);
    assert!(kinds::goal(scene.0.get(root)).is_none());
}

#[rstest]
#[case::printed("hello", None)]
#[case::never_printed("goodbye", Some(ErrorKind::Completed))]
fn a_line_is_awaited_until_the_workload_has_ended(#[case] text: &str, #[case] expected: Option<ErrorKind>) {
    let timeline = Stream::read("succeeds").played().timeline;
    let job = Selected::object(&timeline, timeline.named(&kinds::job::JOB, "succeeds"));
    let verdict = logs::line(&job.pods(), text, job.ending());
    assert!(verdict != Verdict::Pending && never(&verdict) == expected, "{verdict:?}");
}
