use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};

use super::{Effects, Objects, Pod, Surroundings, timestamp};
use crate::PodScript;
use crate::simulation::script::Scripts;
use crate::timeline::{Fields, Object};

const START: Duration = Duration::from_secs(1_000_000);

struct Bench {
    pod: Value,
    model: Pod,
    scripts: Scripts,
    objects: Objects,
    effects: Effects,
    now: Duration,
    is_real_time: bool,
    /// Each status that differed from the one before.
    statuses: Vec<Value>,
}

fn script() -> PodScript {
    PodScript::new()
}

impl Bench {
    fn new(spec: &Value, scripts: impl IntoIterator<Item = PodScript>) -> Self {
        let mut pod = json!({
            "metadata": {"name": "p", "uid": "u", "namespace": "n"},
            "spec": {
                "restartPolicy": "Never", "terminationGracePeriodSeconds": 30,
                "containers": [{"name": "main", "image": "app"}],
            },
        });
        json_patch::merge(&mut pod["spec"], spec);
        let (model, mut all) = (
            Pod::new(&pod, super::Addresses { pod: String::new(), node: String::new() }, 0, START),
            Scripts::default(),
        );
        scripts.into_iter().for_each(|script| all.add([].into(), script));
        let (objects, effects) = Default::default();
        Self {
            pod,
            model,
            scripts: all,
            objects,
            effects,
            now: START,
            is_real_time: true,
            statuses: Vec::new(),
        }
    }

    /// Plays until that many seconds after the start, waking only when the model asks to.
    fn at(&mut self, seconds: u64) -> &Value {
        let end = START + Duration::from_secs(seconds);
        for _ in 0..1000 {
            let Self { pod, scripts, objects, now, is_real_time, .. } = self;
            let (now, is_real_time, exhausts_job) = (*now, *is_real_time, &|_| false);
            let mut around =
                Surroundings { now, scripts, objects, is_real_time, exhausts_job, is_closing: false };
            self.model.sync(pod, &mut around, &mut self.effects);
            self.statuses.push(self.model.status(pod, now));
            self.statuses.dedup();
            let Some(due) = self.model.due().filter(|due| *due <= end) else {
                self.now = end;
                return self.statuses.last().unwrap();
            };
            self.now = due.max(now);
        }
        panic!("the model never settles");
    }

    fn delete(&mut self) {
        self.pod["metadata"]["deletionTimestamp"] = "now".into();
    }

    fn told(&self, reason: &str) -> Vec<&str> {
        self.effects.events.iter().filter(|it| it.reason == reason).map(|it| it.message.as_str()).collect()
    }
}

fn main_of(status: &Value) -> &Value {
    &status["containerStatuses"][0]
}

fn is_ready(status: &Value) -> bool {
    json!({"status": status}).true_condition("Ready").is_some()
}

fn sidecar(name: &str) -> Value {
    json!({"name": name, "image": "app", "restartPolicy": "Always", "startupProbe": {}})
}

#[test]
fn init_containers_and_sidecars_start_in_order_and_sidecars_stop_last_in_reverse() {
    let init = json!({"initContainers": [sidecar("a"), {"name": "b", "image": "app"}, sidecar("c")]});
    let slow = script().for_container("a").unready().run_for(Duration::from_secs(5)).ready();
    let lingering = script().for_container("c").on_stop(Duration::from_secs(3), 1);
    let mut bench = Bench::new(&init, [slow, lingering, script().exit(0)]);
    assert_eq!(bench.at(4)["phase"], "Pending");
    assert_eq!(bench.told("Created"), ["Created container: a"]);
    assert_eq!(bench.at(7)["phase"], "Running");
    assert_eq!(bench.told("Started"), ["a", "b", "c", "main"].map(|it| format!("Started container {it}")));
    assert_eq!(bench.told("Killing"), ["Stopping container c"]);
    assert_eq!(bench.at(8)["phase"], "Succeeded");
    assert_eq!(bench.told("Killing"), ["Stopping container c", "Stopping container a"]);
}

