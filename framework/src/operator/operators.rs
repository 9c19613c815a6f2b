//! The operators that run beside one test, and whether they have settled.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::base::sync::locked;
use crate::base::text;
use crate::base::uptime;
use crate::host::announce;
use crate::proxy::{Proxy, Traffic};
use crate::state::TestState;
use crate::verdict::patience;
use crate::wait::Terms;
use crate::{Error, ErrorKind, Result};

/// For how long an operator that has settled has changed nothing, unless the test says otherwise.
pub(crate) const QUIET: Duration = Duration::from_secs(2);
const LOOKING: Duration = Duration::from_millis(10);

pub(crate) struct Operators {
    pub test: Arc<TestState>,
    pub traffic: Arc<Traffic>,
    proxies: Mutex<Vec<Weak<Proxy>>>,
}

impl Operators {
    pub fn new(test: &Arc<TestState>) -> Arc<Self> {
        let traffic = Arc::new(Traffic::new(test.session.clone()));
        Arc::new(Self { test: test.clone(), traffic, proxies: Mutex::default() })
    }

    /// Call it on the namespace's thread.
    pub(super) fn add(
        &self,
        name: &str,
        config: kube::Config,
        sees_whole_cluster: bool,
    ) -> Result<Arc<Proxy>> {
        let proxy = Proxy::new(&self.test, &self.traffic, name, config, sees_whole_cluster)?;
        locked(&self.proxies).push(Arc::downgrade(&proxy));
        Ok(proxy)
    }

    fn running(&self) -> Vec<Arc<Proxy>> {
        locked(&self.proxies).iter().filter_map(Weak::upgrade).filter(|proxy| proxy.is_running()).collect()
    }

    pub fn is_any_running(&self) -> bool {
        !self.running().is_empty()
    }

    /// The name of an operator that runs, and has made no request since its last start.
    fn silent(&self) -> Option<String> {
        self.running().iter().find(|proxy| !proxy.is_up()).map(|proxy| locked(&proxy.record).name.clone())
    }

    pub fn crash_all(&self, why: &str) {
        self.running().iter().for_each(|proxy| proxy.crash(why));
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

    /// Returns once each operator that runs has made a request, and none has changed anything for that long.
    pub async fn settled(&self, terms: &Terms, quiet: Duration) -> Result {
        let (activity, began) = (&self.traffic.activity, Instant::now());
        let _interested = activity.interested.add();
        activity.forget_changes();
        activity.begin_anew();
        self.all_up(terms).await?;
        let has_settled =
            async || Ok((activity.has_settled_for(quiet) && self.silent().is_none()).then_some(()));
        let Err(error) = terms.context.poll("the operator to settle", LOOKING, has_settled).await else {
            return Ok(());
        };
        // The error is given the reason, such as the operator's end, on its way to the test.
        if error.kind() == ErrorKind::Cancelled {
            return Err(error);
        }
        let changes = activity.changes();
        let advice = if changes.is_empty() || uptime::elapsed(began) < 2 * quiet {
            format!("allow it more time; it must change nothing for {}", text::seconds(quiet))
        } else {
            "have it write only what differs; a time or a counter that it renews at each look never settles"
                .to_owned()
        };
        Err(error.details(changes).details(self.evidence()).advise(advice))
    }

    pub fn evidence(&self) -> Vec<String> {
        self.test.included_logs(self.test.namespace(), |_| false)
    }

    /// Returns once each operator is up, and has had that long to act. It need not settle: shown a stale state, the
    /// best of operators tries the same write again and again.
    pub async fn see_it_run(&self, terms: &Terms, quiet: Duration) -> Result {
        self.all_up(terms).await?;
        let (began, activity) = (Instant::now(), &self.traffic.activity);
        let has_had_time = async || {
            Ok((uptime::elapsed(began) >= quiet
                && (activity.has_settled_for(quiet) || uptime::elapsed(began) >= 2 * quiet))
                .then_some(()))
        };
        terms.context.poll("the operator to run after its restart", LOOKING, has_had_time).await
    }

    /// Returns once each operator that runs has made a request since its last start.
    async fn all_up(&self, terms: &Terms) -> Result {
        let began = Instant::now();
        let are_up = async || match self.silent() {
            None => Ok(Some(())),
            Some(name) if patience::has_run_out(terms.patience, uptime::elapsed(began)) => {
                let (operator, time) = (text::name("operator", &name), text::seconds(uptime::elapsed(began)));
                Err(Error::new(ErrorKind::Stuck, format!("{operator} has made no request in {time}")))
            }
            Some(_) => Ok(None),
        };
        match terms.context.poll("the operator to make a request", LOOKING, are_up).await {
            Err(error) if error.kind() != ErrorKind::Cancelled => {
                let advice = "it has probably built a client of its own; \
                              have it use the client or the KUBECONFIG that it is given";
                Err(error.details(self.evidence()).advise(advice))
            }
            outcome => outcome,
        }
    }
}
