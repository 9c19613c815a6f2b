//! The two ways into the proxy: a client in this process, and a kubeconfig that leads to a port on loopback.

use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::message::{self, Answered, Asked};
use super::{Life, Proxy};
use crate::Result;
use crate::base::names;
use crate::base::text::secrets;

/// A port that is served until this is dropped.
pub(crate) struct Door {
    pub kubeconfig: NamedTempFile,
    _serving: AbortOnDropHandle<()>,
}

impl Proxy {
    /// It belongs to the current runtime.
    pub fn client(self: &Arc<Self>, life: Arc<Life>, namespace: &str) -> kube::Client {
        let proxy = self.clone();
        let send = move |request: http::Request<kube::client::Body>| {
            let (proxy, life) = (proxy.clone(), life.clone());
            async move { proxy.hand_over(life, message::whole(request).await?).await }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }

    /// A task of its own sees a write through, even if the operator gives up on it.
    async fn hand_over(self: Arc<Self>, life: Arc<Life>, asked: Asked) -> Answered {
        let test = self.test.clone();
        let outcome =
            test.runtime.spawn(test.recorder.secrets.over(self.answer(life.clone(), asked))).await?;
        // An operator that has crashed hears nothing more, not even of a broken connection.
        if life.ended.is_cancelled() {
            std::future::pending::<()>().await;
        }
        outcome
    }

    /// Call it on the namespace's thread.
    pub async fn open(self: &Arc<Self>, life: Arc<Life>, namespace: &str) -> Result<Door> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        // Go sends no token over plain HTTP, but every client keeps a path in the server's URL.
        let secret = names::secret()?;
        secrets::learn(&json!({"stringData": {"path": secret}}));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "kindtest",
            "clusters": [{"name": "kindtest", "cluster": {"server": format!("http://{}/{secret}", listener.local_addr()?)}}],
            "users": [{"name": "kindtest", "user": {"token": "unused"}}],
            "contexts": [{"name": "kindtest", "context": {"cluster": "kindtest", "user": "kindtest", "namespace": namespace}}],
        });
        let mut kubeconfig = NamedTempFile::new_in(self.test.folder()?)?;
        kubeconfig.write_all(config.to_string().as_bytes())?;

        let (proxy, prefix) = (self.clone(), Arc::<str>::from(format!("/{secret}")));
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(proxy.clone().serve(life.clone(), prefix.clone(), socket).boxed());
            }
        };
        Ok(Door { kubeconfig, _serving: AbortOnDropHandle::new(tokio::spawn(serve.boxed())) })
    }

    async fn serve(self: Arc<Self>, life: Arc<Life>, prefix: Arc<str>, socket: TcpStream) {
        drop(socket.set_nodelay(true));
        let service =
            hyper::service::service_fn(|request| self.clone().let_in(life.clone(), prefix.clone(), request));
        drop(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(socket), service)
                .with_upgrades()
                .await,
        );
    }

    async fn let_in(
        self: Arc<Self>,
        life: Arc<Life>,
        prefix: Arc<str>,
        mut request: http::Request<Incoming>,
    ) -> Answered {
        let url = request.uri().path_and_query().map_or("", |it| it.as_str());
        // Digests are compared, so that the time of a refusal tells nothing of the secret.
        let is_secret = |(start, _): &(&str, &str)| {
            names::fingerprint((*start).into()) == names::fingerprint((*prefix).into())
        };
        let Some((_, rest)) = url.split_at_checked(prefix.len()).filter(is_secret) else {
            return Ok(message::status(
                401,
                "this is kindtest's proxy; keep the path that the kubeconfig's server has",
            ));
        };
        *request.uri_mut() = format!("/{}", rest.trim_start_matches('/')).parse()?;
        let operators_end = hyper::upgrade::on(&mut request);
        let mut reply = self.hand_over(life.clone(), message::whole(request).await?).await?;
        if reply.status() == http::StatusCode::SWITCHING_PROTOCOLS {
            let servers_end = hyper::upgrade::on(&mut reply);
            let tunnel = async {
                let (one, other) = tokio::try_join!(operators_end, servers_end).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(one), &mut TokioIo::new(other)).await.ok()
            };
            tokio::spawn(life.ended.clone().run_until_cancelled_owned(tunnel).map(drop).boxed());
        }
        Ok(reply)
    }
}
