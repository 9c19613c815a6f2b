//! The keys of a `ct.yaml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::helm::{Building, Repository};
use crate::manifest::{plain_yaml, read_file};
use crate::{Error, ErrorKind, Result};

const FOR_LINTING: [&str; 8] = [
    "additional-commands",
    "chart-yaml-schema",
    "check-version-increment",
    "helm-lint-extra-args",
    "lint-conf",
    "validate-chart-schema",
    "validate-maintainers",
    "validate-yaml",
];
/// These say how ct itself names, finds and prints things, and change no result.
const FOR_CT_ALONE: [&str; 6] =
    ["build-id", "debug", "github-groups", "kubectl-timeout", "print-config", "release-label"];

/// Which charts of a repository [`Run::charts`](crate::Run::charts) runs, and how. It reads chart-testing's `ct.yaml`,
/// and paths in that start from the current folder.
///
/// ```no_run
/// use kindtest::{Charts, Run};
///
/// # async fn example() -> kindtest::Result {
/// Run::charts(Charts::new().config(".github/ct.yaml").set("all", true)).simulate().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Charts {
    config: Option<PathBuf>,
    keys: BTreeMap<String, Value>,
}

pub(in crate::run) enum Selection {
    Changed,
    All,
    Named(Vec<PathBuf>),
}

#[allow(clippy::struct_excessive_bools, reason = "they are keys")]
pub(in crate::run) struct Settings {
    pub selection: Selection,
    /// Such as `origin/main`.
    pub target: String,
    pub since: String,
    pub folders: Vec<PathBuf>,
    pub excluded: Vec<String>,
    pub excludes_deprecated: bool,
    pub uses_helmignore: bool,
    pub upgrades: bool,
    pub skips_missing_values: bool,
    pub building: Building,
    pub helm_arguments: Vec<String>,
    pub timeout: Option<Duration>,
    pub namespace: Option<String>,
    pub release: Option<String>,
    pub keeps: bool,
    pub prints_logs: bool,
}

impl Charts {
    /// It reads the `ct.yaml` of the current folder, of `.ct` or of `~/.ct`, if there is one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file instead.
    pub fn config(self, file: impl Into<PathBuf>) -> Self {
        Self { config: Some(file.into()), ..self }
    }

    /// Sets a key of `ct.yaml`, such as `target-branch`. That wins over the file, and over a variable such as `CT_TARGET_BRANCH`.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.to_lowercase(), value.into());
        self
    }

    pub(in crate::run) fn read(&self) -> Result<Settings> {
        let file = self.config.clone().or_else(usual_file);
        let source = file.as_ref().map_or("ct.yaml".to_owned(), |file| file.display().to_string());
        let text = file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        let text = text.trim_start_matches('\u{feff}');
        let is_empty = text
            .split(['\r', '\n'])
            .map(str::trim)
            .all(|line| matches!(line, "" | "---") || line.starts_with('#'));
        let content = if is_empty { Value::Null } else { plain_yaml(&source, text)? };
        let entries = content.as_object().into_iter().flatten();
        let of_file: BTreeMap<_, _> =
            entries.map(|(key, value)| (key.to_lowercase(), value.clone())).collect();
        let mut given = self.keys.clone();
        // A choice of charts overrules the file and the variables as a whole.
        if given.contains_key("all") || given.contains_key("charts") {
            given.entry("all".to_owned()).or_insert(false.into());
            given.entry("charts".to_owned()).or_insert(Value::Array(Vec::new()));
        }
        Keys { given, of_file, source }.settings()
    }
}

fn usual_file() -> Option<PathBuf> {
    let usual = [Some(".".into()), Some(".ct".into()), std::env::home_dir().map(|home| home.join(".ct"))];
    let folders =
        std::env::var_os("CT_CONFIG_DIR").map_or(usual.to_vec(), |folder| vec![Some(folder.into())]);
    let files = folders
        .into_iter()
        .flatten()
        .flat_map(|folder| ["ct.yaml", "ct.yml", "ct.json"].map(|name| folder.join(name)));
    files.into_iter().find(|file| file.is_file())
}

