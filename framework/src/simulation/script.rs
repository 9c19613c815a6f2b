//! What simulated containers do, and which script a container follows.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::timeline::{Fields, Object, Role};

/// What a container in a simulated namespace does, step by step. After the last step it runs on.
///
/// It is for each main container of a pod, unless the `for_` methods narrow that.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # fn example(sim: TestNamespace) {
/// let training = PodScript::new().print("epoch 1").run_for(Duration::from_secs(1)).exit(0);
/// sim.script([("app", "train")], training);
/// sim.script([("app", "train")], PodScript::new().for_index(2).for_attempt(1).out_of_memory());
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PodScript {
    pub(super) steps: Vec<Step>,
    /// How long it takes to stop when asked to, and its exit code then.
    pub(super) stop: Option<(Duration, u8)>,
    pub(super) fails_to_pull: bool,
    container: Option<String>,
    image: Option<String>,
    attempt: Option<u32>,
    index: Option<u32>,
    is_for_batch: bool,
    includes_sidecars: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Print(String),
    Pause(Duration),
    Healthy(bool),
    Exit(u8),
    OutOfMemory,
}

/// Keeps sums of times from overflowing.
const LONGEST: Duration = Duration::from_hours(24 * 365);

impl PodScript {
    /// A container that is ready, and runs until it is stopped.
    pub fn new() -> Self {
        Self::default()
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Prints a line.
    pub fn print(self, line: &str) -> Self {
        self.then(Step::Print(format!("{line}\n")))
    }

    /// Lets this much real time pass before the next step.
    pub fn run_for(self, time: Duration) -> Self {
        self.then(Step::Pause(time.min(LONGEST)))
    }

    /// Fails its readiness and startup probes from here on. Kubernetes calls a container that has
    /// neither ready all the same.
    pub fn unready(self) -> Self {
        self.then(Step::Healthy(false))
    }

    /// Passes its probes again.
    pub fn ready(self) -> Self {
        self.then(Step::Healthy(true))
    }

    /// Exits with this code, which ends the script.
    pub fn exit(self, code: u8) -> Self {
        self.then(Step::Exit(code))
    }

    /// Is killed with exit code 137 and the reason `OOMKilled`, which ends the script.
    pub fn out_of_memory(self) -> Self {
        self.then(Step::OutOfMemory)
    }

    /// Never starts, because its image cannot be pulled.
    pub fn fail_to_pull(self) -> Self {
        Self { fails_to_pull: true, ..self }
    }

    /// When asked to stop, takes this long and exits with this code, rather than at once with 143.
    /// If the pod's grace period ends first, it is killed with 137.
    pub fn on_stop(self, time: Duration, code: u8) -> Self {
        Self { stop: Some((time.min(LONGEST), code)), ..self }
    }

    /// Only for the container of this name, which may be an init container or a sidecar.
    pub fn for_container(self, name: &str) -> Self {
        Self { container: Some(name.to_owned()), ..self }
    }

    /// Only for containers with exactly this image.
    pub fn for_image(self, image: &str) -> Self {
        Self { image: Some(image.to_owned()), ..self }
    }

    /// Only for this attempt, counted from 1. Each restart of the container counts, and so does each
    /// earlier pod of the same Job and index.
    pub fn for_attempt(self, attempt: u32) -> Self {
        Self { attempt: Some(attempt), ..self }
    }

    /// Only for this index of an Indexed Job, or this ordinal of a StatefulSet.
    pub fn for_index(self, index: u32) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Only for pods that are meant to end: those whose `restartPolicy` is not `Always`.
    pub fn for_batch_pods(self) -> Self {
        Self { is_for_batch: true, ..self }
    }

    /// What SIGKILL does to all of a pod's containers.
    pub(crate) fn killing() -> Self {
        Self { includes_sidecars: true, ..Self::new() }.exit(137)
    }

    pub(crate) fn container(&self) -> Option<&str> {
        self.container.as_deref()
    }

    /// Whether it says anything that is settled before a container runs.
    pub(crate) fn concerns_the_start(&self) -> bool {
        self.fails_to_pull || self.conditions() > usize::from(self.container.is_some())
    }

    pub(super) fn is_for(&self, name: &str, role: Role) -> bool {
        self.container.as_ref().map_or(role == Role::Main || self.includes_sidecars, |wanted| wanted == name)
    }

    fn conditions(&self) -> usize {
        let Self { container, image, attempt, index, is_for_batch, .. } = self;
        let given = [container.is_some(), image.is_some(), attempt.is_some(), index.is_some(), *is_for_batch];
        given.into_iter().filter(|it| *it).count()
    }
}

/// A namespace's scripts, oldest first.
#[derive(Default)]
pub(super) struct Scripts(Vec<Entry>);

struct Entry {
    labels: BTreeMap<String, String>,
    script: PodScript,
    /// Whether its labels, container, image and index have been seen together.
    has_fitted: bool,
    was_followed: bool,
    /// The terms of a script that has won over it, and is no special case of it.
    hidden_by: Option<String>,
}

pub(crate) fn index_of(pod: &Value) -> Option<u32> {
    let ordinal = || pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].as_str();
    pod.annotation("batch.kubernetes.io/job-completion-index").or_else(ordinal)?.parse().ok()
}

