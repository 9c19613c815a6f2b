//! The kinds that a test has written through a client of its own. Teardown looks at those for
//! finalizers, since listing every kind would slow every test.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::sync::locked;

/// API versions, each with a plural.
#[derive(Default)]
pub(crate) struct Written(Mutex<BTreeSet<(String, String)>>);

impl Written {
    pub fn note<B>(&self, request: &http::Request<B>, namespace: &str) {
        let path = request.uri().path();
        let Some((group, rest)) = path.split_once(&format!("/namespaces/{namespace}/")) else { return };
        // A proxy's own path may come first.
        let version = group.rsplit_once("/apis/").map_or("v1", |(_, version)| version);
        if request.method() != http::Method::GET {
            locked(&self.0)
                .insert((version.to_owned(), rest.split('/').next().unwrap_or_default().to_owned()));
        }
    }

    pub(super) fn kinds(&self) -> BTreeSet<(String, String)> {
        locked(&self.0).clone()
    }
}
