//! The Secrets and ConfigMaps that a pod may refer to.

use std::collections::HashMap;

use serde_json::Value;

pub(super) const SECRET: &str = "Secret";
pub(super) const CONFIG_MAP: &str = "ConfigMap";

/// Those that exist, by kind and name. One that is assumed is null, and has every key.
pub(crate) type Objects = HashMap<(&'static str, String), Value>;
