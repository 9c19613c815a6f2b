//! A workload that is left out of what a test applies, since an operator beside the test takes its place.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use crate::base::sync::locked;
use crate::timeline::{Fields, Kind, Object};
use crate::{Error, ErrorKind, Result, kinds};

pub(crate) struct StandIn {
    /// Such as `deployment`.
    pub kind: String,
    pub name: String,
    /// Known once it has been left out.
    pub pods: OnceLock<Credentials>,
}

/// Who a workload's pods would have been.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub namespace: String,
    pub account: String,
    /// `None` if that is left to the ServiceAccount.
    pub has_token: Option<bool>,
}

#[derive(Default)]
pub(crate) struct StandIns(Mutex<Vec<Arc<StandIn>>>);

impl StandIns {
    /// `workload` is such as `deployment/operator`.
    pub fn add(&self, workload: &str) -> Result<Arc<StandIn>> {
        let (kind, name) = workload.split_once('/').unwrap_or_default();
        let kind = kind.to_lowercase();
        let mut servers = kinds::TABLE.iter().filter(|it| kinds::keeps_pods_running(it.kind));
        if name.is_empty() || !servers.any(|it| it.kind.name.to_lowercase() == kind) {
            let why = format!(
                "cannot stand in for {workload:?}: expected deployment/NAME, statefulset/NAME or daemonset/NAME"
            );
            return Err(Error::new(ErrorKind::Usage, why));
        }
        let stand_in = Arc::new(StandIn { kind, name: name.to_owned(), pods: OnceLock::new() });
        locked(&self.0).push(stand_in.clone());
        Ok(stand_in)
    }

    /// Whether an operator stands in for that object, which goes to `default_namespace` unless it names one.
    pub fn take_over(&self, body: &Value, default_namespace: &str) -> bool {
        let (kind, all) = (Kind::of(body), locked(&self.0));
        let is_it = |it: &&Arc<StandIn>| {
            kinds::is_workload(&kind) && it.kind == kind.name.to_lowercase() && it.name == body.name()
        };
        let Some(stand_in) = all.iter().find(is_it) else { return false };
        let namespace = Some(body.namespace()).filter(|it| !it.is_empty()).unwrap_or(default_namespace);
        let pod = &body["spec"]["template"]["spec"];
        let named = ["serviceAccountName", "serviceAccount"]
            .into_iter()
            .find_map(|it| pod[it].as_str().filter(|it| !it.is_empty()));
        let mut sources = pod["volumes"].items().iter().flat_map(|it| it["projected"]["sources"].items());
        let projects_token = sources.any(|it| it["serviceAccountToken"].is_object());
        stand_in.pods.get_or_init(|| Credentials {
            namespace: namespace.to_owned(),
            account: named.unwrap_or("default").to_owned(),
            has_token: projects_token.then_some(true).or(pod["automountServiceAccountToken"].as_bool()),
        });
        true
    }
}
