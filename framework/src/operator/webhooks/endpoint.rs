//! An address that the API server can reach, and a certificate for it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use serde_json::{Value, json};

use crate::base::settings;
use crate::host::certificate::Certificate;
use crate::state::TestState;
use crate::{Context, Error, ErrorKind, Result};

pub(super) struct Endpoint {
    /// As the API server knows this machine.
    name: String,
    ip: IpAddr,
    pub certificate: Certificate,
}

impl Endpoint {
    pub async fn new(test: &TestState, context: &Context) -> Result<Self> {
        test.openings.can_serve_webhooks.raise();
        let settings = settings::get()?;
        let (name, ip) = match settings.webhook_address {
            Some(ip) => (ip.to_string(), ip),
            None if test.cluster().is_own() => match test.cluster().gateway(context).await? {
                (ip, _) if TcpListener::bind((ip, 0)).is_ok() => (ip.to_string(), ip),
                // The engine's network is in a virtual machine or a namespace of its own.
                (_, alias) => (alias.to_owned(), behind(alias)),
            },
            None => {
                let error =
                    Error::new(ErrorKind::Usage, "it is not known how a named cluster reaches this machine");
                return Err(error.advise("set KINDTEST_WEBHOOK_ADDRESS to an address of this machine that its API server can reach"));
            }
        };
        let name = settings.webhook_host.clone().unwrap_or(name);
        Ok(Self { certificate: Certificate::new(&[&name])?, name, ip })
    }

    /// Opens a free port on that one address.
    pub fn listen(&self) -> Result<(TcpListener, SocketAddr)> {
        let cannot = |error| Error::new(ErrorKind::Usage, format!("cannot listen on {}: {error}", self.ip));
        let listener = TcpListener::bind((self.ip, 0)).map_err(cannot)?;
        let address = listener.local_addr()?;
        Ok((listener, address))
    }

    /// The `clientConfig` of a webhook at that port.
    pub fn client_config(&self, port: u16, path: &str) -> Value {
        let name = if self.name.contains(':') { format!("[{}]", self.name) } else { self.name.clone() };
        json!({"url": format!("https://{name}:{port}{path}"), "caBundle": self.certificate.bundle()})
    }
}

/// The address to which the engine's name for this machine leads. Rootless Podman on Linux never reaches the loopback.
fn behind(alias: &str) -> IpAddr {
    // Connecting a datagram socket sends nothing. It only chooses the address by which this machine reaches others.
    let outward = || {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    let is_rootless_podman = cfg!(target_os = "linux") && alias == "host.containers.internal";
    is_rootless_podman.then(outward).flatten().unwrap_or(Ipv4Addr::LOCALHOST.into())
}
