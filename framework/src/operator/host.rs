use std::sync::{Arc, OnceLock};

use super::faults::Faults;
use super::tasks::Tasks;
use crate::api::{Written, connect};
use crate::tools::Toolbox;
use crate::waiting::{Scope, TestState};
use crate::{Cluster, Context};

/// What a test's controllers and webhooks need of it.
pub(crate) struct Host {
    pub(super) scope: Scope,
    pub(super) cluster: Cluster,
    pub(super) test: Arc<TestState>,
    pub(super) toolbox: Arc<Toolbox>,
    #[cfg_attr(not(feature = "webhooks"), expect(dead_code))]
    pub(super) is_exclusive: bool,
    pub tasks: Tasks,
    pub written: Arc<Written>,
    /// Set for a round of a crash test.
    pub faults: OnceLock<Arc<Faults>>,
}

impl Host {
    pub fn new(
        scope: Scope,
        cluster: Cluster,
        test: Arc<TestState>,
        toolbox: Arc<Toolbox>,
        is_exclusive: bool,
    ) -> Arc<Self> {
        let (tasks, written, faults) = (Tasks::default(), Arc::default(), OnceLock::new());
        Arc::new(Self { scope, cluster, test, toolbox, is_exclusive, tasks, written, faults })
    }

    /// That of the test's waits.
    pub(super) fn context(&self) -> &Context {
        &self.scope.defaults.context
    }

    /// The test's own settings, with its namespace as the default.
    pub(super) fn config(&self) -> kube::Config {
        let mut config = self.cluster.config().clone();
        config.default_namespace.clone_from(&self.scope.namespace);
        config
    }

    /// A client for the current runtime.
    pub fn client(&self) -> kube::Client {
        // The same settings have built one before, so only a credential plugin can fail here.
        connect::noting_client(self.config(), self.written.clone())
            .unwrap_or_else(|_| self.scope.api.client.clone())
    }
}
