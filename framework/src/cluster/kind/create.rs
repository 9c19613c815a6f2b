//! Runs `kind create`, makes the new cluster ready, and explains a failure.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::cluster::KindCluster;
use super::spec::Spec;
use super::volumes;
use super::{archive, readiness, simulating, taints, tuning};
use crate::api::{Api, Collection, connect};
use crate::host::messages::{announce, unusable};
use crate::host::process::Output;
use crate::host::{files, signals};
use crate::{Context, Error, ErrorKind, Result, manifest};

/// Asking kind for the kubeconfig takes CPU from a control plane that is starting.
const KUBECONFIG_INTERVAL: Duration = Duration::from_secs(3);

/// Returns its config and its nodes' states once it works. After a failure, the nodes' logs are in `node_logs`, and the caller
/// deletes the nodes.
///
/// kind inherits `lock`. Should this process be killed, kind runs on and finds its nodes by name, so
/// nobody may replace them until it has exited.
pub(crate) async fn create(
    context: &Context,
    spec: &Spec,
    cluster: &KindCluster,
    lock: &File,
    node_logs: &Path,
) -> Result<(kube::Config, String)> {
    let mut is_disk_full = false;
    let attempt = async {
        let (mut output, mut is_prepared) = run_kind(context, spec, cluster, lock).await?;
        if has_lost_race_for_network(&output) {
            (output, is_prepared) = run_kind(context, spec, cluster, lock).await?;
        }
        is_disk_full =
            [&output.stdout, &output.stderr].iter().any(|it| it.to_lowercase().contains("no space left"));
        output.success()?;
        taints::open_control_planes(context, cluster, &spec.config).await?;
        let (config, nodes, ()) = tokio::join!(
            make_ready(context, spec, cluster, is_prepared),
            cluster.node_states(context),
            preload_busybox(context, cluster)
        );
        Ok::<_, Error>((config?, nodes?))
    };
    let error = tokio::select! {
        created = attempt => match created {
            Ok(created) => return Ok(created),
            Err(error) => error,
        },
        () = signals::received() => signals::interrupted(),
    };

    if error.kind() == ErrorKind::Cancelled {
        return Err(error);
    }
    let saved = export_logs(&Context::new().with_timeout(Duration::from_mins(1)), cluster, node_logs).await;
    Err(explain(error, cluster, saved.map(|()| node_logs), is_disk_full))
}

/// When a machine's first two clusters start together, both kinds try to create Podman's network, and one
/// gives up before it has made a node. The other may not be ours, so a lock would not help.
fn has_lost_race_for_network(output: &Output) -> bool {
    output.stderr.contains("failed to ensure podman network") && output.stderr.contains("already")
}

/// Also returns whether `prepare` was done while kind ran.
async fn run_kind(
    context: &Context,
    spec: &Spec,
    cluster: &KindCluster,
    lock: &File,
) -> Result<(Output, bool)> {
    let config_file = files::temporary_beside(&cluster.kubeconfig, spec.config_file().as_bytes())?;
    let command = cluster.kind(&["create", "cluster", "--retain"])?;
    let command =
        command.arg("--kubeconfig").arg(&cluster.kubeconfig).arg("--config").arg(config_file.path());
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
    let mut is_prepared = false;
    let meanwhile = async {
        kubeadm.notified().await;
        if spec.is_simulating
            && let Err(error) = simulating::configure_admission(context, cluster).await
        {
            return error;
        }
        is_prepared = prepare_early(context, spec, cluster).await.is_ok();
        std::future::pending().await
    };
    let output = tokio::select! {
        output = command.stdin(lock.try_clone()?).on_stderr_line(progress).output(context) => output?,
        error = meanwhile => return Err(error),
    };
    Ok((output, is_prepared))
}

async fn make_ready(
    context: &Context,
    spec: &Spec,
    cluster: &KindCluster,
    is_prepared: bool,
) -> Result<kube::Config> {
    let config = connect::config(Some(&cluster.kubeconfig), None).await?;
    let api = connect::api(config.clone())?.under(&context.with_timeout(Duration::from_mins(3)));
    if !is_prepared {
        prepare(&api, spec).await?;
    }
    if spec.is_simulating {
        simulating::prepare(&api).await?;
    }
    let probe = async {
        if !spec.has_network() {
            return Ok(());
        }
        announce("  Waiting for a pod to start and resolve a Service name");
        readiness::await_probe(&api).await
    };
    tokio::try_join!(Box::pin(probe), Box::pin(volumes::tend(&api, cluster)))?;
    Ok(config)
}

/// A failure is no reason to do without the cluster, whose nodes can still pull the image.
async fn preload_busybox(context: &Context, cluster: &KindCluster) {
    if let Err(error) = archive::preload(context, cluster, manifest::BUSYBOX).await {
        announce(&format!("  {} was not loaded: {}", manifest::BUSYBOX, error.headline()));
    }
}

/// Tunes CoreDNS and creates the probe pod. Doing it twice changes nothing.
async fn prepare(api: &Api, spec: &Spec) -> Result {
    if spec.tuned {
        tuning::trim_dns(api).await?;
    }
    if spec.has_network() {
        readiness::create_probe(api, &taints::tolerations(&spec.config)).await
    } else {
        Ok(())
    }
}

/// Prepares the cluster while kind is still at work, so that the stock CoreDNS never starts and the
/// probe starts beside its replacement. If this fails or kind ends first, `make_ready` does it again.
async fn prepare_early(context: &Context, spec: &Spec, cluster: &KindCluster) -> Result {
    let text = loop {
        tokio::time::sleep(KUBECONFIG_INTERVAL).await;
        if let Ok(text) = cluster.kind(&["get", "kubeconfig"])?.run(context).await {
            break text;
        }
    };
    let file = files::temporary_beside(&cluster.kubeconfig, text.as_bytes())?;
    let api = connect::api(connect::config(Some(file.path()), None).await?)?.under(context);
    // Until kubeadm gets this far, the server is away or refuses.
    let dns = Collection::of("Deployment", "kube-system").get("coredns");
    let exists = || async { Ok(api.once(&dns).await.ok()) };
    context.poll("CoreDNS to be deployed", Duration::from_millis(100), exists).await?;
    prepare(&api, spec).await
}

async fn export_logs(context: &Context, cluster: &KindCluster, folder: &Path) -> Result {
    if cluster.nodes(context).await?.is_empty() {
        return Err(unusable("no node was started"));
    }
    let _ = std::fs::remove_dir_all(folder);
    files::make_private(folder)?;
    let exported = cluster.kind(&["export", "logs"])?.arg(folder).run(context).await;
    // kind fails if any one of its commands does, but has then saved the rest.
    if folder.read_dir()?.next().is_some() { Ok(()) } else { exported.map(drop) }
}

fn explain(error: Error, cluster: &KindCluster, node_logs: Result<&Path>, is_disk_full: bool) -> Error {
    let node_logs = match node_logs {
        Ok(folder) => format!("node logs: {}", folder.display()),
        Err(why) => format!("no node logs: {}", why.headline()),
    };
    let advice = if is_disk_full {
        format!("free disk space: `{} system df` shows what uses it", cluster.engine.name())
    } else {
        "run `kindtest doctor`".to_owned()
    };
    error
        .because(ErrorKind::Cluster, format!("could not create cluster {}", cluster.name))
        .detail(node_logs)
        .advise(advice)
}