#[rstest]
#[case("Never", 1, "Failed", 0)]
#[case("OnFailure", 0, "Succeeded", 0)]
#[case("OnFailure", 1, "Running", 3)]
#[case("Always", 0, "Running", 3)]
fn restarts_follow_the_policy_at_once_then_after_10_and_20_seconds(
    #[case] policy: &str,
    #[case] code: u8,
    #[case] phase: &str,
    #[case] restarts: u64,
) {
    let mut bench = Bench::new(&json!({"restartPolicy": policy}), [script().exit(code)]);
    assert_eq!(main_of(bench.at(29))["restartCount"], restarts.min(2));
    let status = bench.at(30);
    assert_eq!((status["phase"].text(), main_of(status)["restartCount"].count()), (phase, restarts));
    if restarts > 0 {
        assert_eq!(main_of(status)["state"]["waiting"]["reason"], "CrashLoopBackOff");
        assert_eq!(main_of(status)["lastState"]["terminated"]["exitCode"], code);
    }
}

#[test]
fn without_real_time_restarts_come_soon_but_do_not_flood() {
    let mut bench = Bench::new(&json!({"restartPolicy": "Always"}), [script().exit(1)]);
    bench.is_real_time = false;
    assert_eq!(main_of(bench.at(1))["restartCount"], 4);
    assert!(main_of(bench.at(60))["restartCount"].count() < 30);
}

#[rstest]
#[case::at_once(script(), 0, 143, "Failed")]
#[case::in_time(script().on_stop(Duration::from_secs(5), 0), 5, 0, "Succeeded")]
#[case::too_slowly(script().on_stop(Duration::MAX, 0), 30, 137, "Failed")]
fn a_deleted_pod_gets_a_final_phase(
    #[case] script: PodScript,
    #[case] after: u64,
    #[case] code: u8,
    #[case] phase: &str,
) {
    let mut bench = Bench::new(&json!({"restartPolicy": "Always"}), [script]);
    bench.at(1);
    bench.delete();
    let status = bench.at(100);
    let ended = &main_of(status)["state"]["terminated"];
    assert_eq!((status["phase"].text(), ended["exitCode"].count()), (phase, code.into()));
    assert_eq!(ended["finishedAt"], timestamp(START + Duration::from_secs(1 + after)));
}

#[test]
fn a_pod_that_is_deleted_before_it_has_started_fails() {
    let mut bench = Bench::new(&json!({}), [script().fail_to_pull()]);
    assert_eq!(main_of(bench.at(1))["state"]["waiting"]["reason"], "ImagePullBackOff");
    bench.delete();
    assert_eq!(bench.at(1)["phase"], "Failed");
}

#[test]
fn an_overdue_pod_fails_even_if_it_exits_well() {
    let mut bench = Bench::new(&json!({"activeDeadlineSeconds": 5}), [script().on_stop(Duration::ZERO, 0)]);
    assert_eq!(bench.at(4)["phase"], "Running");
    let status = bench.at(5);
    assert_eq!((status["phase"].text(), status["reason"].text()), ("Failed", "DeadlineExceeded"));
}

#[rstest]
fn a_failed_job_pod_shows_its_true_times_before_it_is_backdated(#[values(false, true)] is_real_time: bool) {
    let mut bench = Bench::new(&json!({}), [script().exit(1)]);
    bench.pod["metadata"]["ownerReferences"] = json!([{"kind": "Job", "controller": true}]);
    bench.is_real_time = is_real_time;
    assert_eq!(bench.at(0)["phase"], "Failed");
    let ends =
        bench.statuses.iter().filter_map(|it| main_of(it)["state"]["terminated"]["finishedAt"].as_str());
    let expected = [START, START.saturating_sub(super::BACKDATING)].map(timestamp);
    assert_eq!(ends.collect::<Vec<_>>(), expected[..if is_real_time { 1 } else { 2 }]);
}

