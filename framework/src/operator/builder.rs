use std::fmt::{self, Debug};
use std::sync::Arc;

use super::host::Host;
use super::identity::Account;
use super::supervisor::{self, Controller};
use super::tasks::Task;
use crate::{Program, Wait};

/// An operator that is to run beside the test. From [`TestNamespace::operator`](crate::TestNamespace::operator).
///
/// It runs until it is stopped, or until teardown has removed the objects that carry finalizers. If it ends by itself,
/// the test fails. What it logs appears in the test's failures and in its report.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn run_my_operator(_: kindtest::kube::Client) {}
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// ns.apply(Manifest::file("deploy/rbac.yaml")?).await?;
/// ns.operator("widgets").service_account("widget-operator").start(run_my_operator).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Operator {
    host: Arc<Host>,
    name: String,
    account: Option<Account>,
}

impl Operator {
    pub(crate) fn new(host: Arc<Host>, name: &str) -> Self {
        Self { host, name: name.to_owned(), account: None }
    }

    /// Runs it as this ServiceAccount of the test's namespace, rather than with the test's own rights.
    pub fn service_account(self, name: &str) -> Self {
        let namespace = self.host.scope.namespace.clone();
        self.service_account_in(&namespace, name)
    }

    /// Runs it as a ServiceAccount of any namespace.
    pub fn service_account_in(self, namespace: &str, name: &str) -> Self {
        Self { account: Some(Account { namespace: namespace.to_owned(), name: name.to_owned() }), ..self }
    }

    /// Starts it on a thread and a runtime of its own. Its client's default namespace is the test's. Its
    /// `tracing` events and failed requests are recorded, and the report lists the rights that it has used.
    ///
    /// A [`CrashTest`](crate::CrashTest) calls `controller` again for each restart.
    #[track_caller]
    pub fn start<F>(&self, controller: impl Fn(kube::Client) -> F + Send + Sync + 'static) -> Wait<Task>
    where
        F: Future<Output: Debug> + Send + 'static,
    {
        let Self { host, name, account } = self.clone();
        let controller: Controller = Arc::new(move |client| {
            let running = controller(client);
            Box::pin(async { format!("{:?}", running.await) })
        });
        Wait::new(&self.host.scope.defaults, async move |terms| {
            supervisor::in_process(host, &terms.context, &name, account, controller).await
        })
    }

    /// Starts it as a child process, in any language. `KUBECONFIG` has its identity and the test's namespace,
    /// which is in `POD_NAMESPACE` too. kindtest sees what it prints, but not its requests.
    #[track_caller]
    pub fn start_program(&self, program: impl Into<Program>) -> Wait<Task> {
        let (Self { host, name, account }, program) = (self.clone(), program.into());
        Wait::new(&self.host.scope.defaults, async move |terms| {
            supervisor::child_process(host, &terms.context, &name, account, program).await
        })
    }
}

impl Debug for Operator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Operator({})", self.name)
    }
}
