//! The thread behind a namespace. With its own runtime and client, it records and tears down on
//! any tokio flavour, while the test blocks, and while it panics.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::builder::Plan;
use super::conclusion::{self, Ending};
use super::tasks::Tasks;
use super::{panics, sweep};
use crate::api::{Api, Collection, Removal, connect};
use crate::cluster::Admission;
use crate::cluster::NamespaceLock;
use crate::cluster::owner_id;
use crate::managers::{Ledger, Scope};
use crate::recorder::{Logs, Recorder};
use crate::timeline::Fields;
use crate::wait::{Defaults, Host};
use crate::{Cluster, Context, Error, ErrorKind, Result, settings, signals};

pub(super) const MANAGED: (&str, &str) = ("app.kubernetes.io/managed-by", "kindtest");
pub(super) const OWNER: &str = "kindtest/owner";
pub(super) const KEPT: &str = "kindtest/kept";

/// What the test and its thread share.
pub(super) struct Site {
    pub plan: Plan,
    pub cluster: Cluster,
    pub scope: Scope,
    pub ledger: Arc<Ledger>,
    pub host: Arc<Host>,
    pub stay: Arc<Admission>,
    pub tasks: Tasks,
}

impl Site {
    /// A client for the current runtime.
    pub fn new_client(&self) -> kube::Client {
        let mut config = self.cluster.config().clone();
        config.default_namespace.clone_from(&self.scope.namespace);
        // The same settings have built one before, so only a credential plugin can fail here.
        connect::client(config).unwrap_or_else(|_| self.scope.api.client.clone())
    }
}

/// Ends the thread, and waits for it, when dropped.
pub(super) struct Thread {
    set_up: Context,
    end: Option<oneshot::Sender<Ending>>,
    outcome: Option<oneshot::Receiver<Result>>,
    handle: Option<JoinHandle<()>>,
}

