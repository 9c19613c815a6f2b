//! A Helm that knows the user's repositories and logins, and writes to none of the user's files.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::host::process::Command;
use crate::manifest::{plain_yaml, read_file};
use crate::timeline::Fields;
use crate::{Context, ErrorKind, Result};

/// One that is not among the user's own.
#[derive(Clone)]
pub(crate) struct Repository {
    pub name: String,
    pub url: String,
    /// For `helm repo add`, or for `helm registry login`.
    pub arguments: Vec<String>,
}

impl Repository {
    /// Whether a dependency's `repository` means this one.
    pub(super) fn is(&self, wanted: &str) -> bool {
        let (url, wanted) = (self.url.trim_end_matches('/'), wanted.trim_end_matches('/'));
        wanted == url
            || (url.starts_with("oci://") && wanted.starts_with(&format!("{url}/")))
            || wanted.strip_prefix('@').or(wanted.strip_prefix("alias:")) == Some(&self.name)
    }
}

pub(super) struct Repositories {
    folder: PathBuf,
    /// The entries of the user's `repositories.yaml`.
    known: Vec<Value>,
    plugins: String,
}

impl Repositories {
    pub async fn of_user(context: &Context, private: &Path) -> Result<Self> {
        let printed = Command::new("helm", ErrorKind::Usage).arg("env").run(context).await?;
        let pairs = printed.lines().filter_map(|line| line.split_once('='));
        let variables: HashMap<_, _> = pairs.map(|(name, value)| (name, value.trim_matches('"'))).collect();
        let path = |name: &str| Path::new(variables.get(name).copied().unwrap_or_default());
        let folder = private.join("helm");
        std::fs::create_dir_all(&folder)?;
        if path("HELM_REGISTRY_CONFIG").is_file() {
            std::fs::copy(path("HELM_REGISTRY_CONFIG"), folder.join("registry.json"))?;
        }
        // The file holds passwords, so a parser's complaint is not shown. Helm then says which repository it lacks.
        let list = read_file(path("HELM_REPOSITORY_CONFIG"))
            .and_then(|text| plain_yaml("", &text))
            .unwrap_or_default();
        Ok(Self {
            folder,
            known: list["repositories"].items().to_vec(),
            plugins: path("HELM_PLUGINS").display().to_string(),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.known.iter().any(|it| it["name"] == name)
    }

    /// Lets Helm know only these, since it refreshes all that it knows. Each is a URL, `@name` or `alias:name`.
    pub fn choose(&self, wanted: &[&str]) -> Result {
        let mut chosen = Vec::new();
        for (number, wanted) in wanted.iter().enumerate() {
            let name = wanted.strip_prefix('@').or(wanted.strip_prefix("alias:"));
            let is_it = |it: &&Value| {
                it["name"].as_str() == name
                    || it["url"].text().trim_end_matches('/') == wanted.trim_end_matches('/')
            };
            let has_index =
                wanted.contains("://") && !wanted.starts_with("file://") && !wanted.starts_with("oci://");
            let new = || has_index.then(|| json!({"name": format!("kindtest-{number}"), "url": wanted}));
            let entry = self.known.iter().find(is_it).cloned().or_else(new);
            chosen.extend(entry.filter(|it| {
                !chosen.iter().any(|other: &Value| other["url"] == it["url"] && name.is_none())
            }));
        }
        Ok(std::fs::write(
            self.folder.join("repositories.yaml"),
            json!({"repositories": chosen}).to_string(),
        )?)
    }

    /// Call it after `choose`.
    pub async fn add(&self, context: &Context, Repository { name, url, arguments }: &Repository) -> Result {
        let (command, place) = match url.strip_prefix("oci://") {
            Some(_) if arguments.is_empty() => return Ok(()),
            Some(registry) => {
                (["registry", "login"].as_slice(), vec![registry.split('/').next().unwrap_or_default()])
            }
            None => (["repo", "add", "--force-update"].as_slice(), vec![name.as_str(), url]),
        };
        let words =
            command.iter().copied().chain(arguments.iter().map(String::as_str)).chain(["--"]).chain(place);
        self.run(context, &words.map(OsString::from).collect::<Vec<_>>()).await
    }

    /// Gives a program the variables of that Helm.
    pub fn lend_to(&self, command: Command) -> Command {
        let paths = [
            ("HELM_REPOSITORY_CONFIG", "repositories.yaml"),
            ("HELM_REGISTRY_CONFIG", "registry.json"),
            ("HELM_REPOSITORY_CACHE", "indexes"),
            ("HELM_CONTENT_CACHE", "content"),
            ("HELM_CACHE_HOME", "cache"),
        ];
        let command = command.env("HELM_PLUGINS", &self.plugins);
        paths
            .into_iter()
            .fold(command, |command, (variable, name)| command.env(variable, self.folder.join(name)))
    }

    /// Runs Helm. A registry on this machine may speak plain HTTP, as one in CI mostly does.
    pub async fn run(&self, context: &Context, words: &[OsString]) -> Result {
        let helm = |flags: &[&str]| {
            self.lend_to(Command::new("helm", ErrorKind::Manifest).args(flags_first(words, flags)))
        };
        let output = helm(&[]).output(context).await?;
        let is_local =
            ["https://127.0.0.1:", "https://localhost:"].iter().any(|it| output.stderr.contains(it));
        if is_local && output.stderr.contains("HTTP response to HTTPS client") {
            return helm(&["--plain-http"]).run(context).await.map(drop);
        }
        output.success().map(drop)
    }
}

/// Puts them before the `--` that ends the flags.
fn flags_first(words: &[OsString], flags: &[&str]) -> Vec<OsString> {
    let (before, after) = words.split_at(words.iter().position(|it| it == "--").unwrap_or(words.len()));
    before.iter().cloned().chain(flags.iter().map(OsString::from)).chain(after.iter().cloned()).collect()
}
