use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Endpoint;
use super::shipped;
use crate::state::TestState;
use crate::{Context, Error, ErrorKind, Manifest, Result, Wait};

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
        std::fs::write(&cert_file, endpoint.certificate.pem())?;
        std::fs::write(&key_file, endpoint.certificate.key_pem())?;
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
            let bodies = documents.into_iter().map(|document| document.body).collect();
            Box::pin(shipped::redirect(&server.test, &terms, &server.endpoint, bodies, &|_| {
                Some(server.address.port())
            }))
            .await
        })
    }
}

impl fmt::Debug for WebhookServer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "WebhookServer({})", self.address)
    }
}