impl Thread {
    pub fn start(
        plan: Plan,
        context: &Context,
        ready: impl FnOnce(Result<Arc<Site>>) + Send + 'static,
    ) -> Result<Self> {
        panics::listen();
        let ((end, ending), (done, outcome)) = (oneshot::channel(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let set_up = context.child();
        let name = plan.namespace();
        let span = tracing::info_span!("namespace", name);
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let life = live(plan, name, set_up.clone(), ready, ending).instrument(span);
        let run = move || {
            // Setting "none" here would switch call sites off for a subscriber that a later test installs.
            let is_set = !subscriber.is::<tracing::subscriber::NoSubscriber>();
            let _subscribed = is_set.then(|| tracing::dispatcher::set_default(&subscriber));
            let outcome = runtime.block_on(Box::pin(life));
            runtime.shutdown_background();
            drop(done.send(outcome));
        };
        let handle =
            std::thread::Builder::new().name("kindtest".to_owned()).stack_size(8 << 20).spawn(run)?;
        Ok(Self { set_up, end: Some(end), outcome: Some(outcome), handle: Some(handle) })
    }

    fn ask_to_end(&mut self) {
        self.set_up.cancel();
        if let Some(end) = self.end.take() {
            drop(end.send(Ending::of_this_thread()));
        }
    }

    pub async fn close(&mut self) -> Result {
        self.ask_to_end();
        let Some(outcome) = &mut self.outcome else { return Ok(()) };
        let outcome = outcome.await;
        self.outcome = None;
        outcome.unwrap_or_else(|_| Err(cut_short())).map_err(Error::noticed)
    }
}

fn cut_short() -> Error {
    Error::new(ErrorKind::Teardown, "teardown panicked").advise("run `kindtest sweep`")
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.ask_to_end();
        drop(self.handle.take().map(JoinHandle::join));
        let Some(Err(error)) =
            self.outcome.take().map(|mut it| it.try_recv().unwrap_or_else(|_| Err(cut_short())))
        else {
            return;
        };
        // A second panic would abort the whole test binary.
        if std::thread::panicking() {
            eprintln!("{error}");
            return;
        }
        // The panic takes the place of any error that the test is returning.
        for unhandled in crate::error::Unhandled::on_this_thread() {
            eprintln!("Error: {unhandled}");
        }
        panic!("{error}");
    }
}

async fn live(
    plan: Plan,
    name: String,
    set_up: Context,
    ready: impl FnOnce(Result<Arc<Site>>),
    ending: oneshot::Receiver<Ending>,
) -> Result {
    let (site, claim, _guard) = match Box::pin(open(plan, name, &set_up)).await {
        Ok(opened) => opened,
        Err(error) => {
            ready(Err(error));
            return Ok(());
        }
    };
    tracing::info!("ready");
    let sweeping =
        tokio::spawn(sweep::abandoned(site.cluster.clone(), site.scope.api.clone()).in_current_span());
    ready(Ok(site.clone()));
    let ending = tokio::select! {
        ending = ending => ending.unwrap_or_default(),
        () = signals::received() => Ending::by_signal(),
    };
    let outcome = Box::pin(conclusion::conclude(&site, ending, claim)).await;
    tokio::select! {
        _ = sweeping => {}
        () = signals::received() => {}
    }
    outcome
}

async fn open(
    plan: Plan,
    name: String,
    set_up: &Context,
) -> Result<(Arc<Site>, NamespaceLock, signals::Guard)> {
    let cluster = plan.cluster.clone().start().nested_in(set_up).await?;
    let stay = tokio::select! {
        stay = plan.test.admit(set_up, &cluster, plan.access) => stay?,
        () = signals::received() => return Err(signals::interrupted()),
    };
    let guard = signals::guard()?;
    let claim = NamespaceLock::new(cluster.folder(), &name)?;
    let api = cluster.api(&set_up.with_timeout(settings::get()?.timeout))?;
    let recorder = Recorder::new(&api, &name, true, Logs::Whole);
    let prepared = tokio::select! {
        prepared = prepare(&api, &recorder, &plan.title) => prepared,
        () = signals::received() => Err(signals::interrupted()),
    };
    let namespace_uid = match prepared {
        Ok(uid) => uid,
        Err(error) => {
            let api = api.under(&Context::new().with_timeout(std::time::Duration::from_secs(3)));
            // The claim stays, so that the next run looks again: the create may yet arrive.
            drop(api.delete(&Collection::of("Namespace", ""), &name, None, Removal::Background).await);
            return Err(error);
        }
    };
    let host = Arc::new(Host {
        runtime: tokio::runtime::Handle::current(),
        namespace: name.clone(),
        footer: plan.footer.clone(),
        standalone: plan.standalone,
        closed: Context::new(),
        crashes: Mutex::default(),
        errors: Mutex::default(),
    });
    let ledger =
        Arc::new(Ledger { namespace_uid, recorder, created: Mutex::default(), witnesses: Mutex::default() });
    let scope = Scope {
        defaults: Defaults { context: plan.context.clone(), host: Some(host.clone()), ..Defaults::default() },
        ledger: Some(ledger.clone()),
        ..Scope::on(api.under(&Context::new()), &name)
    };
    Ok((Arc::new(Site { plan, cluster, scope, ledger, host, stay, tasks: Tasks::default() }), claim, guard))
}

/// Creates the namespace, and returns its UID once it takes pods and is being recorded.
async fn prepare(api: &Api, recorder: &Recorder, title: &str) -> Result<String> {
    let name = &recorder.namespace;
    let labels = json!({MANAGED.0: MANAGED.1, OWNER: owner_id()?});
    let metadata = json!({"name": name, "labels": labels, "annotations": {"kindtest/test": title}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let namespaces = Collection::of("Namespace", "");
    let create = async {
        let created = api.create(&namespaces, &namespace).await?;
        // A pod is refused without the first, and cannot mount its token without the second.
        let exists = |object: Option<&Value>| object.is_some();
        api.poll(&Collection::of("ServiceAccount", name), "default", "to exist", exists).await?;
        api.poll(&Collection::of("ConfigMap", name), "kube-root-ca.crt", "to exist", exists).await?;
        Ok(created["metadata"]["uid"].text().to_owned())
    };
    let attend = async |kind| match recorder.attend(&api.context, Collection::of(kind, name).all()).await {
        // A wait on that kind will say so.
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(()),
        outcome => outcome,
    };
    let (uid, ..) =
        tokio::try_join!(create, attend("Job"), attend("Pod"), attend("StatefulSet"), attend("Event"))?;
    Ok(uid)
}
