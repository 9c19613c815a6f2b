//! From a spec to a working cluster, made once however many processes ask.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use tracing::Instrument;

use super::handle::Cluster;
use super::kind::create::create;
use super::kind::engine::{Engine, kind_command};
use super::kind::readiness;
use super::kind::spec::Spec;
use super::sharing::folder::{Folder, State};
use super::sharing::namespace_lock::NamespaceLock;
use super::sharing::use_lock::UseLock;
use crate::api::{Call, connect};
use crate::base::names;
use crate::base::text::seconds;
use crate::host::lock::{self, Access};
use crate::host::messages::{announce, unusable};
use crate::host::signals;
use crate::{Context, ErrorKind, Result};

/// How long running nodes may go without an answer, as when the API server restarts.
const RECOVERY: Duration = Duration::from_secs(90);
const RECHECK: Duration = Duration::from_millis(500);

/// Why there is no cluster to use.
pub(super) enum Unavailable {
    NoState,
    HalfMade,
    NoAnswer,
    NodeStopped,
}

impl Unavailable {
    pub fn why(&self) -> &'static str {
        match self {
            Self::NoState => "its state files are missing or damaged",
            Self::HalfMade => "it is only half made",
            Self::NoAnswer => "it does not answer",
            Self::NodeStopped => "a node has stopped or restarted",
        }
    }
}

/// kindtest's own cluster, if this is its kubeconfig, as with `KINDTEST_KUBECONFIG=$(kindtest kubeconfig)`.
pub(super) fn own_behind(path: Option<&Path>, kube_context: Option<&str>) -> Result<Option<Folder>> {
    let path = path.filter(|_| kube_context.is_none()).and_then(|path| std::path::absolute(path).ok());
    Ok(Folder::all()?.into_iter().find(|own| Some(own.kubeconfig()) == path))
}

pub(super) async fn named(
    context: &Context,
    path: Option<PathBuf>,
    kube_context: Option<String>,
) -> Result<Cluster> {
    let path = path.map(|path| std::path::absolute(&path).unwrap_or(path));
    // Its locks must be the same ones however it is reached, and whether or not all its nodes answer.
    let own = match own_behind(path.as_deref(), kube_context.as_deref())? {
        Some(folder) => {
            let use_lock = UseLock::acquire(context, &folder).await?;
            folder.state()?.filter(|state| state.ready).map(|state| (folder, state.engine, use_lock))
        }
        None => None,
    };
    let config = connect::config(path.as_deref(), kube_context.as_deref()).await?;
    connect::log_in(context, &config).await?;
    let url = config.cluster_url.to_string();
    let api = connect::api(config.clone())?.under(&context.with_timeout(Duration::from_secs(15)));
    if let Err(error) =
        api.json::<serde_json::Value>(&Call::get("get its version".to_owned(), "/version".to_owned())).await
    {
        let kind = if context.is_done() { error.kind() } else { ErrorKind::Cluster };
        let error = error.because(kind, format!("the cluster at {url} is not usable"));
        return Err(error
            .advise("check KINDTEST_KUBECONFIG and KINDTEST_CONTEXT, or unset them to get a kind cluster"));
    }
    if let Some((folder, engine, use_lock)) = own {
        return Ok(Cluster::own(folder, config, engine, use_lock));
    }
    // A cluster made anew at the same address has a new certificate authority.
    let folder =
        Folder::new(&format!("named-{}", &names::fingerprint(json!([url, config.root_cert]))[..10]))?;
    Ok(Cluster::named(folder, config, path, kube_context))
}

/// The cluster if it answers at the first try.
pub(super) async fn existing(context: &Context, folder: Folder) -> Result<Result<Cluster, Unavailable>> {
    let use_lock = UseLock::acquire(context, &folder).await?;
    Ok(probe(context, &folder).await?.map(|(config, engine)| Cluster::own(folder, config, engine, use_lock)))
}

/// How to reach a cluster, or why it cannot be used.
type Found = Result<(kube::Config, Engine), Unavailable>;

/// What the state folder says, without asking the cluster.
async fn stored(folder: &Folder) -> Result<Found> {
    let engine = match folder.state()? {
        Some(state) if state.ready => state.engine,
        Some(_) => return Ok(Err(Unavailable::HalfMade)),
        None => return Ok(Err(Unavailable::NoState)),
    };
    let config = connect::config(Some(&folder.kubeconfig()), None).await.ok();
    let is_whole = |config: &kube::Config| config.auth_info.client_key_data.is_some();
    Ok(config.filter(is_whole).map(|config| (config, engine)).ok_or(Unavailable::NoState))
}

async fn probe(context: &Context, folder: &Folder) -> Result<Found> {
    let found = stored(folder).await?;
    let Ok((config, _)) = &found else { return Ok(found) };
    let Ok(api) = connect::api(config.clone()) else { return Ok(Err(Unavailable::NoState)) };
    Ok(if readiness::answers(&api.under(context)).await { found } else { Err(Unavailable::NoAnswer) })
}

