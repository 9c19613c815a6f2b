//! The commands that act on one cluster's nodes.

use std::path::PathBuf;

use super::engine::{Engine, PROVIDER, kind_command};
use crate::host::files;
use crate::host::process::Command;
use crate::{Context, Result};

/// What kind and the engine need to know of a cluster. It need not exist.
pub(crate) struct KindCluster {
    pub engine: Engine,
    pub name: String,
    pub kubeconfig: PathBuf,
}

impl KindCluster {
    /// `kind WORDS --name NAME`, kept away from the user's own kubeconfig.
    pub(super) fn kind(&self, words: &[&str]) -> Result<Command> {
        let command = kind_command()?.args(words).args(["--name", &self.name]);
        Ok(command.env(PROVIDER, self.engine.name()).env("KUBECONFIG", &self.kubeconfig))
    }

    /// containerd's own client, inside a node.
    pub(super) fn ctr(&self, node: &str) -> Command {
        self.engine.command().args(["exec", node, "ctr", "-n", "k8s.io"])
    }

    /// The names of its containers, stopped ones too.
    pub async fn nodes(&self, context: &Context) -> Result<Vec<String>> {
        let filter = format!("label=io.x-k8s.kind.cluster={}", self.name);
        let listing =
            self.engine.command().args(["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"]);
        let mut nodes: Vec<_> = listing.run(context).await?.lines().map(str::to_owned).collect();
        nodes.sort();
        Ok(nodes)
    }

    /// Without the load balancer that stands before several control planes.
    pub(super) async fn kubernetes_nodes(&self, context: &Context) -> Result<Vec<String>> {
        let mut nodes = self.nodes(context).await?;
        nodes.retain(|node| !node.ends_with("load-balancer"));
        Ok(nodes)
    }

    /// The control plane that every cluster has.
    pub(super) fn first_node(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    /// A text that changes when any node is stopped, paused or restarted.
    pub async fn node_states(&self, context: &Context) -> Result<String> {
        let nodes = self.nodes(context).await?;
        if nodes.is_empty() {
            return Ok(String::new());
        }
        let format = "{{.State.Running}} {{.State.Paused}} {{.State.StartedAt}}";
        self.engine.command().args(["inspect", "--format", format]).args(nodes).run(context).await
    }

    /// Sends SIGKILL to every process of a pod's container, without the kubelet's knowledge.
    pub async fn kill_container(&self, context: &Context, node: &str, runtime_id: &str) -> Result {
        let kill = ["tasks", "kill", "--signal", "SIGKILL", "--all", runtime_id];
        self.ctr(node).args(kill).run(context).await.map(drop)
    }

    /// A signal only asks for that. On a busy node the container can run on for a while.
    pub async fn await_container_end(&self, context: &Context, node: &str, runtime_id: &str) -> Result {
        let has_ended = async || {
            let tasks = self.ctr(node).args(["tasks", "list"]).run(context).await?;
            Ok(tasks
                .lines()
                .all(|task| !task.starts_with(runtime_id) || task.contains("STOPPED"))
                .then_some(()))
        };
        context.poll("a killed container to end", std::time::Duration::from_millis(20), has_ended).await
    }

    /// Kills all that is left of a pod. Without its sandbox, no container of it can start. Returns whether it has ended,
    /// which it has not while the kubelet is yet to make the sandbox.
    pub async fn kill_sandbox(&self, context: &Context, node: &str, pod_uid: &str) -> Result<bool> {
        // It is one script because each `exec` takes a quarter of a second, and after a signal there are few to spare.
        let script = ["exec", node, "sh", "-c", include_str!("kill_pod.sh"), "sh", pod_uid];
        Ok(self.engine.command().args(script).run(context).await?.trim() == "ended")
    }

    /// The gateway of its nodes' network, and the engine's name for the machine where that is not one of its addresses.
    pub async fn gateway(&self, context: &Context) -> Result<(std::net::IpAddr, &'static str)> {
        let format = "{{range .NetworkSettings.Networks}}{{.Gateway}} {{end}}";
        let printed = self
            .engine
            .command()
            .args(["inspect", "--format", format, &format!("{}-control-plane", self.name)])
            .run(context)
            .await?;
        let alias =
            if self.engine.name() == "docker" { "host.docker.internal" } else { "host.containers.internal" };
        let gateway = printed.split_whitespace().find_map(|word| word.parse().ok());
        Ok((
            gateway.ok_or_else(|| {
                crate::Error::new(crate::ErrorKind::Cluster, "the nodes' network has no gateway")
            })?,
            alias,
        ))
    }

    /// Removes its nodes, if it has any.
    pub async fn delete(&self, context: &Context) -> Result {
        let nodes = self.nodes(context).await?;
        if nodes.is_empty() {
            return Ok(());
        }
        // Podman would give each node ten seconds to shut down. Killing one that has stopped fails.
        drop(self.engine.command().arg("kill").args(nodes).run(context).await);
        // kind needs the kubeconfig's folder, and would fail on a kubeconfig that is damaged.
        files::make_private(self.kubeconfig.parent().unwrap_or(&self.kubeconfig))?;
        let _ = std::fs::remove_file(&self.kubeconfig);
        self.kind(&["delete", "cluster"])?
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .run(context)
            .await
            .map(drop)
    }
}
