//! Draws a pod or a Job from a seed, with the scripts that play what its containers really do.

use fastrand::Rng;
use kindtest::prelude::*;
use kindtest::serde_json::Value;

const RUN: &str = "trap 'exit 143' TERM; sleep 600 & wait";
const UNPULLABLE: &str = "127.0.0.1:1/nope:1";

pub struct Case {
    pub name: String,
    pub object: Value,
    pub scripts: Vec<PodScript>,
    pub ending: Ending,
}

/// What is done to it once it has come to rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    None,
    Deletion,
    Deadline,
    NewImage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Runs,
    Exits(u8),
    /// Its first attempt exits with 1, and the second runs on.
    FailsOnce,
    Unpullable,
    Misnamed,
}

/// The objects that the cases may refer to.
pub fn referenced() -> Manifest {
    let metadata = json!({"name": "present"});
    Manifest::from(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "a"}}),
    )
    .and(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "a"}}))
}

struct Drawing {
    rng: Rng,
    volumes: Vec<Value>,
    scripts: Vec<PodScript>,
}

pub fn draw(seed: u64) -> Case {
    let mut it = Drawing {
        rng: Rng::with_seed(seed),
        volumes: vec![json!({"name": "scratch", "emptyDir": {}})],
        scripts: Vec::new(),
    };
    let (name, is_job) = (format!("seed-{seed}"), it.one_in(3));
    let policy = it.pick(if is_job { &["Never", "OnFailure"] } else { &["Never", "OnFailure", "Always"] });
    let mut names = ["web", "agent", "main", "setup", "db", "proxy"];
    it.rng.shuffle(&mut names);

    let mut init = Vec::new();
    for name in &names[3..3 + it.pick(&[0, 0, 1, 2])] {
        init.push(if it.one_in(2) {
            // In a pod that ends, its failure would race the end.
            let work = if policy == "Always" && it.one_in(2) { Work::FailsOnce } else { Work::Runs };
            let mut sidecar = it.container(name, work);
            sidecar["restartPolicy"] = "Always".into();
            sidecar
        } else {
            let work = it.pick(&[Work::Exits(0), Work::Exits(0), Work::Exits(0), Work::Exits(4), Work::Runs]);
            let mut container = it.container(name, work);
            container.as_object_mut().unwrap().retain(|field, _| !field.ends_with("Probe"));
            container
        });
    }
    let mut main = Vec::new();
    let mut is_restless = policy != "Never" && init.iter().any(|it| it["command"][2] == "exit 4");
    for name in &names[..it.pick(&[1, 1, 2, 3])] {
        let works = [
            Work::Runs,
            Work::Runs,
            Work::Runs,
            Work::Exits(0),
            Work::Exits(0),
            Work::Exits(3),
            Work::FailsOnce,
        ];
        let work = if it.one_in(12) { it.pick(&[Work::Unpullable, Work::Misnamed]) } else { it.pick(&works) };
        let loops = matches!((work, policy), (Work::Exits(_), "Always") | (Work::Exits(1..), "OnFailure"));
        // Two crash loops would seldom be seen in step.
        let work = if loops && is_restless { Work::Runs } else { work };
        is_restless |= loops;
        main.push(it.container(name, work));
    }

    let mut pod =
        json!({"restartPolicy": policy, "initContainers": init, "containers": main, "volumes": it.volumes});
    if it.one_in(8) {
        pod["readinessGates"] = json!([{"conditionType": "example.com/open"}]);
    }
    pod["hostNetwork"] = it.one_in(12).into();
    // What is done to a crash loop meets it at a point that differs from run to run.
    let endings = [Ending::None, Ending::Deletion, Ending::Deadline, Ending::NewImage];
    let ending = if is_restless { Ending::None } else { it.pick(&endings) };
    let metadata = json!({"name": name, "labels": {"case": name}});
    let object = if is_job {
        let template = json!({"metadata": {"labels": {"case": name}}, "spec": pod});
        let spec = json!({"backoffLimit": if policy == "Never" { 0 } else { 100 }, "template": template});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    } else {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod})
    };
    Case { name, object, scripts: it.scripts, ending }
}