/// As `probe`, but gives a cluster whose nodes still run the time to come back.
async fn examine(context: &Context, folder: &Folder) -> Result<Found> {
    let patience = Context::new().with_timeout(RECOVERY);
    let check = async || {
        let found = probe(context, folder).await?;
        let (Err(Unavailable::NoAnswer), Some(state), false) = (&found, folder.state()?, patience.is_done())
        else {
            return Ok(Some(found));
        };
        // A restarted node has a new address, which its certificates do not cover.
        match folder.kind_cluster(state.engine).node_states(context).await {
            Ok(nodes) => Ok((nodes != state.nodes).then_some(Err(Unavailable::NodeStopped))),
            // That says nothing of the nodes, unless the engine itself is down.
            Err(_) => Engine::detect(context).await.map(|_| None),
        }
    };
    context.poll("the cluster to answer", RECHECK, check).await
}

/// The cluster of this spec, created or replaced if need be.
pub(super) async fn own(
    context: &Context,
    spec: &Spec,
    is_caller_on: impl Fn(&str) -> bool,
) -> Result<Cluster> {
    let folder = Folder::new(&spec.name)?;
    let mut use_lock = UseLock::acquire(context, &folder).await?;
    let (config, engine) = loop {
        let unavailable = match probe(context, &folder).await? {
            Ok(warm) => break warm,
            Err(unavailable) => unavailable,
        };
        // A test may have stopped a node on purpose.
        if NamespaceLock::any_is_held(&folder) {
            if is_caller_on(&spec.name) {
                break stored(&folder).await?.map_err(|damaged| {
                    unusable(format!("cannot use cluster {}: {}", spec.name, damaged.why()))
                        .advise("run the test again: the cluster is replaced once no test is on it")
                })?;
            }
            wait_for_tests(context, &folder, &unavailable).await?;
            continue;
        }
        let lock = lock_for_creating(context, &folder).await?;
        match examine(context, &folder).await? {
            Ok(found) => break found,
            Err(_) if NamespaceLock::any_is_held(&folder) => {}
            Err(unavailable) => {
                let span = tracing::info_span!("create_cluster", name = spec.name);
                break replace(context, spec, &folder, &lock, &mut use_lock, &unavailable)
                    .instrument(span)
                    .await?;
            }
        }
    };
    use_lock.watch(engine)?;
    Ok(Cluster::own(folder, config, engine, use_lock))
}

/// Returns when the cluster works again, or no test is left on it.
async fn wait_for_tests(context: &Context, folder: &Folder, unavailable: &Unavailable) -> Result {
    let name = &folder.name;
    announce(&format!("waiting for the tests on cluster {name}: {}", unavailable.why()));
    let check = async || {
        Ok((!NamespaceLock::any_is_held(folder) || probe(context, folder).await?.is_ok()).then_some(()))
    };
    context.poll(&format!("cluster {name} to work again, or its tests to end"), RECHECK, check).await
}

async fn lock_for_creating(context: &Context, folder: &Folder) -> Result<File> {
    // Within one process, the thread that creates it does the talking.
    static ANNOUNCED: std::sync::Once = std::sync::Once::new();
    let path = folder.lock("create");
    if let Some(lock) = lock::try_acquire(&path, Access::Exclusive)? {
        ANNOUNCED.call_once(|| ());
        return Ok(lock);
    }
    ANNOUNCED
        .call_once(|| announce(&format!("waiting for another process to create cluster {}", folder.name)));
    lock::acquire(context, "another process to create the cluster", &path, Access::Exclusive).await
}

async fn replace(
    context: &Context,
    spec: &Spec,
    folder: &Folder,
    lock: &File,
    use_lock: &mut UseLock,
    unavailable: &Unavailable,
) -> Result<(kube::Config, Engine)> {
    kind_command()?;
    let engine = Engine::detect(context).await?;
    let cluster = folder.kind_cluster(engine);
    let former = folder.state()?.map(|state| state.engine);
    let has_nodes = !cluster.nodes(context).await?.is_empty();
    if former.is_some() || has_nodes {
        announce(&format!("replacing cluster {}: {}", spec.name, unavailable.why()));
    }
    if let Some(former) = former.filter(|former| *former != engine) {
        drop(folder.delete_cluster(context, former).await);
    }
    if has_nodes { folder.delete_cluster(context, engine).await } else { folder.clear() }?;

    let _guard = signals::guard()?;
    let mut state = State {
        engine,
        description: spec.description(),
        ready: false,
        nodes: String::new(),
        is_simulating: spec.is_simulating,
    };
    folder.set_state(&state)?;
    // From here on, the watchdog removes what a killed process leaves.
    use_lock.watch(engine)?;
    announce(&format!("creating cluster {} ({}); later runs reuse it", spec.name, state.description));
    let began = Instant::now();
    let (config, nodes) = match create(context, spec, &cluster, lock, &folder.node_logs()).await {
        Ok(created) => created,
        Err(error) => {
            let cleanup = Context::new().with_timeout(Duration::from_mins(1));
            drop(folder.delete_cluster(&cleanup, engine).await);
            return Err(error);
        }
    };
    (state.ready, state.nodes) = (true, nodes);
    folder.set_state(&state)?;
    announce(&format!("cluster {} is ready after {}", spec.name, seconds(began.elapsed())));
    Ok((config, engine))
}
