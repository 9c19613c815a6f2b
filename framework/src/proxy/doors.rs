//! The two ways into the proxy: a client in this process, and a kubeconfig that leads to a port on loopback.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures::FutureExt;
use http::header::AUTHORIZATION;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::message::{self, Answered, Asked};
use super::request::Request;
use super::{Life, Proxy};
use crate::Result;
use crate::base::names;
use crate::base::text::secrets;
use crate::host::certificate::Certificate;

/// A port that is served until this is dropped. To a client it looks like an API server.
pub(crate) struct Door {
    pub kubeconfig: NamedTempFile,
    pub address: SocketAddr,
    pub token: String,
    pub certificate: Certificate,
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

    /// For a test's own use. It belongs to the current runtime, and outlives the test: only the requests that concern
    /// teardown, an install or which kinds exist take the way through the test's thread.
    pub fn tests_client(self: &Arc<Self>) -> kube::Client {
        let (direct, proxy) = (self.test.client(), Arc::downgrade(self));
        let send = move |http: http::Request<kube::client::Body>| {
            let (direct, proxy) = (direct.clone(), proxy.upgrade());
            let concerns_others = |request: Request| {
                let is_outside = request.namespace.as_deref() != Some(direct.default_namespace());
                (request.stores() && (is_outside || request.custom_kind().is_some()))
                    || (request.is_about_definitions() && request.verb != "watch")
            };
            let is_for_proxy = Request::of(http.method(), http.uri())
                .map_or(http.uri().path().starts_with("/apis"), concerns_others);
            async move {
                match proxy.filter(|proxy| is_for_proxy && !proxy.test.closed.is_cancelled()) {
                    Some(proxy) => proxy.hand_over(Arc::default(), message::whole(http).await?).await,
                    None => Ok(direct.send(http).await?.map(message::streamed)),
                }
            }
        };
        kube::Client::new(tower::service_fn(send), self.test.namespace())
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

    pub fn open(self: &Arc<Self>, life: Arc<Life>, namespace: &str) -> Result<Door> {
        let _on_the_tests_thread = self.test.runtime.enter();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let certificate = Certificate::new(&["127.0.0.1", "localhost"])?;
        let token = names::secret()?;
        self.test.recorder.secrets.within(|| secrets::learn(&json!({"stringData": {"token": token}})));
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority-data": certificate.bundle()});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "kindtest",
            "clusters": [{"name": "kindtest", "cluster": cluster}],
            "users": [{"name": "kindtest", "user": {"token": token}}],
            "contexts": [{"name": "kindtest", "context": {"cluster": "kindtest", "user": "kindtest", "namespace": namespace}}],
        });
        let mut kubeconfig = NamedTempFile::new_in(self.test.folder()?)?;
        kubeconfig.write_all(config.to_string().as_bytes())?;

        let entrance = Entrance { proxy: self.clone(), life, tls: certificate.acceptor()?, key: key(&token) };
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(entrance.clone().serve(socket).boxed());
            }
        };
        let serving = AbortOnDropHandle::new(tokio::spawn(serve.boxed()));
        Ok(Door { kubeconfig, address, token, certificate, _serving: serving })
    }
}

/// Digests are compared, so that the time of a refusal tells nothing of the token.
fn key(token: &str) -> String {
    names::fingerprint(token.into())
}

/// What the connections to one door share.
#[derive(Clone)]
struct Entrance {
    proxy: Arc<Proxy>,
    life: Arc<Life>,
    tls: TlsAcceptor,
    key: String,
}

impl Entrance {
    async fn serve(self, socket: TcpStream) {
        drop(socket.set_nodelay(true));
        let Ok(stream) = self.tls.accept(socket).await else { return };
        let service = hyper::service::service_fn(|request| self.clone().let_in(request));
        let server = hyper::server::conn::http1::Builder::new();
        drop(server.serve_connection(TokioIo::new(stream), service).with_upgrades().await);
    }

    async fn let_in(self, mut request: http::Request<Incoming>) -> Answered {
        let Self { proxy, life, .. } = &self;
        let authorization = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = authorization.and_then(|value| value.split_once(' ')).map(|(_, token)| token.to_owned());
        let is_admitted = match token {
            Some(token) if key(&token) == self.key => true,
            Some(token) => proxy.act_as_holder(&token, request.headers_mut()).await?,
            None => false,
        };
        if !is_admitted {
            return Ok(message::status(
                401,
                "this is kindtest's proxy, which takes only the token of its kubeconfig",
            ));
        }
        let clients_end = hyper::upgrade::on(&mut request);
        let mut reply = proxy.clone().hand_over(life.clone(), message::whole(request).await?).await?;
        if reply.status() == http::StatusCode::SWITCHING_PROTOCOLS {
            let servers_end = hyper::upgrade::on(&mut reply);
            let tunnel = async {
                let (one, other) = tokio::try_join!(clients_end, servers_end).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(one), &mut TokioIo::new(other)).await.ok()
            };
            tokio::spawn(life.ended.clone().run_until_cancelled_owned(tunnel).map(drop).boxed());
        }
        Ok(reply)
    }
}
