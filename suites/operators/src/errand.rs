//! The custom resource of the operator under test.
#![allow(missing_docs, reason = "the derive generates public items")]

use serde::{Deserialize, Serialize};

/// Something that a Job does once.
#[derive(kube::CustomResource, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Errand",
    namespaced,
    status = "ErrandStatus",
    schema = "disabled"
)]
pub struct ErrandSpec {}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ErrandStatus {
    #[serde(default)]
    pub completed: bool,
}