/// Those that have not been taken yet.
struct Keys {
    given: BTreeMap<String, Value>,
    of_file: BTreeMap<String, Value>,
    source: String,
}

impl Keys {
    fn settings(mut self) -> Result<Settings> {
        let named: Vec<_> = self.list("charts")?.into_iter().map(PathBuf::from).collect();
        let selection = match (self.switch("all", false)?, named.is_empty()) {
            (true, false) => return Err(self.wrong("all", "it cannot be used with charts that are named")),
            (true, true) => Selection::All,
            (false, false) => Selection::Named(named),
            (false, true) => Selection::Changed,
        };
        let mut folders: Vec<_> = self.list("chart-dirs")?.into_iter().map(PathBuf::from).collect();
        if folders.is_empty() {
            folders.push("charts".into());
        }
        let (helm_arguments, timeout) = self.helm_arguments()?;
        let remote = self.text("remote")?.unwrap_or("origin".to_owned());
        let settings = Settings {
            selection,
            target: format!("{remote}/{}", self.text("target-branch")?.unwrap_or("main".to_owned())),
            since: self.text("since")?.unwrap_or("HEAD".to_owned()),
            folders,
            excluded: self.list("excluded-charts")?,
            excludes_deprecated: self.switch("exclude-deprecated", false)?,
            uses_helmignore: self.switch("use-helmignore", false)?,
            upgrades: self.switch("upgrade", false)?,
            skips_missing_values: self.switch("skip-missing-values", false)?,
            building: self.building()?,
            helm_arguments,
            timeout,
            namespace: self.text("namespace")?,
            release: self.text("release-name")?,
            keeps: self.switch("skip-clean-up", false)?,
            prints_logs: self.switch("print-logs", true)?,
        };
        let is_ignored =
            |key: &&String| FOR_LINTING.contains(&key.as_str()) || FOR_CT_ALONE.contains(&key.as_str());
        match self.given.keys().chain(self.of_file.keys()).find(|key| !is_ignored(key)) {
            Some(key) => {
                Err(self.wrong(key, "kindtest knows no such key").advise("check its spelling, or remove it"))
            }
            None => Ok(settings),
        }
    }

    /// And the timeout among them, which kindtest keeps itself.
    fn helm_arguments(&mut self) -> Result<(Vec<String>, Option<Duration>)> {
        let (mut arguments, mut timeout) = (Vec::new(), None);
        for key in ["helm-extra-args", "helm-extra-set-args"] {
            for argument in flags(&self.text(key)?.unwrap_or_default()) {
                let (flag, value) = argument.split_once('=').unwrap_or((&argument, ""));
                let is_kindtests =
                    matches!(flag, "--namespace" | "-n" | "--kubeconfig" | "--dry-run" | "--generate-name")
                        || flag.starts_with("--kube-");
                match flag {
                    "--timeout" => {
                        let wrong = |_| self.wrong(key, &format!("{value:?} is no duration such as 600s"));
                        timeout = Some(humantime::parse_duration(value).map_err(wrong)?);
                    }
                    // kindtest waits for all of that, and leaves a failed release in place for its evidence.
                    "--wait" | "--wait-for-jobs" | "--debug" | "--atomic" | "--rollback-on-failure" => {}
                    _ if is_kindtests || !flag.starts_with('-') => {
                        return Err(self.wrong(key, &format!("kindtest cannot give Helm {flag}")));
                    }
                    _ => arguments.push(argument),
                }
            }
        }
        Ok((arguments, timeout))
    }

    fn building(&mut self) -> Result<Building> {
        let extra: BTreeMap<_, _> = self.pairs("helm-repo-extra-args")?.into_iter().collect();
        let repository = |(name, url): (String, String)| Repository {
            arguments: extra.get(&name).map(|text| flags(text)).unwrap_or_default(),
            name,
            url,
        };
        let repositories = self.pairs("chart-repos")?.into_iter().map(repository).collect();
        let mut arguments = flags(&self.list("helm-dependency-extra-args")?.join(" "));
        // kindtest's Helm has no index from before.
        arguments.retain(|argument| argument != "--skip-refresh");
        Ok(Building { is_off: self.switch("skip-helm-dependencies", false)?, repositories, arguments })
    }

