//! Runs a kubeconfig's exec plugin once for the whole process, and again when its credential expires.
//! kube would run it three times for each client, and a test has several.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HeaderValue};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::client::{AuthError, Body};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};

use crate::base::settings;
use crate::base::sync::locked;
use crate::base::text::last_lines;
use crate::timeline::Fields;
use crate::{Error, ErrorKind, Result};

/// A token must still be valid when its request arrives.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct Plugin {
    config: ExecConfig,
    /// Held while the plugin runs, so that all who wait share one run.
    turn: Mutex<()>,
    latest: Mutex<Option<Arc<Credential>>>,
}

struct Credential {
    header: Option<HeaderValue>,
    /// With its key, as PEM.
    certificate: Option<(String, String)>,
    expiry: Option<Timestamp>,
}

impl Credential {
    /// Takes the plugin's place in a client's settings.
    fn put_into(&self, mut config: kube::Config) -> kube::Config {
        config.auth_info.exec = None;
        if let Some((certificate, key)) = &self.certificate {
            config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        config
    }
}

/// `why` is a headline, and then what the plugin printed.
pub(super) fn failure(why: &str) -> Error {
    Error::new(ErrorKind::Cluster, why)
        .advise("log in again, and check that kubectl works with this kubeconfig")
}

impl Plugin {
    /// `None` also where the user has another credential, which comes first.
    pub fn of(user: &AuthInfo) -> Option<Arc<Self>> {
        static ALL: Mutex<Vec<(Value, Arc<Plugin>)>> = Mutex::new(Vec::new());
        let has_other = user.token.is_some() || user.token_file.is_some() || user.password.is_some();
        let config = user.exec.as_ref().filter(|_| !has_other && user.auth_provider.is_none())?;
        let (key, mut all) = (json!([config, config.cluster]), locked(&ALL));
        if let Some((_, plugin)) = all.iter().find(|(known, _)| *known == key) {
            return Some(plugin.clone());
        }
        let plugin =
            Arc::new(Self { config: config.clone(), turn: Mutex::default(), latest: Mutex::default() });
        all.push((key, plugin.clone()));
        Some(plugin)
    }

    /// A client that adds the current token to each request. `build` makes one that has no plugin from its settings,
    /// and is called again whenever the plugin gives another certificate.
    pub fn client(
        self: Arc<Self>,
        config: kube::Config,
        build: impl Fn(kube::Config) -> Result<kube::Client> + Send + Sync + 'static,
    ) -> Result<kube::Client> {
        let (namespace, runtime) = (config.default_namespace.clone(), tokio::runtime::Handle::current());
        let latest = Mutex::new(None);
        let client_for = Arc::new(move |credential: &Credential| -> Result<kube::Client> {
            let mut latest = locked(&latest);
            if let Some((_, client)) =
                latest.as_ref().filter(|(certificate, _)| *certificate == credential.certificate)
            {
                return Ok(kube::Client::clone(client));
            }
            // A client dies with the runtime that has made it, and the caller's may end first.
            let _runtime = runtime.enter();
            let client = build(credential.put_into(config.clone()))?;
            *latest = Some((credential.certificate.clone(), client.clone()));
            Ok(client)
        });
        client_for(&*self.credential().map_err(|why| failure(&why))?)?;
        let send = move |mut request: http::Request<Body>| {
            let (plugin, client_for) = (self.clone(), client_for.clone());
            async move {
                let credential = plugin
                    .clone()
                    .fetch()
                    .await
                    .map_err(|why| kube::Error::Auth(AuthError::AuthExec(why)))?;
                request.headers_mut().extend(credential.header.clone().map(|header| (AUTHORIZATION, header)));
                let client = client_for(&credential)
                    .map_err(|error| kube::Error::Auth(AuthError::AuthExec(error.headline().to_owned())))?;
                let response = client.send(request).await?;
                // A token can be revoked before it expires.
                if response.status() == 401 {
                    locked(&plugin.latest).take_if(|latest| Arc::ptr_eq(latest, &credential));
                }
                Ok::<_, kube::Error>(response)
            }
        };
        Ok(kube::Client::new(tower::service_fn(send), namespace))
    }

    /// Runs the plugin if need be, without blocking the runtime.
    pub async fn prepare(self: Arc<Self>) -> Result<(), String> {
        self.fetch().await.map(drop)
    }

    async fn fetch(self: Arc<Self>) -> Result<Arc<Credential>, String> {
        if let Some(credential) = self.fresh() {
            return Ok(credential);
        }
        // Not `spawn_blocking`: a runtime waits for that when it is dropped.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let run = move || drop(sender.send(self.credential()));
        std::thread::Builder::new().spawn(run).map_err(|error| error.to_string())?;
        receiver.await.map_err(|error| error.to_string())?
    }

    fn fresh(&self) -> Option<Arc<Credential>> {
        locked(&self.latest)
            .clone()
            .filter(|it| it.expiry.is_none_or(|expiry| Timestamp::now() + MARGIN < expiry))
    }