impl Drawing {
    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        self.rng.choice(options).unwrap().clone()
    }

    fn container(&mut self, name: &str, work: Work) -> Value {
        let (image, command) = match work {
            Work::Runs => ("busybox:1.37", RUN.to_owned()),
            Work::Exits(code) => ("busybox:1.37", format!("exit {code}")),
            Work::FailsOnce => ("busybox:1.37", format!("mkdir /scratch/{name} && exit 1; {RUN}")),
            Work::Unpullable => (UNPULLABLE, RUN.to_owned()),
            Work::Misnamed => ("NOT VALID", RUN.to_owned()),
        };
        let mut mounts = vec![json!({"name": "scratch", "mountPath": "/scratch"})];
        mounts.extend(self.one_in(3).then(|| self.mount(name)));
        let mut container =
            json!({"name": name, "image": image, "command": ["sh", "-c", command], "volumeMounts": mounts});
        if self.one_in(3) {
            let (field, source) = self.variable();
            container[field] = json!([source]);
        }
        let requests = json!({"cpu": "1m", "memory": "8Mi"});
        container["resources"] = self.pick(&[
            json!({}),
            json!({}),
            json!({"requests": requests}),
            json!({"limits": {"memory": "64Mi"}}),
        ]);
        if self.one_in(30) {
            container["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 0});
        }
        let is_healthy = self.probe(&mut container);
        let script = PodScript::new().for_container(name);
        let script = if is_healthy { script } else { script.unready() };
        self.scripts.extend(match work {
            Work::Runs | Work::Misnamed => vec![script],
            Work::Exits(code) => vec![script.exit(code)],
            Work::FailsOnce => vec![script.clone(), script.for_attempt(1).exit(1)],
            Work::Unpullable => vec![script.clone(), script.for_image(UNPULLABLE).fail_to_pull()],
        });
        container
    }

    /// Returns whether it passes, as far as the container's program decides that.
    fn probe(&mut self, container: &mut Value) -> bool {
        let command = self.pick(&["true", "true", "false"]);
        let mut probe = if self.one_in(6) {
            json!({"tcpSocket": {"port": "absent"}})
        } else {
            json!({"exec": {"command": [command]}})
        };
        (probe["periodSeconds"], probe["timeoutSeconds"], probe["failureThreshold"]) =
            (2.into(), 30.into(), 1000.into());
        if self.one_in(3) {
            container[self.pick(&["readinessProbe", "readinessProbe", "startupProbe"])] = probe;
        }
        command == "true"
    }

    /// The name and the key of a Secret or a ConfigMap, which mostly exist or are optional.
    fn reference(&mut self) -> (&'static str, &'static str, bool) {
        let present = ("present", "key", false);
        let absent = [
            ("absent", "key", true),
            ("present", "absent", true),
            ("absent", "key", false),
            ("present", "absent", false),
        ];
        if self.one_in(2) { present } else { self.pick(&absent) }
    }

    fn mount(&mut self, container: &str) -> Value {
        let (name, key, optional) = self.reference();
        let items = json!([{"key": key, "path": "file"}]);
        let map = json!({"configMap": {"name": name, "items": items, "optional": optional}});
        let limit =
            json!({"containerName": if optional { "absent" } else { container }, "resource": "limits.cpu"});
        let mut volume = self.pick(&[
            json!({"secret": {"secretName": name, "items": items, "optional": optional}}),
            json!({"projected": {"sources": [map]}}),
            json!({"downwardAPI": {"items": [{"path": "cpu", "resourceFieldRef": limit}]}}),
            json!({"emptyDir": {"medium": "Memory"}}),
            map,
        ]);
        volume["name"] = format!("of-{container}").into();
        let mut mount = json!({"name": volume["name"], "mountPath": "/data", "readOnly": self.one_in(2)});
        if self.one_in(10) {
            mount["subPathExpr"] = "$(UNSET)".into();
        }
        self.volumes.push(volume);
        mount
    }

    fn variable(&mut self) -> (&'static str, Value) {
        let (name, key, optional) = self.reference();
        let (whole, single) = (
            json!({"name": name, "optional": optional}),
            json!({"name": name, "key": key, "optional": optional}),
        );
        let limit = json!({"containerName": if optional { "absent" } else { "" }, "resource": "limits.cpu"});
        self.pick(&[
            ("envFrom", json!({"secretRef": whole})),
            ("envFrom", json!({"configMapRef": whole})),
            ("env", json!({"name": "A", "valueFrom": {"secretKeyRef": single}})),
            ("env", json!({"name": "A", "valueFrom": {"configMapKeyRef": single}})),
            ("env", json!({"name": "A", "valueFrom": {"resourceFieldRef": limit}})),
        ])
    }
}