    fn take(&mut self, key: &str) -> Value {
        let variable = std::env::var(format!("CT_{}", key.to_uppercase().replace('-', "_"))).ok();
        let (given, of_file) = (self.given.remove(key), self.of_file.remove(key));
        given.or(variable.filter(|text| !text.is_empty()).map(Value::from)).or(of_file).unwrap_or_default()
    }

    fn text(&mut self, key: &str) -> Result<Option<String>> {
        let value = self.take(key);
        Ok(Some(self.as_text(key, &value)?).filter(|text| !text.is_empty()))
    }

    fn as_text(&self, key: &str, value: &Value) -> Result<String> {
        match value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
            _ => Err(self.wrong(key, "expected text")),
        }
    }

    fn switch(&mut self, key: &str, default: bool) -> Result<bool> {
        match self.text(key)?.map(|text| text.to_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "1") => Ok(true),
            Some("false" | "0") => Ok(false),
            Some(_) => Err(self.wrong(key, "expected true or false")),
        }
    }

    fn list(&mut self, key: &str) -> Result<Vec<String>> {
        let mut items = match self.take(key) {
            Value::Array(items) => {
                items.iter().map(|item| self.as_text(key, item)).collect::<Result<Vec<_>>>()?
            }
            text => self.as_text(key, &text)?.split(',').map(str::to_owned).collect(),
        };
        items.retain(|item| !item.is_empty());
        Ok(items)
    }

    fn pairs(&mut self, key: &str) -> Result<Vec<(String, String)>> {
        let pair =
            |item: &String| item.split_once('=').map(|(name, rest)| (name.to_owned(), rest.to_owned()));
        let pairs: Option<_> = self.list(key)?.iter().map(pair).collect();
        pairs.ok_or_else(|| self.wrong(key, "expected a repository's name and `=` in each item"))
    }

    fn wrong(&self, key: &str, why: &str) -> Error {
        Error::new(ErrorKind::Usage, format!("{}: {key}: {why}", self.source))
    }
}

/// Splits it as ct does, and joins each flag with its value.
fn flags(text: &str) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match flags
            .last_mut()
            .filter(|flag| flag.starts_with('-') && !flag.contains('=') && !word.starts_with('-'))
        {
            Some(flag) => flag.extend(["=", word]),
            None => flags.push(word.to_owned()),
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn read(text: &str) -> Result<Settings> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Charts::new().config(file.path()).set("remote", "upstream").read()
    }

    #[test]
    fn keys_are_read_as_ct_reads_them() {
        let text = "\u{feff}Target-Branch: master\r\nremote: other\r\nchart-dirs: a,b\r\nupgrade: 'true'\r\nvalidate-yaml: false\r\n\
                    helm-extra-args: --timeout 600s --debug\r\nhelm-extra-set-args: --set a=b --set=c=d\r\n";
        let settings = read(text).unwrap();
        assert_eq!((settings.target.as_str(), settings.upgrades), ("upstream/master", true));
        assert_eq!(settings.folders, ["a", "b"].map(PathBuf::from));
        assert_eq!(settings.timeout, Some(Duration::from_mins(10)));
        assert_eq!(settings.helm_arguments, ["--set=a=b", "--set=c=d"]);
        assert!(read("# settings\rupgrade: true\r").unwrap().upgrades);
        assert_eq!(read("# nothing\n").unwrap().target, "upstream/main");
    }

    #[rstest]
    #[case("chart-dir: a", "chart-dir: kindtest knows no such key")]
    #[case("helm-extra-args: --kube-context prod", "cannot give Helm --kube-context")]
    #[case("helm-extra-args: --timeout soon", "is no duration")]
    #[case("upgrade: perhaps", "expected true or false")]
    #[case("chart-repos: [https://example.com]", "name and `=`")]
    #[case("{all: true, charts: [a]}", "charts that are named")]
    #[case("- a", "expected one YAML mapping")]
    fn what_cannot_be_honoured_is_refused(#[case] text: &str, #[case] why: &str) {
        let error = read(text).err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}