impl Entry {
    fn fits(&self, pod: &Value, name: &str, role: Role) -> bool {
        self.labels.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
            && self.script.is_for(name, role)
            && self.script.image.as_ref().is_none_or(|image| pod.container(name)["image"] == *image)
            && self.script.index.is_none_or(|wanted| Some(wanted) == index_of(pod))
    }

    /// Its labels and conditions, in words.
    fn terms(&self) -> Vec<String> {
        let Self { labels, script, .. } = self;
        let mut terms: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        terms.extend(script.container.iter().map(|name| format!("container {name}")));
        terms.extend(script.image.iter().map(|image| format!("image {image}")));
        terms.extend(script.index.iter().map(|index| format!("index {index}")));
        terms.extend(script.attempt.iter().map(|attempt| format!("attempt {attempt}")));
        terms.extend(script.is_for_batch.then(|| "batch pods".to_owned()));
        terms
    }
}

impl Scripts {
    pub fn add(&mut self, labels: BTreeMap<String, String>, script: PodScript) {
        self.0.push(Entry { labels, script, has_fitted: false, was_followed: false, hidden_by: None });
    }

    /// Notes the scripts that are meant for this container, whether or not it gets as far as starting.
    pub fn note(&mut self, pod: &Value, name: &str, role: Role) {
        for entry in &mut self.0 {
            entry.has_fitted |= entry.script.attempt != Some(0) && entry.fits(pod, name, role);
        }
    }

    /// Of those that apply, the one with the most conditions, and of those the newest.
    pub fn choose(&mut self, pod: &Value, name: &str, role: Role, attempt: u32) -> PodScript {
        self.note(pod, name, role);
        let applies = |entry: &&mut Entry| {
            entry.fits(pod, name, role)
                && entry.script.attempt.is_none_or(|wanted| wanted == attempt)
                && !(entry.script.is_for_batch && pod["spec"]["restartPolicy"].text() == "Always")
        };
        let mut rivals: Vec<_> = self.0.iter_mut().filter(applies).collect();
        rivals.sort_by_key(|entry| entry.script.conditions());
        let Some(winner) = rivals.pop() else {
            return if role == Role::Init { PodScript::new().exit(0) } else { PodScript::new() };
        };
        winner.was_followed = true;
        let terms = winner.terms();
        for loser in rivals.into_iter().filter(|it| it.terms().iter().any(|term| !terms.contains(term))) {
            loser.hidden_by = Some(in_words(&terms));
        }
        winner.script.clone()
    }

    /// Describes each script that has fitted no container, or that another has always hidden.
    pub fn unused(&self) -> Vec<String> {
        let describe = |entry: &Entry| {
            let why = match &entry.hidden_by {
                Some(other) => format!("was never followed: the script for {other} has won over it"),
                None if entry.has_fitted => return None,
                None => "has fitted no container that started after it was given".to_owned(),
            };
            Some(format!("the script for {} {why}", in_words(&entry.terms())))
        };
        self.0.iter().filter(|entry| !entry.was_followed).filter_map(describe).collect()
    }
}

fn in_words(terms: &[String]) -> String {
    if terms.is_empty() { "any pod".to_owned() } else { terms.join(", ") }
}
