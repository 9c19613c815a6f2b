//! The one place that reads a kubeconfig and builds a client.

use std::path::Path;
use std::sync::{Arc, Once};

use kube::client::{Body, ClientBuilder, DynBody};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tower::util::{BoxService, MapRequestLayer};

use super::credentials::{self, Plugin};
use super::{Api, Written};
use crate::base::error::causes;
use crate::{Context, Error, ErrorKind, Result};

/// Reads `path`, or else kubectl's own files.
fn read(path: Option<&Path>) -> Result<Kubeconfig> {
    path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| unusable(path, &error))
}

fn unusable(path: Option<&Path>, error: &KubeconfigError) -> Error {
    let name = path.map_or("the default kubeconfig".into(), Path::to_string_lossy);
    // The parser quotes the file, and the file holds credentials.
    let is_syntax = matches!(error, KubeconfigError::Parse(_));
    let why = if is_syntax { "it is not a valid kubeconfig".to_owned() } else { causes(error) };
    Error::new(ErrorKind::Cluster, format!("cannot use {name}: {why}"))
}

pub(crate) async fn config(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let mut kubeconfig = read(path)?;
    // No proxy can reach this machine's loopback. A stand-in keeps kube from parsing HTTPS_PROXY.
    let direct = "http://direct.invalid/";
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        if cluster.server.as_deref().is_some_and(is_local) {
            cluster.proxy_url.get_or_insert_with(|| direct.to_owned());
        }
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| unusable(path, &error))?;
    config.proxy_url.take_if(|proxy| proxy == direct);
    Ok(config)
}

fn is_local(server: &str) -> bool {
    let uri = server.parse::<http::Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Gets the credential of an exec plugin under a deadline. Building the first client would block for it.
pub(crate) async fn log_in(context: &Context, config: &Config) -> Result {
    let Some(plugin) = Plugin::of(&config.auth_info) else { return Ok(()) };
    context.bound("the credential plugin", plugin.prepare()).await?.map_err(|why| credentials::failure(&why))
}

/// A client that belongs to the current runtime.
pub(crate) fn client(config: Config) -> Result<Client> {
    with_plugin(config, |config| builder(config).map(ClientBuilder::build))
}

/// As [`client`], noting what it writes in its default namespace.
pub(crate) fn noting_client(config: Config, written: Arc<Written>) -> Result<Client> {
    let namespace = config.default_namespace.clone();
    let note = MapRequestLayer::new(move |request: http::Request<Body>| {
        written.note(&request, &namespace);
        request
    });
    with_plugin(config, move |config| Ok(builder(config)?.with_layer(&note).build()))
}

fn with_plugin(
    config: Config,
    build: impl Fn(Config) -> Result<Client> + Send + Sync + 'static,
) -> Result<Client> {
    match Plugin::of(&config.auth_info) {
        Some(plugin) => plugin.client(config, build),
        None => build(config),
    }
}

type Service = BoxService<http::Request<Body>, http::Response<Box<DynBody>>, tower::BoxError>;

fn builder(config: Config) -> Result<ClientBuilder<Service>> {
    static PROVIDER: Once = Once::new();
    PROVIDER.call_once(install_provider);
    ClientBuilder::try_from(config).map_err(|cause| {
        let error = Error::new(ErrorKind::Cluster, format!("cannot build a client: {}", causes(&cause)));
        match cause {
            kube::Error::ProxyProtocolDisabled { protocol_feature: "kube/http-proxy", .. } => {
                error.advise("enable kindtest's feature `http-proxy`, or unset HTTPS_PROXY")
            }
            _ => error,
        }
    })
}

/// rustls panics if two providers are compiled in and none is installed. One installed earlier stays.
fn install_provider() {
    #[allow(deprecated, reason = "ring is kube's own default, and the only provider sure to be compiled in")]
    let mut provider = rustls::crypto::ring::default_provider();
    // Its first choice, P-384, takes a fifth of a test's CPU time when built without optimisation.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let _ = provider.install_default();
}

pub(crate) fn api(mut config: Config) -> Result<Api> {
    config.default_retry = false;
    client(config).map(Api::new)
}

/// A kubeconfig with that one context, whose default namespace is `namespace`.
pub(crate) fn kubeconfig_for(path: Option<&Path>, context: Option<&str>, namespace: &str) -> Result<String> {
    let mut config = read(path)?;
    config.current_context = context.map(str::to_owned).or(config.current_context);
    config.contexts.retain(|named| Some(&named.name) == config.current_context.as_ref());
    let Some(context) = config.contexts.first_mut().and_then(|named| named.context.as_mut()) else {
        return Err(Error::new(ErrorKind::Cluster, "the kubeconfig no longer has the cluster's context"));
    };
    context.namespace = Some(namespace.to_owned());
    config.clusters.retain(|named| named.name == context.cluster);
    config.auth_infos.retain(|named| Some(&named.name) == context.user.as_ref());
    Ok(serde_json::to_string_pretty(&config)?)
}
