//! What could not be removed, as an error.

use std::time::Duration;

use serde_json::Value;

use crate::base::text::{abridged, seconds};
use crate::timeline::{Kind, Object};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Leftover {
    pub uid: String,
    label: String,
    finalizers: String,
}

/// Whether Kubernetes clears that finalizer by itself. Stripping one of those would leave what it guards behind, such as
/// a CRD's objects, which the next CRD of that name would have.
pub(super) fn is_built_in(finalizer: &str) -> bool {
    match finalizer.split_once('/') {
        // Projects beside Kubernetes have such domains too, as in `snapshot.storage.kubernetes.io`.
        Some((domain, _)) => {
            matches!(
                domain,
                "kubernetes.io" | "batch.kubernetes.io" | "resource.kubernetes.io" | "service.kubernetes.io"
            ) || finalizer == "networking.k8s.io/service-cidr-finalizer"
        }
        None => matches!(
            finalizer,
            "orphan" | "foregroundDeletion" | "customresourcecleanup.apiextensions.k8s.io"
        ),
    }
}

/// Whether it has a finalizer that Kubernetes does not clear by itself.
pub(crate) fn is_held(object: &impl Object) -> bool {
    !object.finalizers().all(is_built_in)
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
pub(super) fn failure(what: &str, elapsed: Duration, left: &[Leftover], cause: Option<&Error>) -> Error {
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

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("kubernetes.io/pvc-protection", true)]
    #[case("batch.kubernetes.io/job-tracking", true)]
    #[case("snapshot.storage.kubernetes.io/volumesnapshot-bound-protection", false)]
    #[case("kueue.x-k8s.io/managed", false)]
    fn kubernetes_own_finalizers_are_known(#[case] finalizer: &str, #[case] is_its_own: bool) {
        assert_eq!(super::is_built_in(finalizer), is_its_own);
    }
}
