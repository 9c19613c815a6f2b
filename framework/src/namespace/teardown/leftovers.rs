//! What teardown could not remove, as an error.

use std::time::Duration;

use serde_json::Value;

use crate::text::{abridged, seconds};
use crate::timeline::{Kind, Object, POD, Timeline};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Leftover {
    pub uid: String,
    label: String,
    finalizers: String,
}

/// The finalizers that Kubernetes does not clear by itself.
pub(crate) fn foreign_finalizers(object: &Value) -> Vec<&str> {
    let is_built_in = |finalizer: &str| match finalizer.split_once('/') {
        Some((domain, _)) => domain == "kubernetes.io" || domain.ends_with(".kubernetes.io"),
        None => matches!(finalizer, "orphan" | "foregroundDeletion"),
    };
    object.finalizers().filter(|it| !is_built_in(it)).collect()
}

impl Leftover {
    pub fn new(kind: &Kind, object: &Value) -> Self {
        Self {
            uid: object.uid().to_owned(),
            label: kind.label(object.name()),
            finalizers: foreign_finalizers(object).join(", "),
        }
    }

    pub fn pods(timeline: &Timeline) -> Vec<Self> {
        timeline.of_kind(&POD).filter(|pod| pod.exists()).map(|pod| Self::new(&POD, &pod.latest)).collect()
    }

    pub fn is_held(&self) -> bool {
        !self.finalizers.is_empty()
    }

    fn describe(&self) -> String {
        if self.is_held() {
            format!("{} is held by finalizer {}", self.label, self.finalizers)
        } else {
            format!("{} still exists", self.label)
        }
    }
}

pub(crate) fn failure(namespace: &str, elapsed: Duration, left: &[Leftover], cause: &Error) -> Error {
    let is_held = left.iter().any(Leftover::is_held);
    let advice = if is_held {
        "keep the finalizer's controller running, or strip it with `kindtest sweep --force`"
    } else {
        "run `kindtest sweep` once the cluster answers"
    };
    Error::new(
        ErrorKind::Teardown,
        format!("namespace {namespace} could not be emptied in {}", seconds(elapsed)),
    )
    .details(abridged(left.iter().map(Leftover::describe), 10))
    .details(cause.findings().filter(|_| !is_held))
    .advise(advice)
}

/// An error too. A test that only seemed to have failed must not pass with a finalizer that nothing clears.
pub(super) fn stripped(namespace: &str, objects: &[Leftover]) -> Result {
    if objects.is_empty() {
        return Ok(());
    }
    let lines = objects.iter().map(|it| format!("{} was held by finalizer {}", it.label, it.finalizers));
    Err(Error::new(ErrorKind::Teardown, format!("namespace {namespace} was freed by stripping finalizers"))
        .details(abridged(lines, 10))
        .advise(
            "fix the test's own failure first; a passing test waits longer for the finalizer's controller",
        ))
}
