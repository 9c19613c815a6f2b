//! An address that the API server can reach, and a certificate for it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::base::settings;
use crate::state::TestState;
use crate::{Context, Error, ErrorKind, Result};

pub(super) struct Endpoint {
    /// As the API server knows this machine.
    name: String,
    ip: IpAddr,
    pub certificate: rcgen::CertifiedKey<rcgen::KeyPair>,
}

impl Endpoint {
    pub async fn new(test: &TestState, context: &Context) -> Result<Self> {
        test.openings.can_serve_webhooks.raise();
        let (name, ip) = match settings::get()?.webhook_address {
            Some(ip) => (ip.to_string(), ip),
            None if test.cluster().is_own() => match test.cluster().gateway(context).await? {
                (ip, _) if TcpListener::bind((ip, 0)).is_ok() => (ip.to_string(), ip),
                // The engine's network is in a virtual machine or a namespace of its own.
                (_, alias) => (alias.to_owned(), Ipv4Addr::LOCALHOST.into()),
            },
            None => {
                let error =
                    Error::new(ErrorKind::Usage, "it is not known how a named cluster reaches this machine");
                return Err(error.advise("set KINDTEST_WEBHOOK_ADDRESS to an address of this machine that its API server can reach"));
            }
        };
        let certificate = rcgen::generate_simple_self_signed([name.clone()])
            .map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        Ok(Self { name, ip, certificate })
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
        json!({"url": format!("https://{name}:{port}{path}"), "caBundle": BASE64_STANDARD.encode(self.certificate.cert.pem())})
    }
}
