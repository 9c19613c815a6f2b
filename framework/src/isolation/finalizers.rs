//! Which finalizers need a controller other than Kubernetes' own.

use crate::timeline::Object;

/// Whether Kubernetes clears that finalizer by itself. Stripping one of those would leave what it guards behind, such as
/// a CRD's objects, which the next CRD of that name would have.
pub(crate) fn is_built_in(finalizer: &str) -> bool {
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
