//! From a spec to a working cluster, made once however many processes ask.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tracing::Instrument;

use super::create::{abandon, create};
use super::lock::{self, Access};
use super::spec::Spec;
use super::store::{Folder, State};
use super::tools::{Engine, kind_program};
use super::watchdog::Usage;
use super::{Cluster, Inner, announce, readiness};
use crate::api::{Call, connect};
use crate::explain::text::seconds;
use crate::{Context, ErrorKind, Result, names, signals};

/// How long running nodes may go without an answer, as when the API server restarts.
const RECOVERY: Duration = Duration::from_secs(90);

/// Why there is no cluster to use.
pub(super) enum Absence {
    NoState,
    HalfMade,
    Dead(&'static str),
}

impl Absence {
    pub fn why(&self) -> &'static str {
        match self {
            Self::NoState => "its state files are missing or damaged",
            Self::HalfMade => "it is only half made",
            Self::Dead(why) => why,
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
    Ok(Cluster(Arc::new(Inner {
        folder,
        config,
        kubeconfig: path,
        context: kube_context,
        engine: None,
        _usage: None,
    })))
}

fn handle(folder: Folder, config: kube::Config, engine: Engine, usage: Usage) -> Cluster {
    let kubeconfig = Some(folder.kubeconfig());
    Cluster(Arc::new(Inner {
        folder,
        config,
        kubeconfig,
        context: None,
        engine: Some(engine),
        _usage: Some(usage),
    }))
}

/// The cluster if it answers at the first try.
pub(super) async fn existing(context: &Context, folder: Folder) -> Result<Result<Cluster, Absence>> {
    let usage = Usage::begin(context, &folder).await?;
    Ok(probe(context, &folder).await?.map(|(config, engine)| handle(folder, config, engine, usage)))
}

async fn probe(context: &Context, folder: &Folder) -> Result<Result<(kube::Config, Engine), Absence>> {
    let engine = match folder.state()? {
        Some(state) if state.ready => state.engine,
        Some(_) => return Ok(Err(Absence::HalfMade)),
        None => return Ok(Err(Absence::NoState)),
    };
    let config = connect::config(Some(&folder.kubeconfig()), None).await.ok();
    let config = config.filter(|config| config.auth_info.client_key_data.is_some());
    let Some((api, config)) = config.and_then(|config| Some((connect::api(config.clone()).ok()?, config)))
    else {
        return Ok(Err(Absence::NoState));
    };
    let answers = readiness::answers(&api.under(context)).await;
    Ok(if answers { Ok((config, engine)) } else { Err(Absence::Dead("it does not answer")) })
}

/// As `probe`, but gives a cluster whose nodes still run the time to come back.
async fn examine(context: &Context, folder: &Folder) -> Result<Result<(kube::Config, Engine), Absence>> {
    let patience = Context::new().with_timeout(RECOVERY);
    let check = async || {
        let found = probe(context, folder).await?;
        let (Err(Absence::Dead(_)), Some(state), false) = (&found, folder.state()?, patience.is_done())
        else {
            return Ok(Some(found));
        };
        // A restarted node has a new address, which its certificates do not cover.
        match state.engine.node_states(context, folder).await {
            Ok(nodes) => {
                Ok((nodes != state.nodes).then_some(Err(Absence::Dead("a node has stopped or restarted"))))
            }
            // That says nothing of the nodes, unless the engine itself is down.
            Err(_) => Engine::detect(context).await.map(|_| None),
        }
    };
    context.poll("the cluster to answer", Duration::from_millis(500), check).await
}

pub(super) async fn own(context: &Context, spec: &Spec) -> Result<Cluster> {
    let folder = Folder::new(&spec.name)?;
    let mut usage = Usage::begin(context, &folder).await?;
    let (config, engine) = if let Ok(warm) = probe(context, &folder).await? {
        warm
    } else {
        let lock = wait_for_turn(context, &folder).await?;
        match examine(context, &folder).await? {
            Ok(found) => found,
            Err(absence) => {
                let span = tracing::info_span!("create_cluster", name = spec.name);
                replace(context, spec, &folder, &lock, &mut usage, &absence).instrument(span).await?
            }
        }
    };
    usage.watch(engine)?;
    Ok(handle(folder, config, engine, usage))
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
    usage: &mut Usage,
    absence: &Absence,
) -> Result<(kube::Config, Engine)> {
    kind_program()?;
    let engine = Engine::detect(context).await?;
    let former = folder.state()?.map(|state| state.engine);
    if former.is_some() || !engine.nodes(context, folder).await?.is_empty() {
        announce(&format!("replacing cluster {}: {}", spec.name, absence.why()));
    }
    if let Some(former) = former.filter(|former| *former != engine) {
        drop(former.destroy(context, folder).await);
    }
    engine.destroy(context, folder).await?;

    let _guard = signals::guard()?;
    let mut state = State { engine, description: spec.description(), ready: false, nodes: String::new() };
    folder.set_state(&state)?;
    // From here on, the watchdog removes what a killed process leaves.
    usage.watch(engine)?;
    announce(&format!("creating cluster {} ({}); later runs reuse it", spec.name, state.description));
    let began = Instant::now();
    let created = tokio::select! {
        created = create(context, spec, folder, lock, engine) => created,
        () = signals::received() => Err(signals::interrupted()),
    };
    let config = match created {
        Ok(config) => config,
        Err(error) => return Err(abandon(folder, engine, error).await),
    };
    (state.ready, state.nodes) = (true, engine.node_states(context, folder).await?);
    folder.set_state(&state)?;
    announce(&format!("cluster {} is ready after {}", spec.name, seconds(began.elapsed())));
    Ok((config, engine))
}
