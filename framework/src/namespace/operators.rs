//! Controllers, operators and webhooks that run beside the test.

use std::time::Duration;

use super::test_namespace::TestNamespace;
use crate::base::sync::locked;
use crate::host::ports;
use crate::operator::QUIET;
use crate::{Error, ErrorKind, InjectedFault, Operator, RequestFault, Result, Task, Wait, operator};
#[cfg(feature = "webhooks")]
use crate::{Webhook, WebhookServer};

impl TestNamespace {
    /// Runs a controller for this test, on a thread of its own and with a client of its own, whose
    /// default namespace is this one. Unlike an [`operator`](Self::operator), it sees the whole cluster.
    ///
    /// If it or one of its tasks panics, the test's waits end and the test fails. During teardown it runs on until the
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
        operator::spawn(&self.operators, controller)
    }

    /// An operator to run beside this test, perhaps as its own ServiceAccount. The name is for messages.
    pub fn operator(&self, name: &str) -> Operator {
        Operator::new(self.operators.clone(), name)
    }

    /// An operator that takes the place of a workload that you ship, such as `deployment/operator`. From now on, `apply` and
    /// Helm leave that out. The server validates it, and the operator gets its ServiceAccount and its namespace. A program also
    /// gets its variables and its mounted folders, and serves its webhooks and conversions: `start_program` returns once those are in force.
    ///
    /// ```no_run
    /// # use kindtest::prelude::*;
    /// # async fn example(ns: TestNamespace) -> kindtest::Result {
    /// let operator = ns.operator_instead_of("deployment/operator")?;
    /// ns.apply(Manifest::file("deploy")?.override_namespace()).await?;
    /// operator.start_program(["bin/manager"]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Usage`] unless it names a workload that keeps pods running.
    #[track_caller]
    pub fn operator_instead_of(&self, workload: &str) -> Result<Operator> {
        let location = std::panic::Location::caller();
        Operator::instead_of(self.operators.clone(), workload).map_err(|error| error.at(location))
    }

    /// Waits until the test's [operators](Self::operator) have changed nothing for 2 s. A failure names the write that
    /// repeats, and the fields that it changes. Leases and Events do not count.
    ///
    /// An operator that has made no request has not settled, and is stuck once the wait's patience is over.
    #[track_caller]
    pub fn settled(&self) -> Wait {
        self.settled_for(QUIET)
    }

    /// As [`settled`](Self::settled), with a quiet time of your own.
    #[track_caller]
    pub fn settled_for(&self, quiet: Duration) -> Wait {
        let operators = self.operators.clone();
        let wait = Wait::new(&self.scope.defaults, async move |terms| {
            if !operators.is_any_running() && !terms.context.is_done() {
                let error =
                    Error::new(ErrorKind::Usage, "no operator runs beside this test, so none can settle");
                return Err(error.advise("start one with `ns.operator(..)`; kindtest does not see the requests of a pod or of `spawn`"));
            }
            operators.settled(&terms, quiet).await
        });
        wait.allowing(quiet)
    }

    /// Has the next request of the test's [operators](Self::operator) that matches go wrong. If none comes, the test fails.
    ///
    /// # Errors
    /// [`ErrorKind::Usage`] if no request could match.
    #[track_caller]
    pub fn inject(&self, fault: RequestFault) -> Result<InjectedFault> {
        let location = std::panic::Location::caller();
        self.operators.traffic.injections.add(&self.test, fault).map_err(|error| error.at(location))
    }

    /// A port of this machine on which nothing listens, and which no other test gets while this one lives.
    ///
    /// # Errors
    /// If none is found.
    pub fn free_port(&self) -> Result<u16> {
        let (port, lock) = ports::reserve()?;
        locked(&self.test.ports).push(lock);
        Ok(port)
    }

    /// The Prometheus endpoint at that port of this machine's loopback, such as a child operator's [`free_port`](Self::free_port).
    #[cfg(feature = "metrics")]
    pub fn local_metrics(&self, port: u16) -> crate::Metrics {
        crate::Metrics::local(&self.scope, port)
    }

    /// Serves a webhook from this process, for this namespace alone, and returns once it is in force.
    /// Teardown removes it first.
    ///
    /// Conversion, and a webhook on a cluster-scoped kind, need an [exclusive](crate::NamespaceBuilder::exclusive)
    /// test, or a CRD that only this test has applied.
    #[cfg(feature = "webhooks")]
    #[track_caller]
    pub fn webhook(&self, webhook: Webhook) -> Wait {
        let test = self.test.clone();
        Wait::new(&self.scope.defaults, async move |terms| Box::pin(webhook.register(&test, &terms)).await)
    }

    /// An address and a certificate for a webhook server of your own.
    #[cfg(feature = "webhooks")]
    #[track_caller]
    pub fn webhook_server(&self) -> Wait<WebhookServer> {
        let test = self.test.clone();
        Wait::new(&self.scope.defaults, async move |terms| WebhookServer::new(test, &terms.context).await)
    }
}
