//! Small Jobs and pods without YAML.

use json_patch::merge;
use serde_json::{Value, json};

use super::Manifest;

pub(crate) const BUSYBOX: &str = "busybox:1.37";

/// A Job with one container, `main`, that runs `busybox:1.37` once unless told otherwise.
///
/// Unlike Kubernetes' defaults, it has no retries and a grace period of one second.
///
/// ```
/// let job = kindtest::JobBuilder::new("count").shell("seq 3").completions(4).parallelism(2);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct JobBuilder(Value);

/// A pod with one container, `main`, that runs `busybox:1.37` once unless told otherwise.
///
/// Unlike Kubernetes' default, its grace period is one second.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example() -> kindtest::Result {
/// let pod = PodBuilder::new("web").label("app", "web").shell("httpd -f");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PodBuilder(Value);

fn pod_spec() -> Value {
    json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": BUSYBOX}]})
}

/// A user that was chosen earlier stays.
fn restrict(spec: &mut Value) {
    let user = spec["securityContext"]["runAsUser"].as_u64().unwrap_or(65534);
    let of_pod =
        json!({"runAsNonRoot": true, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}});
    merge(spec, &json!({"securityContext": of_pod}));
    let of_container = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            merge(container, &json!({"securityContext": of_container}));
        }
    }
}

macro_rules! pod_options {
    () => {
        /// The container's image.
        pub fn image(self, image: &str) -> Self {
            self.container(json!({"image": image}))
        }

        /// The container's command and its arguments.
        pub fn command(self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.container(json!({"command": command.into_iter().map(Into::into).collect::<Vec<_>>()}))
        }

        /// Runs a script with `sh -c`. Kubernetes' own `$(NAME)` expansion is kept out of it.
        pub fn shell(self, script: &str) -> Self {
            self.command(["sh", "-c", &script.replace('$', "$$")])
        }

        /// Adds an environment variable.
        pub fn env(mut self, name: &str, value: &str) -> Self {
            let mut env = self.pod()["spec"]["containers"][0]["env"].as_array().cloned().unwrap_or_default();
            env.push(json!({"name": name, "value": value.replace('$', "$$")}));
            self.container(json!({"env": env}))
        }

        /// Adds a label, to a Job's pods too.
        pub fn label(mut self, key: &str, value: &str) -> Self {
            let labels = json!({"metadata": {"labels": {key: value}}});
            merge(self.pod(), &labels);
            merge(&mut self.0, &labels);
            self
        }

        /// Makes the pod pass Pod Security's level `restricted`: it runs as user 65534 (nobody), with no
        /// capabilities. That covers the containers that it has so far.
        pub fn restricted(mut self) -> Self {
            restrict(&mut self.pod()["spec"]);
            self
        }

        /// Merges any other fields into the container.
        pub fn container(mut self, fields: Value) -> Self {
            if let Some(container) = self.pod().pointer_mut("/spec/containers/0") {
                merge(container, &fields);
            }
            self
        }

        /// Merges any other fields into the pod's spec. A `null` removes one.
        pub fn pod_spec(mut self, fields: Value) -> Self {
            merge(self.pod(), &json!({"spec": fields}));
            self
        }
    };
}

impl JobBuilder {
    /// A Job of that name.
    pub fn new(name: &str) -> Self {
        let spec = json!({"backoffLimit": 0, "template": {"spec": pod_spec()}});
        Self(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}))
    }

    fn pod(&mut self) -> &mut Value {
        merge(&mut self.0, &json!({"spec": {"template": {}}}));
        &mut self.0["spec"]["template"]
    }

    pod_options!();

    /// How many pods must succeed.
    pub fn completions(self, completions: u32) -> Self {
        self.spec(json!({"completions": completions}))
    }

    /// How many pods may run at once.
    pub fn parallelism(self, parallelism: u32) -> Self {
        self.spec(json!({"parallelism": parallelism}))
    }

    /// Makes it an Indexed Job that runs all of its `count` indexes at once.
    pub fn indexed(self, count: u32) -> Self {
        self.spec(json!({"completionMode": "Indexed"})).completions(count).parallelism(count)
    }

    /// How often a failed pod is retried.
    pub fn backoff_limit(self, retries: u32) -> Self {
        self.spec(json!({"backoffLimit": retries}))
    }

    /// Merges any other fields into the Job's spec. A `null` removes one.
    #[expect(clippy::needless_pass_by_value, reason = "the signature is released")]
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.0["spec"], &fields);
        self
    }
}

impl PodBuilder {
    /// A pod of that name.
    pub fn new(name: &str) -> Self {
        Self(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec()}))
    }

    fn pod(&mut self) -> &mut Value {
        &mut self.0
    }

    pod_options!();
}

impl From<JobBuilder> for Manifest {
    fn from(builder: JobBuilder) -> Self {
        builder.0.into()
    }
}

impl From<PodBuilder> for Manifest {
    fn from(builder: PodBuilder) -> Self {
        builder.0.into()
    }
}
