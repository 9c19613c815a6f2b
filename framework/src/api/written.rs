//! The kinds that a test has written through a client of its own. Teardown looks at those for
//! finalizers, since listing every kind would slow every test.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::base::sync::{Flag, locked};

#[derive(Default)]
pub(crate) struct Written {
    /// API groups, each with a plural.
    kinds: Mutex<BTreeSet<(String, String)>>,
    /// It has written a webhook configuration, a policy, an `APIService` or a CRD.
    pub may_intercept: Flag,
}

impl Written {
    pub fn note<B>(&self, request: &http::Request<B>, namespace: &str) {
        let path = request.uri().path();
        if request.method() == http::Method::GET {
            return;
        }
        // A proxy's own path may come first.
        let group =
            path.split_once("/apis/").and_then(|(_, rest)| rest.split('/').next()).unwrap_or_default();
        if let Some((_, rest)) = path.split_once(&format!("/namespaces/{namespace}/")) {
            locked(&self.kinds)
                .insert((group.to_owned(), rest.split('/').next().unwrap_or_default().to_owned()));
        } else if matches!(
            group,
            "admissionregistration.k8s.io" | "apiregistration.k8s.io" | "apiextensions.k8s.io"
        ) {
            self.may_intercept.raise();
        }
    }

    pub fn kinds(&self) -> BTreeSet<(String, String)> {
        locked(&self.kinds).clone()
    }
}
