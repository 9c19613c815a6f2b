//! Points the webhooks and conversions that are shipped at a server on this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use kube::client::ConfigExt;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::endpoint::Endpoint;
use super::{admission, conversion};
use crate::api::Collection;
use crate::base::error::Remedy;
use crate::base::uptime;
use crate::isolation::{DEFINITION, StandIn};
use crate::proxy::Proxy;
use crate::simulation::servers;
use crate::state::{Scope, TestState};
use crate::timeline::{Fields, Object};
use crate::verdict::patience;
use crate::wait::Terms;
use crate::writing::Mode;
use crate::{Error, ErrorKind, Manifest, Result, writing};

const LOOKING: Duration = Duration::from_millis(20);
/// The API server waits no longer for a webhook.
const LONGEST_CALL: Duration = Duration::from_secs(30);

/// The ports of its pods that the API server would call.
pub(in crate::operator) fn ports(stand_in: &StandIn) -> BTreeSet<u16> {
    stand_in.callers().iter().flat_map(servers).filter_map(|service| stand_in.port_behind(service)).collect()
}

/// Returns once the operator listens, and the API server calls it.
///
/// The shipped objects stay as they are, but set aside, since many an operator writes its own authority into them. The API
/// server calls copies, which lead to a relay. That takes whatever certificate the operator has, and holds a call while
/// the operator starts again.
pub(in crate::operator) async fn serve(
    test: &Arc<TestState>,
    terms: &Terms,
    stand_in: &StandIn,
    proxy: &Arc<Proxy>,
) -> Result {
    for port in ports(stand_in) {
        await_listening(test, terms, proxy, port).await?;
    }
    // The test has stopped it, and started it again.
    if stand_in.is_served.is_raised() {
        return Ok(());
    }
    stand_in.is_served.raise();
    let (endpoint, mut relays) = (Endpoint::new(test, &terms.context).await?, BTreeMap::new());
    for port in ports(stand_in) {
        let (listener, address) = endpoint.listen()?;
        listener.set_nonblocking(true)?;
        let mut trusting = kube::Config::new(http::Uri::from_static("https://localhost"));
        trusting.accept_invalid_certs = true;
        let connector = Arc::new(trusting.rustls_client_config().map_err(Error::other)?).into();
        let relay = Relay {
            port,
            acceptor: endpoint.certificate.acceptor()?,
            connector,
            proxy: Arc::downgrade(proxy),
        };
        tokio::spawn(relay.run(TcpListener::from_std(listener)?).boxed());
        relays.insert(port, address.port());
    }
    let relay_for = |service: &Value| relays.get(&stand_in.port_behind(service)?).copied();
    redirect(test, terms, &endpoint, stand_in.callers(), &relay_for).await
}

async fn await_listening(test: &TestState, terms: &Terms, proxy: &Proxy, port: u16) -> Result {
    let up_since = std::sync::OnceLock::new();
    let listens = async || {
        if connect(port).await.is_some() {
            return Ok(Some(()));
        }
        let time = proxy.is_up().then(|| uptime::elapsed(*up_since.get_or_init(Instant::now)));
        if time.is_some_and(|time| patience::has_run_out(terms.patience.map(|patience| 2 * patience), time)) {
            let headline =
                format!("the operator does not listen on port {port}, where its shipped webhooks call it");
            return Err(Error::new(ErrorKind::Stuck, headline).advise(Remedy::ServeWebhooks));
        }
        Ok(None)
    };
    let outcome =
        terms.context.poll(&format!("the operator to listen on port {port}"), LOOKING, listens).await;
    outcome.map_err(|error| match error.kind() {
        ErrorKind::Cancelled => error,
        _ => error.details(test.included_logs(test.namespace(), |_| false)),
    })
}

async fn connect(port: u16) -> Option<TcpStream> {
    let addresses: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    TcpStream::connect(&addresses[..]).await.ok()
}

#[derive(Clone)]
struct Relay {
    /// The operator's.
    port: u16,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    proxy: Weak<Proxy>,
}

impl Relay {
    /// It ends with the namespace's thread.
    async fn run(self, listener: TcpListener) {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(self.clone().pass_on(socket).boxed());
        }
    }

    async fn pass_on(self, socket: TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let mut caller = self.acceptor.accept(socket).await.ok()?;
        let began = Instant::now();
        let socket = loop {
            match connect(self.port).await {
                Some(socket) => break socket,
                None if began.elapsed() > LONGEST_CALL => return None,
                None => tokio::time::sleep(LOOKING).await,
            }
        };
        socket.set_nodelay(true).ok()?;
        let mut operator = self.connector.connect("localhost".try_into().ok()?, socket).await.ok()?;
        self.proxy.upgrade().inspect(|proxy| proxy.note_call());
        tokio::io::copy_bidirectional(&mut caller, &mut operator).await.ok().map(drop)
    }
}

/// Registers each webhook and conversion for which `port_for` has a port of the endpoint's. That is given the reference to
/// its Service.
pub(super) async fn redirect(
    test: &Arc<TestState>,
    terms: &Terms,
    endpoint: &Endpoint,
    mut bodies: Vec<Value>,
    port_for: &(dyn Fn(&Value) -> Option<u16> + Sync),
) -> Result {
    let redirected = |shipped: &Value| {
        let (service, url) = (&shipped["clientConfig"]["service"], shipped["clientConfig"]["url"].text());
        let url = url.parse::<http::Uri>().unwrap_or_default();
        Some(endpoint.client_config(port_for(service)?, service["path"].as_str().unwrap_or(url.path())))
    };
    // The rules of a configuration may be about one of the CRDs. In a cluster, configurations apply by name.
    bodies.sort_by_key(|body| (body["webhooks"].is_array(), body.name().to_owned()));
    for mut body in bodies {
        if let Some(webhooks) = body["webhooks"].as_array() {
            let copy = |webhook: &Value| {
                let mut copy = webhook.as_object()?.clone();
                copy.insert("clientConfig".to_owned(), redirected(webhook)?);
                Some(Value::from(copy))
            };
            let copies = webhooks.iter().filter_map(copy).collect();
            Box::pin(admission::register(test, terms, endpoint, body["kind"].text(), copies)).await?;
        } else if let Some(client_config) = redirected(&body["spec"]["conversion"].take()["webhook"]) {
            let (api, name) = (test.api.under(&terms.context), body.name().to_owned());
            if api.get(&Collection::of(DEFINITION, ""), &name).await?.is_none() {
                let documents = Manifest::from(body).override_namespace().documents()?;
                Box::pin(writing::send(&Scope::of_test(test), terms, documents, &Mode::Apply)).await?;
            }
            Box::pin(conversion::register(test, &api, &name, client_config)).await?;
        }
    }
    Ok(())
}
