//! What could not be removed, as an error.

use std::time::Duration;

use serde_json::Value;

use crate::base::text::{abridged, seconds};
use crate::isolation::finalizers::is_built_in;
use crate::timeline::{Kind, Object};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Leftover {
    pub uid: String,
    label: String,
    finalizers: String,
}

impl Leftover {
    pub fn new(kind: &Kind, object: &Value) -> Self {
        let finalizers: Vec<_> = object.finalizers().filter(|it| !is_built_in(it)).collect();
        Self {
            uid: object.uid().to_owned(),
            label: kind.label(object.name()),
            finalizers: finalizers.join(", "),
        }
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

/// `what` is such as `namespace x could not be emptied`.
pub(crate) fn failure(what: &str, elapsed: Duration, left: &[Leftover], cause: Option<&Error>) -> Error {
    let advice = if left.iter().any(Leftover::is_held) {
        "keep the finalizer's controller running, or strip it with `kindtest sweep --force`"
    } else {
        "run `kindtest sweep` once the cluster answers"
    };
    Error::new(ErrorKind::Teardown, format!("{what} in {}", seconds(elapsed)))
        .details(abridged(left.iter().map(Leftover::describe), 10))
        .details(cause.iter().flat_map(|cause| cause.findings()))
        .advise(advice)
}

/// An error too. A test that only seemed to have failed must not pass with a finalizer that nothing clears.
pub(crate) fn stripped(namespace: &str, objects: &[Leftover]) -> Result {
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
