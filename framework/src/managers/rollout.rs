//! The methods that the kinds with replicas share. They are macros so that each kind's page of the
//! documentation lists them.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::Result;
use crate::difference::merge_patch;
use crate::wait::Terms;
use crate::waiting::predicates::typed;
use crate::waiting::{Subject, waiter};
use crate::writing::patch::patch;

macro_rules! replica_methods {
    ($rules:ident) => {
        /// Waits until it has been ready at any time.
        #[track_caller]
        pub fn was_ready(&self) -> crate::Wait {
            self.ask(crate::kinds::$rules::was_ready())
        }

        /// Waits until it is ready, and checks that it stays so for `duration`: no pod of it becomes
        /// unready, is deleted or restarts a container.
        #[track_caller]
        pub fn stays_ready(&self, duration: std::time::Duration) -> crate::Wait {
            super::goal::stays_ready(&self.subject, duration)
        }

        /// Changes the pod template. That starts a rollout, except for a ReplicaSet and under `OnDelete`.
        #[track_caller]
        pub fn update_template(
            &self,
            change: impl FnOnce(&mut k8s_openapi::api::core::v1::PodTemplateSpec) + Send + 'static,
        ) -> crate::Wait {
            self.wait(async |subject, terms| super::rollout::update_template(&subject, &terms, change).await)
        }

        /// The pods that it controls. Of a Deployment or a DaemonSet, their waits are about the newest revision.
        #[must_use]
        pub fn pods(&self) -> crate::PodSelection {
            crate::PodSelection::of(&self.subject)
        }
    };
}

macro_rules! scale_method {
    () => {
        /// Sets `spec.replicas`.
        #[track_caller]
        pub fn scale(&self, replicas: u32) -> crate::Wait {
            self.patch(serde_json::json!({"spec": {"replicas": replicas}}))
        }
    };
}

macro_rules! restart_method {
    () => {
        /// Starts a rollout that replaces every pod, as `kubectl rollout restart` does.
        #[track_caller]
        pub fn restart(&self) -> crate::Wait {
            self.wait(async |subject, terms| super::rollout::restart(&subject, &terms).await)
        }
    };
}

pub(super) use {replica_methods, restart_method, scale_method};

pub(super) async fn restart(subject: &Subject, terms: &Terms) -> Result {
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": Timestamp::now().to_string()});
    patch(subject, terms, "", json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})).await
}

pub(super) async fn update_template(
    subject: &Subject,
    terms: &Terms,
    change: impl FnOnce(&mut PodTemplateSpec) + Send,
) -> Result {
    let mut template: PodTemplateSpec = typed(&waiter::latest(subject, terms).await?["spec"]["template"])?;
    let before = serde_json::to_value(&template)?;
    change(&mut template);
    let changes = merge_patch(&before, &serde_json::to_value(&template)?);
    patch(subject, terms, "", json!({"spec": {"template": changes}})).await
}
