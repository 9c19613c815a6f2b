use std::borrow::Cow;

use serde_json::Value;

use super::Fields;
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub api_version: Cow<'static, str>,
    pub name: Cow<'static, str>,
}

pub(crate) static POD: Kind = Kind::known("v1", "Pod");
pub(crate) static EVENT: Kind = Kind::known("v1", "Event");
pub(crate) static SECRET: Kind = Kind::known("v1", "Secret");

impl Kind {
    pub const fn known(api_version: &'static str, name: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), name: Cow::Borrowed(name) }
    }

    pub fn new(api_version: &str, name: &str) -> Self {
        Self { api_version: api_version.to_owned().into(), name: name.to_owned().into() }
    }

    /// Of an object, or of a reference to one.
    pub fn of(object: &Value) -> Self {
        Self::new(object["apiVersion"].text(), object["kind"].text())
    }

    pub fn of_type<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::api_version(&()), &K::kind(&()))
    }

    pub fn is_custom(&self) -> bool {
        self.api_version
            .split_once('/')
            .is_some_and(|(group, _)| group.contains('.') && !group.ends_with(".k8s.io"))
    }

    /// Such as `job migrate`.
    pub fn label(&self, name: &str) -> String {
        text::name(&self.name.to_lowercase(), name)
    }
}
