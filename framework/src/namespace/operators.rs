//! Controllers, operators and webhooks that run beside the test.

use super::test_namespace::TestNamespace;
use crate::{Operator, Task};
#[cfg(feature = "webhooks")]
use crate::{Wait, Webhook, WebhookServer};

impl TestNamespace {
    /// Runs a controller for this test, on a thread of its own and with a client of its own, whose
    /// default namespace is this one.
    ///
    /// If it panics, the test's waits end and the test fails. During teardown it runs on until the
    /// objects in the namespace that carry finalizers are gone.
    ///
    /// ```no_run
    /// # async fn my_controller(_: kindtest::kube::Client) {}
    /// # fn example(ns: kindtest::TestNamespace) {
    /// ns.spawn(|client| my_controller(client));
    /// # }
    /// ```
    pub fn spawn<F>(&self, controller: impl FnOnce(kube::Client) -> F + Send + 'static) -> Task
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.environment.operators.spawn(controller)
    }

    /// An operator to run beside this test, perhaps as its own ServiceAccount. The name is for messages.
    pub fn operator(&self, name: &str) -> Operator {
        Operator::new(self.environment.operators.clone(), name)
    }

    /// Serves a webhook from this process, for this namespace alone, and returns once it is in force.
    /// Teardown removes it first.
    ///
    /// Conversion, and a webhook on a cluster-scoped kind, need an [exclusive](crate::NamespaceBuilder::exclusive)
    /// test, or a CRD that only this test has applied.
    #[cfg(feature = "webhooks")]
    #[track_caller]
    pub fn webhook(&self, webhook: Webhook) -> Wait {
        let host = self.environment.operators.clone();
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            Box::pin(webhook.register(&host, &terms)).await
        })
    }

    /// An address and a certificate for a webhook server of your own.
    #[cfg(feature = "webhooks")]
    #[track_caller]
    pub fn webhook_server(&self) -> Wait<WebhookServer> {
        let host = self.environment.operators.clone();
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            WebhookServer::new(host, &terms.context).await
        })
    }
}
