//! From a spec to a working cluster, made once however many processes ask.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
use tracing::Instrument;

use super::handle::Cluster;
use super::kind::create::create;
use super::kind::engine::{Engine, kind_command};
use super::kind::readiness;
use super::kind::spec::Spec;
use super::messages::announce;
use super::sharing::folder::{Folder, State};
use super::sharing::lock::{self, Access};
use super::sharing::use_lock::UseLock;
use crate::api::{Call, connect};
use crate::explain::text::seconds;
use crate::{Context, ErrorKind, Result, names, signals};

/// How long running nodes may go without an answer, as when the API server restarts.
const RECOVERY: Duration = Duration::from_secs(90);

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

pub(super) async fn named(
    context: &Context,
    path: Option<PathBuf>,
    kube_context: Option<String>,
) -> Result<Cluster> {
    let path = path.map(|path| std::path::absolute(&path).unwrap_or(path));
    // As with KINDTEST_KUBECONFIG=$(kindtest kubeconfig). The watchdog must know of this use too.
    if let Some(own) =
        Folder::all()?.into_iter().find(|own| Some(own.kubeconfig()) == path && kube_context.is_none())
        && let Ok(cluster) = existing(context, own).await?
    {
        return Ok(cluster);
    }
    let config = connect::config(path.as_deref(), kube_context.as_deref()).await?;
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

async fn probe(context: &Context, folder: &Folder) -> Result<Result<(kube::Config, Engine), Unavailable>> {
    let engine = match folder.state()? {
        Some(state) if state.ready => state.engine,
        Some(_) => return Ok(Err(Unavailable::HalfMade)),
        None => return Ok(Err(Unavailable::NoState)),
    };
    let config = connect::config(Some(&folder.kubeconfig()), None).await.ok();
    let config = config.filter(|config| config.auth_info.client_key_data.is_some());
    let Some((api, config)) = config.and_then(|config| Some((connect::api(config.clone()).ok()?, config)))
    else {
        return Ok(Err(Unavailable::NoState));
    };
    let answers = readiness::answers(&api.under(context)).await;
    Ok(if answers { Ok((config, engine)) } else { Err(Unavailable::NoAnswer) })
}

/// As `probe`, but gives a cluster whose nodes still run the time to come back.
async fn examine(context: &Context, folder: &Folder) -> Result<Result<(kube::Config, Engine), Unavailable>> {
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
    context.poll("the cluster to answer", Duration::from_millis(500), check).await
}

pub(super) async fn own(context: &Context, spec: &Spec) -> Result<Cluster> {
    let folder = Folder::new(&spec.name)?;
    let mut use_lock = UseLock::acquire(context, &folder).await?;
    let (config, engine) = if let Ok(warm) = probe(context, &folder).await? {
        warm
    } else {
        let lock = wait_for_turn(context, &folder).await?;
        match examine(context, &folder).await? {
            Ok(found) => found,
            Err(unavailable) => {
                let span = tracing::info_span!("create_cluster", name = spec.name);
                replace(context, spec, &folder, &lock, &mut use_lock, &unavailable).instrument(span).await?
            }
        }
    };
    use_lock.watch(engine)?;
    Ok(Cluster::own(folder, config, engine, use_lock))
}

async fn wait_for_turn(context: &Context, folder: &Folder) -> Result<File> {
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
    if former.is_some() || !cluster.nodes(context).await?.is_empty() {
        announce(&format!("replacing cluster {}: {}", spec.name, unavailable.why()));
    }
    if let Some(former) = former.filter(|former| *former != engine) {
        drop(folder.delete_cluster(context, former).await);
    }
    folder.delete_cluster(context, engine).await?;

    let _guard = signals::guard()?;
    let mut state = State { engine, description: spec.description(), ready: false, nodes: String::new() };
    folder.set_state(&state)?;
    // From here on, the watchdog removes what a killed process leaves.
    use_lock.watch(engine)?;
    announce(&format!("creating cluster {} ({}); later runs reuse it", spec.name, state.description));
    let began = Instant::now();
    let config = match create(context, spec, &cluster, lock, &folder.node_logs()).await {
        Ok(config) => config,
        Err(error) => {
            let cleanup = Context::new().with_timeout(Duration::from_mins(1));
            drop(folder.delete_cluster(&cleanup, engine).await);
            return Err(error);
        }
    };
    (state.ready, state.nodes) = (true, cluster.node_states(context).await?);
    folder.set_state(&state)?;
    announce(&format!("cluster {} is ready after {}", spec.name, seconds(began.elapsed())));
    Ok((config, engine))
}
