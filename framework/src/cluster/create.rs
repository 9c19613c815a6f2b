//! Runs `kind create`, finishes what it makes, and clears up after a failure.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::spec::Spec;
use super::store::{self, Folder};
use super::tools::Engine;
use super::{announce, readiness, tuning, unusable};
use crate::api::{Api, Call, Collection, connect};
use crate::{Context, Error, ErrorKind, Result};

/// Asking kind for the kubeconfig takes CPU from a control plane that is starting.
const KUBECONFIG_INTERVAL: Duration = Duration::from_secs(3);

pub(super) async fn create(
    context: &Context,
    spec: &Spec,
    folder: &Folder,
    lock: &File,
    engine: Engine,
) -> Result<kube::Config> {
    let kubeconfig = folder.kubeconfig();
    let config_file = store::draft(&kubeconfig, spec.config.to_string().as_bytes())?;
    let command = engine.kind(folder, &["create", "cluster", "--retain"])?;
    let command = command.arg("--kubeconfig").arg(&kubeconfig).arg("--config").arg(config_file.path());
    let kubeadm = Arc::new(Notify::new());
    let has_begun = kubeadm.clone();
    let progress = move |line: &str| {
        let Some(step) = line.strip_prefix(" • ") else { return };
        announce(&format!(
            "  {}",
            step.trim_end_matches(|it: char| !it.is_ascii_alphanumeric() && it != ')')
        ));
        if step.starts_with("Starting control-plane") {
            has_begun.notify_one();
        }
    };
    let mut is_equipped = false;
    let meanwhile = async {
        kubeadm.notified().await;
        is_equipped = head_start(context, spec, folder, engine).await.is_ok();
        std::future::pending::<()>().await;
    };
    // An orphaned kind finds its nodes by name, so nobody may replace them until it has exited.
    tokio::select! {
        ran = command.holding(lock)?.reporting(progress).run(context) => drop(ran?),
        () = meanwhile => {}
    }

    let config = connect::config(Some(&kubeconfig), None).await?;
    let api = connect::api(config.clone())?.under(&context.with_timeout(Duration::from_mins(3)));
    if !is_equipped {
        equip(&api, spec).await?;
    }
    if spec.has_network() {
        announce("  Waiting for a pod to start and resolve a Service name");
        readiness::prove(&api).await?;
    }
    Ok(config)
}

/// Changes nothing when it is repeated.
async fn equip(api: &Api, spec: &Spec) -> Result {
    if spec.tuned {
        tuning::trim_dns(api).await?;
    }
    if spec.has_network() { readiness::create_probe(api).await } else { Ok(()) }
}

/// Equips the cluster while kind is still at work, so that the stock CoreDNS never starts and the
/// probe starts beside its replacement. It may fail or be cut off: then `create` does it again.
async fn head_start(context: &Context, spec: &Spec, folder: &Folder, engine: Engine) -> Result {
    let text = loop {
        tokio::time::sleep(KUBECONFIG_INTERVAL).await;
        if let Ok(text) = engine.kind(folder, &["get", "kubeconfig"])?.run(context).await {
            break text;
        }
    };
    let file = store::draft(&folder.kubeconfig(), text.as_bytes())?;
    let api = connect::api(connect::config(Some(file.path()), None).await?)?.under(context);
    // Until kubeadm gets this far, the server is away or refuses.
    let dns = Call::get(String::new(), Collection::of("Deployment", "kube-system").url_of("coredns"));
    let exists = || async { Ok(api.once(&dns).await.ok()) };
    context.poll("CoreDNS to be deployed", Duration::from_millis(100), exists).await?;
    equip(&api, spec).await
}

/// Saves the nodes' logs, removes the nodes, and says so in the error.
pub(super) async fn abandon(folder: &Folder, engine: Engine, error: Error) -> Error {
    let cleanup = Context::new().with_timeout(Duration::from_mins(1));
    if error.kind() == ErrorKind::Cancelled {
        drop(engine.destroy(&cleanup, folder).await);
        return error;
    }
    let logs = folder.node_logs();
    let export = async {
        if engine.nodes(&cleanup, folder).await?.is_empty() {
            return Err(unusable("no node was started"));
        }
        let _ = std::fs::remove_dir_all(&logs);
        store::make_private(&logs)?;
        let exported = engine.kind(folder, &["export", "logs"])?.arg(&logs).run(&cleanup).await;
        // It fails if any one of its commands does, having saved the rest.
        if logs.read_dir()?.next().is_some() { Ok(()) } else { exported.map(drop) }
    };
    let saved = match export.await {
        Ok(()) => format!("node logs: {}", logs.display()),
        Err(why) => format!("no node logs: {}", why.headline()),
    };
    drop(engine.destroy(&cleanup, folder).await);
    let is_full = error.findings().any(|line| line.to_lowercase().contains("no space left"));
    let advice = if is_full {
        format!("free disk space: `{} system df` shows what uses it", engine.name())
    } else {
        "run `kindtest doctor`".to_owned()
    };
    error
        .because(ErrorKind::Cluster, format!("could not create cluster {}", folder.name))
        .detail(saved)
        .advise(advice)
}