    fn credential(&self) -> Result<Arc<Credential>, String> {
        let _turn = locked(&self.turn);
        if let Some(credential) = self.fresh() {
            return Ok(credential);
        }
        // Its arguments, its variables and its standard output can all hold secrets, and are never shown.
        let program = self.config.command.as_deref().unwrap_or_default();
        let credential = run(program, &self.config).and_then(|output| parse(&output));
        let credential =
            Arc::new(credential.map_err(|why| format!("the credential plugin `{program}` {why}"))?);
        Ok(locked(&self.latest).insert(credential).clone())
    }
}

/// Unlike other programs, it stays in this process group and keeps the terminal, where it may ask for a login.
fn run(program: &str, config: &ExecConfig) -> Result<Vec<u8>, String> {
    let interactive =
        config.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut info = json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if config.provide_cluster_info {
        info["spec"]["cluster"] = json!(config.cluster);
    }
    let command =
        duct::cmd(program, config.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
    let variables = config.env.iter().flatten().filter_map(|it| Some((it.get("name")?, it.get("value")?)));
    let command = variables.fold(command, |command, (name, value)| command.env(name, value));
    let command = if interactive { command } else { command.stdin_null() };
    let command = if std::io::stderr().is_terminal() { command } else { command.stderr_capture() };
    let hint = config.install_hint.as_deref().unwrap_or_default();
    let running = command
        .stdout_capture()
        .unchecked()
        .start()
        .map_err(|error| format!("cannot be run: {error}\n{hint}"))?;
    let limit = settings::scaled(settings::get().map_err(|error| error.to_string())?.timeout);
    let Some(output) = running.wait_timeout(limit).map_err(|error| format!("cannot be awaited: {error}"))?
    else {
        let _ = running.kill();
        return Err(format!("gave no answer in {}", crate::base::text::seconds(limit)));
    };
    if output.status.success() {
        return Ok(output.stdout.clone());
    }
    let printed = String::from_utf8_lossy(&output.stderr);
    let lines = last_lines(&printed, 10).map(|line| format!("| {line}"));
    Err(std::iter::once(format!("failed with {}", output.status)).chain(lines).collect::<Vec<_>>().join("\n"))
}

/// client-go takes YAML too.
fn parse(output: &[u8]) -> Result<Credential, String> {
    let answer: Value = serde_saphyr::from_slice(output).unwrap_or_default();
    let field = |name: &str| Some(answer["status"][name].text().to_owned()).filter(|text| !text.is_empty());
    let header = field("token").map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
    let mut header = header.map_err(|_| "printed a token that no request can carry")?;
    if let Some(header) = &mut header {
        header.set_sensitive(true);
    }
    let certificate = field("clientCertificateData").zip(field("clientKeyData"));
    if header.is_none() && certificate.is_none() {
        return Err("printed no ExecCredential with a token or a certificate".to_owned());
    }
    let expiry = field("expirationTimestamp").map(|time| time.parse()).transpose();
    Ok(Credential {
        header,
        certificate,
        expiry: expiry.map_err(|_| "printed an invalid expirationTimestamp")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugin(script: &str) -> Arc<Plugin> {
        let user = json!({"exec": {"command": "sh", "args": ["-c", script], "interactiveMode": "Never"}});
        Plugin::of(&serde_json::from_value(user).unwrap()).unwrap()
    }

    fn config() -> kube::Config {
        kube::Config::new(http::Uri::from_static("https://127.0.0.1:1"))
    }

    #[tokio::test]
    async fn a_client_gets_each_new_certificate() {
        let script = r#"echo "status: {clientCertificateData: c$$, clientKeyData: k, expirationTimestamp: '2001-01-01T00:00:00Z'}""#;
        let echoing = |config: kube::Config| {
            let certificate = config.auth_info.client_certificate_data.unwrap();
            let echo = move |_| {
                std::future::ready(
                    http::Response::builder().header("certificate", &certificate).body(Body::empty()),
                )
            };
            Ok(kube::Client::new(tower::service_fn(echo), "default"))
        };
        let client = plugin(script).client(config(), echoing).unwrap();
        let used = async || {
            client.send(http::Request::new(Body::empty())).await.unwrap().headers()["certificate"].clone()
        };
        assert_ne!(used().await, used().await);
    }

    #[rstest::rstest]
    #[case::lasting("2999-01-01T00:00:00Z", 200, true)]
    #[case::no_expiry("", 200, true)]
    #[case::expired("2001-01-01T00:00:00Z", 200, false)]
    #[case::revoked("2998-01-01T00:00:00Z", 401, false)]
    #[tokio::test]
    async fn clients_share_a_token_while_it_is_valid(
        #[case] expiry: &str,
        #[case] code: u16,
        #[case] is_shared: bool,
    ) {
        let script = format!(r#"echo "status: {{token: t$$, expirationTimestamp: '{expiry}'}}""#);
        let token_sent = async || {
            let echo = tower::service_fn(move |request: http::Request<Body>| async move {
                let token = request.headers()[AUTHORIZATION].clone();
                http::Response::builder().status(code).header("token", token).body(Body::empty())
            });
            let client =
                plugin(&script).client(config(), move |_| Ok(kube::Client::new(echo, "default"))).unwrap();
            client.send(http::Request::new(Body::empty())).await.unwrap().headers()["token"].clone()
        };
        assert_eq!(token_sent().await == token_sent().await, is_shared);
    }

    #[rstest::rstest]
    #[case("echo hunter2; exit 3", "failed with exit status: 3")]
    #[case("echo hunter2", "printed no ExecCredential")]
    #[case("echo 'status: {token: hunter2, expirationTimestamp: soon}'", "invalid expirationTimestamp")]
    fn a_failure_quotes_no_secret(#[case] script: &str, #[case] expected: &str) {
        let why = plugin(script).credential().err().unwrap();
        assert!(why.contains(expected) && !why.contains("hunter2"), "{why}");
    }
}
