use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::endpoint::Endpoint;
use super::{admission, conversion};
use crate::api::Collection;
use crate::manifest::Document;
use crate::state::{Scope, TestState};
use crate::timeline::{Fields, Object};
use crate::wait::Terms;
use crate::writing::Mode;
use crate::{Context, Error, ErrorKind, Manifest, Result, Wait, writing};

/// Where your own webhook server is to listen, and its certificate. From
/// [`TestNamespace::webhook_server`](crate::TestNamespace::webhook_server).
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let server = ns.webhook_server().await?;
/// let program = Program::new(["./operator", &format!("--listen={}", server.address())]);
/// ns.operator("widgets").start_program(program.arg("--cert").arg(server.cert_file()).arg("--key").arg(server.key_file())).await?;
/// server.register(Manifest::file("config/webhook")?).await
/// # }
/// ```
#[derive(Clone)]
pub struct WebhookServer {
    test: Arc<TestState>,
    endpoint: Arc<Endpoint>,
    address: SocketAddr,
    cert_file: PathBuf,
    key_file: PathBuf,
}

impl WebhookServer {
    pub(crate) async fn new(test: Arc<TestState>, context: &Context) -> Result<Self> {
        let endpoint = Endpoint::new(&test, context).await?;
        let (_, address) = endpoint.listen()?;
        let folder = test.folder()?.join(format!("webhook-{}", address.port()));
        let (cert_file, key_file) = (folder.join("tls.crt"), folder.join("tls.key"));
        std::fs::create_dir_all(folder)?;
        std::fs::write(&cert_file, endpoint.certificate.cert.pem())?;
        std::fs::write(&key_file, endpoint.certificate.signing_key.serialize_pem())?;
        Ok(Self { test, endpoint: Arc::new(endpoint), address, cert_file, key_file })
    }

    /// A free port, on an address that the API server can reach.
    #[must_use]
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The certificate, as PEM. The file is named `tls.crt`.
    #[must_use]
    pub fn cert_file(&self) -> &Path {
        &self.cert_file
    }

    /// Its key, as PEM. The file is named `tls.key`, and is in the same folder.
    #[must_use]
    pub fn key_file(&self) -> &Path {
        &self.key_file
    }

    /// Waits until your server listens. Then registers the manifest's webhook configurations, and the conversion
    /// of its CRDs, with that server in place of their Services. Returns once they are in force.
    ///
    /// The manifest's other objects are ignored.
    #[track_caller]
    pub fn register(&self, manifest: impl Into<Manifest>) -> Wait {
        let (server, manifest) = (self.clone(), manifest.into());
        Wait::new(&self.test.defaults(), async move |terms| {
            let mut documents = manifest.documents()?;
            documents.retain(|it| {
                it.body["webhooks"].is_array() || it.body["spec"]["conversion"]["strategy"] == "Webhook"
            });
            if documents.is_empty() {
                return Err(Error::new(
                    ErrorKind::Usage,
                    format!("{}: there is no webhook in it", manifest.name()),
                ));
            }
            let listens = async || Ok(tokio::net::TcpStream::connect(server.address).await.ok().map(drop));
            terms
                .context
                .poll(
                    &format!("your server to listen on {}", server.address),
                    Duration::from_millis(20),
                    listens,
                )
                .await?;
            // The rules of a configuration may be about one of the CRDs. In a cluster, configurations apply by name.
            documents.sort_by_key(|it| (it.body["webhooks"].is_array(), it.body.name().to_owned()));
            for document in documents {
                Box::pin(server.register_one(&terms, document)).await?;
            }
            Ok(())
        })
    }

    async fn register_one(&self, terms: &Terms, mut document: Document) -> Result {
        let Self { test, endpoint, address, .. } = self;
        let redirected = |shipped: &Value| {
            let url = shipped["clientConfig"]["url"].text().parse::<http::Uri>().unwrap_or_default();
            endpoint.client_config(
                address.port(),
                shipped["clientConfig"]["service"]["path"].as_str().unwrap_or(url.path()),
            )
        };
        if let Some(mut webhooks) = document.body["webhooks"].as_array().cloned() {
            for webhook in webhooks.iter_mut().filter(|webhook| webhook.is_object()) {
                webhook["clientConfig"] = redirected(webhook);
            }
            return admission::register(test, terms, endpoint, &document.kind().name, webhooks).await;
        }
        let (api, name) = (test.api.under(&terms.context), document.body.name().to_owned());
        let client_config = redirected(&document.body["spec"]["conversion"].take()["webhook"]);
        if api.get(&Collection::of("CustomResourceDefinition", ""), &name).await?.is_none() {
            writing::send(&Scope::of_test(test), terms, vec![document], &Mode::Apply).await?;
        }
        conversion::register(test, &api, &name, client_config).await
    }
}

impl fmt::Debug for WebhookServer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "WebhookServer({})", self.address)
    }
}
