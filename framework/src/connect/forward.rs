//! Connections into a pod, through the API server.

use std::net::{Ipv4Addr, SocketAddr};

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::client::UpgradeConnectionError;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::state::Scope;
use crate::{Error, ErrorKind, Result};

/// A local port that leads to a pod's or a Service's, until this is dropped.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(pod: PodHandle) -> kindtest::Result {
/// let forward = pod.port_forward(6379).await?;
/// let connection = std::net::TcpStream::connect(forward.address())?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct PortForward {
    address: SocketAddr,
    _serving: AbortOnDropHandle<()>,
}

impl PortForward {
    /// Where to connect, on 127.0.0.1.
    #[must_use]
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// One connection to a port of a pod.
pub(crate) struct Tunnel {
    pub stream: DuplexStream,
    /// What the kubelet says if it cannot connect.
    pub failure: BoxFuture<'static, Option<String>>,
    forwarder: Portforwarder,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

pub(crate) async fn open(scope: &Scope, pod: &str, port: u16) -> Result<Tunnel> {
    let pods = kube::Api::<Pod>::namespaced(scope.api.client.clone(), &scope.namespace);
    let mut forwarder =
        pods.portforward(pod, &[port]).await.map_err(|error| match error {
            kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => {
                let kind =
                    if matches!(status.as_u16(), 401 | 403) { ErrorKind::Forbidden } else { ErrorKind::Api };
                Error::new(kind, format!("could not create pods/portforward for pod {pod}: {status}"))
                    .answered(status.as_u16(), "", "")
            }
            error => error.into(),
        })?;
    let stream = forwarder
        .take_stream(port)
        .ok_or_else(|| Error::new(ErrorKind::Api, format!("port {port} was not forwarded")))?;
    let failure = OptionFuture::from(forwarder.take_error(port));
    Ok(Tunnel { stream, failure: Box::pin(async { failure.await.flatten() }), forwarder })
}

/// Opens a free local port, and a tunnel for each connection to it.
pub(crate) async fn listen<F>(connect: impl Fn() -> F + Send + 'static) -> Result<PortForward>
where
    F: Future<Output = Result<Tunnel>> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let serve = async move {
        let mut connections = JoinSet::new();
        while let Ok((mut local, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let tunnel = connect();
            connections.spawn(
                async move {
                    if let Ok(mut tunnel) = tunnel.await {
                        let _ = tokio::io::copy_bidirectional(&mut local, &mut tunnel.stream).await;
                    }
                }
                .boxed(),
            );
        }
    };
    Ok(PortForward { address, _serving: AbortOnDropHandle::new(tokio::spawn(serve.boxed())) })
}
