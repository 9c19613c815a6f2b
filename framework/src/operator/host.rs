use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::faults::Faults;
use super::injection::Pending;
use super::proxy::Proxy;
use super::request::Request;
use super::rest::Activity;
use super::rivals::Rivals;
use super::tasks::{Task, Tasks};
use crate::api::{Written, connect};
use crate::base::sync::locked;
use crate::base::text;
use crate::host::announce;
use crate::ownership::{Owner, Sight};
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
    pub(super) owner: Arc<Owner>,
    pub(super) sight: Sight,
    pub(super) activity: Activity,
    pub(super) injected: Mutex<Vec<Pending>>,
    pub(super) proxies: Mutex<Vec<Weak<Proxy>>>,
    /// Held while an operator's request waits for the turn on a name.
    pub(super) claiming: tokio::sync::Mutex<()>,
}

impl Host {
    pub fn new(
        scope: Scope,
        cluster: Cluster,
        test: Arc<TestState>,
        toolbox: Arc<Toolbox>,
        owner: Arc<Owner>,
        is_exclusive: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            scope,
            cluster,
            test,
            toolbox,
            is_exclusive,
            tasks: Tasks::default(),
            written: Arc::default(),
            faults: OnceLock::new(),
            sight: Sight::new(owner.clone()),
            owner,
            activity: Activity::default(),
            injected: Mutex::default(),
            proxies: Mutex::default(),
            claiming: tokio::sync::Mutex::default(),
        })
    }

    fn running(&self) -> Vec<Arc<Proxy>> {
        locked(&self.proxies).iter().filter_map(Weak::upgrade).filter(|it| it.is_running()).collect()
    }

    pub fn has_running_operator(&self) -> bool {
        !self.running().is_empty()
    }

    /// The name of an operator that runs, and has made no request since its last start.
    pub(super) fn silent(&self) -> Option<String> {
        self.running().iter().find(|it| !it.is_up()).map(|it| locked(&it.record).name.clone())
    }

    /// Returns once no write is on its way.
    pub async fn writes_have_ended(&self) {
        self.activity.writes_under_way.zero().await;
    }

    pub fn crash_all(&self, why: &str) {
        self.running().iter().for_each(|it| it.crash(why));
    }

    /// Call it when the test's body is over.
    pub fn warn_of_unused_accounts(&self) {
        for record in locked(&self.test.controllers).iter() {
            let mut record = locked(record);
            if record.has_account && record.rights.is_empty() && record.denials.is_empty() {
                let warning = "it has made no request as its ServiceAccount, so it has probably built a client of its own";
                announce(&format!("warning: {}: {warning}", text::name("operator", &record.name)));
                record.warnings.push(warning.to_owned());
            }
        }
    }

    /// Runs a controller that has the test's own rights, sees the whole cluster, and may return.
    pub fn spawn<F>(self: &Arc<Self>, controller: impl FnOnce(kube::Client) -> F + Send + 'static) -> Task
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let host = self.clone();
        self.tasks.spawn(&self.test, self.context(), async move {
            let (client, namespace, rivals) =
                (host.client(), host.scope.namespace.clone(), Arc::<Rivals>::default());
            let send = move |http: http::Request<kube::client::Body>| {
                let (client, host, rivals) = (client.clone(), host.clone(), rivals.clone());
                async move {
                    if let Some(request) = Request::of(http.method(), http.uri()) {
                        rivals
                            .warnings(&host, &request)
                            .await
                            .iter()
                            .for_each(|it| announce(&format!("warning: {it}")));
                    }
                    client.send(http).await
                }
            };
            controller(kube::Client::new(tower::service_fn(send), namespace)).await;
        })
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
