use std::fmt::{self, Debug};
use std::path::PathBuf;
use std::sync::Arc;

use super::identity::Account;
use super::operators::Operators;
use super::supervisor::{Code, Function, Supervisor};
use crate::base::sync::locked;
use crate::base::text;
use crate::isolation::StandIn;
use crate::{Error, ErrorKind, Program, Result, Task, Wait};

/// An operator that is to run beside the test. From [`TestNamespace::operator`](crate::TestNamespace::operator).
///
/// It reaches the cluster through a proxy, which hides other tests' objects from it and records its requests. It runs until
/// it is stopped, or until teardown has removed the objects that carry finalizers. If it ends by itself, the test fails.
/// What it logs appears in the test's failures and in its report. A [`CrashTest`](crate::CrashTest) starts it again after
/// each crash.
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
    operators: Arc<Operators>,
    name: String,
    identity: Identity,
    sees_whole_cluster: bool,
}

#[derive(Clone)]
enum Identity {
    Tests,
    Account(Account),
    StandIn(Arc<StandIn>),
}

impl Operator {
    pub(crate) fn new(operators: Arc<Operators>, name: &str) -> Self {
        operators.test.session.has_operator.raise();
        Self { operators, name: name.to_owned(), identity: Identity::Tests, sees_whole_cluster: false }
    }

    pub(crate) fn instead_of(operators: Arc<Operators>, workload: &str) -> Result<Self> {
        let stand_in = operators.test.session.stand_ins.add(workload)?;
        let operator = Self::new(operators, &stand_in.name);
        Ok(Self { identity: Identity::StandIn(stand_in), ..operator })
    }

    /// Runs it as this ServiceAccount of the test's namespace, rather than with the test's own rights.
    pub fn service_account(self, name: &str) -> Self {
        let namespace = self.operators.test.namespace().to_owned();
        self.service_account_in(&namespace, name)
    }

    /// Runs it as a ServiceAccount of any namespace.
    pub fn service_account_in(self, namespace: &str, name: &str) -> Self {
        Self {
            identity: Identity::Account(Account { namespace: namespace.to_owned(), name: name.to_owned() }),
            ..self
        }
    }

    /// Hides nothing from it. It may then do the work of other tests' operators, so the test should be
    /// [exclusive](crate::NamespaceBuilder::exclusive).
    pub fn whole_cluster(self) -> Self {
        Self { sees_whole_cluster: true, ..self }
    }

    /// Starts it on a thread and a runtime of its own. Its client's default namespace is the test's. Its
    /// `tracing` events are recorded, and a panic in any of its tasks fails the test.
    #[track_caller]
    pub fn start<F>(&self, controller: impl Fn(kube::Client) -> F + Send + Sync + 'static) -> Wait<Task>
    where
        F: Future<Output: Debug> + Send + 'static,
    {
        self.launch(Code::WithClient(erased(controller)))
    }

    /// As [`start`](Self::start), but it is given the path of a kubeconfig, so that it can use any version of kube.
    #[track_caller]
    pub fn start_with_kubeconfig<F>(
        &self,
        controller: impl Fn(PathBuf) -> F + Send + Sync + 'static,
    ) -> Wait<Task>
    where
        F: Future<Output: Debug> + Send + 'static,
    {
        self.launch(Code::WithKubeconfig(erased(controller)))
    }

    /// Starts it as a child process, in any language. `KUBECONFIG` has its identity and the test's namespace,
    /// which is in `POD_NAMESPACE` too. What it prints is recorded.
    #[track_caller]
    pub fn start_program(&self, program: impl Into<Program>) -> Wait<Task> {
        self.launch(Code::Program(program.into()))
    }

    #[track_caller]
    fn launch(&self, code: Code) -> Wait<Task> {
        let Self { operators, name, identity, sees_whole_cluster } = self.clone();
        Wait::new(&self.operators.test.defaults(), async move |terms| {
            let (account, namespace) = match identity {
                Identity::Tests => (None, operators.test.namespace().to_owned()),
                Identity::Account(account) => (Some(account), operators.test.namespace().to_owned()),
                Identity::StandIn(stand_in) => {
                    let pods = stand_in.pods.get().ok_or_else(|| never_left_out(&stand_in))?;
                    let account = Account { namespace: pods.namespace.clone(), name: pods.account.clone() };
                    account.require_token(&operators.test, &terms.context, pods.has_token).await?;
                    (Some(account), pods.namespace.clone())
                }
            };
            let config = match &account {
                Some(account) => account.config(&operators.test, &terms.context).await?,
                None => operators.test.config(),
            };
            let proxy = operators.add(&name, config, sees_whole_cluster)?;
            locked(&proxy.record).has_account = account.is_some();
            Box::pin(
                Supervisor { test: operators.test.clone(), proxy, code, namespace }.start(&terms.context),
            )
            .await
        })
    }
}

fn erased<T, F>(controller: impl Fn(T) -> F + Send + Sync + 'static) -> Function<T>
where
    F: Future<Output: Debug> + Send + 'static,
{
    Arc::new(move |given| {
        let running = controller(given);
        Box::pin(async { format!("{:?}", running.await) })
    })
}

fn never_left_out(StandIn { kind, name, .. }: &StandIn) -> Error {
    Error::new(
        ErrorKind::Usage,
        format!("the operator is to stand in for {}, but none has been applied", text::name(kind, name)),
    )
    .advise(
        "check its name; it must be applied or installed after it is named, and before the operator starts",
    )
}

impl Debug for Operator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Operator({})", self.name)
    }
}