#[rstest]
#[case::no_probe(json!(null), script().unready(), true)]
#[case::failing(json!({}), script().unready(), false)]
#[case::exiting_at_once(json!({}), script().exit(0), false)]
#[case::passing(json!({}), script(), true)]
fn only_a_probe_keeps_a_running_container_from_being_ready(
    #[case] probe: Value,
    #[case] script: PodScript,
    #[case] expected: bool,
) {
    let containers = json!({"containers": [{"name": "main", "image": "app", "readinessProbe": probe}]});
    let mut bench = Bench::new(&containers, [script]);
    bench.at(1);
    assert_eq!(bench.statuses.iter().any(is_ready), expected);
}

#[rstest]
#[case::key(json!({"name": "s", "key": "other"}), "couldn't find key other in Secret n/s")]
#[case::object(json!({"name": "t", "key": "k"}), "secret \"t\" not found")]
#[case::optional(json!({"name": "t", "key": "k", "optional": true}), "")]
#[case::present(json!({"name": "s", "key": "k"}), "")]
fn a_container_waits_for_its_variables(#[case] reference: Value, #[case] message: &str) {
    let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": reference}}]);
    let mut bench = Bench::new(&json!({"containers": [{"name": "main", "image": "app", "env": env}]}), []);
    bench.objects.insert(("Secret", "s".to_owned()), json!({"data": {"k": ""}}));
    assert_eq!(main_of(bench.at(9))["state"]["waiting"]["message"].text(), message);
    assert_eq!(bench.told("Failed").len(), usize::from(!message.is_empty()));
}

#[test]
fn the_most_specific_script_wins_and_then_the_newest() {
    let scripts =
        [script().for_attempt(2).exit(0), script().exit(1), script().exit(2), script().for_index(0)];
    let mut bench = Bench::new(&json!({"restartPolicy": "OnFailure"}), scripts);
    assert_eq!(bench.at(1)["phase"], "Succeeded");
    let codes =
        bench.statuses.iter().filter_map(|it| main_of(it)["state"]["terminated"]["exitCode"].as_u64());
    assert_eq!(codes.collect::<Vec<_>>(), [2, 0]);
}

#[rstest]
#[case::hidden(script().for_image("app"), script().for_attempt(1), Some("image app was never followed"))]
#[case::a_default(script(), script().for_attempt(1), None)]
#[case::replaced(script().for_image("app"), script().for_image("app"), None)]
#[case::no_such_index(script().for_index(3), script(), Some("index 3 has fitted no container"))]
fn a_script_without_effect_is_reported(
    #[case] first: PodScript,
    #[case] second: PodScript,
    #[case] doubt: Option<&str>,
) {
    let mut bench = Bench::new(&json!({}), [first, second]);
    bench.at(1);
    let unused = bench.scripts.unused().concat();
    assert!(doubt.map_or(unused.is_empty(), |doubt| unused.contains(doubt)), "{unused}");
}

#[test]
fn a_script_that_comes_after_the_start_stays_unused() {
    let mut bench = Bench::new(&json!({}), []);
    bench.at(1);
    bench.scripts.add([].into(), script().exit(1));
    assert_eq!(bench.at(2)["phase"], "Running");
    assert_eq!(bench.scripts.unused().len(), 1);
}

#[rstest]
#[case::matched(42, "Succeeded")]
#[case::unmatched(1, "Failed")]
fn a_restart_rule_overrides_the_policy(#[case] code: u8, #[case] phase: &str) {
    let rules = json!([{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]);
    let main = json!({"name": "main", "image": "app", "restartPolicy": "Never", "restartPolicyRules": rules});
    let scripts = [script().exit(0), script().for_attempt(1).exit(code)];
    assert_eq!(Bench::new(&json!({"containers": [main]}), scripts).at(30)["phase"], phase);
}
