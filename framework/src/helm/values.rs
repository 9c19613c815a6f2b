//! Values as Helm's flags.

use std::ffi::OsString;
use std::path::PathBuf;

use super::sources::{Building, LocalChart};
use crate::{Context, Result};

/// Helm reads a comma as the start of another pair, and a brace as the start of a list.
fn pair(flag: &str, key: &str, value: &str) -> OsString {
    let key = key.replace(',', r"\,").replace('=', r"\=");
    let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('{', r"\{");
    format!("{flag}={key}={}", if flag == SET_JSON { value } else { &escaped }).into()
}

const SET_JSON: &str = "--set-json";

/// One value that was set, and the argument that does so.
#[derive(Clone)]
pub(super) struct Setting {
    key: String,
    is_json: bool,
    argument: OsString,
}

/// Whether `key` is `whole`, or a field or an item of that.
fn is_within(key: &str, whole: &str) -> bool {
    key.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The methods that an install and an upgrade share. They are a macro so that both pages of the
/// documentation list them.
macro_rules! value_methods {
    () => {
        /// Sets one value, as `--set` does: `true`, `false`, `null` and whole numbers are not strings. Commas
        /// and braces in it are only text.
        pub fn set(self, key: &str, value: impl std::fmt::Display) -> Self {
            Self { options: self.options.set("--set", key, &value.to_string()), ..self }
        }

        /// Sets one value that is a string whatever it looks like.
        pub fn set_string(self, key: &str, value: impl std::fmt::Display) -> Self {
            Self { options: self.options.set("--set-string", key, &value.to_string()), ..self }
        }

        /// Sets a list, a mapping or any other value.
        pub fn set_json(self, key: &str, value: impl Into<serde_json::Value>) -> Self {
            Self { options: self.options.set("--set-json", key, &value.into().to_string()), ..self }
        }

        /// Adds a file of values. As in Helm, a value that is set wins over any file.
        pub fn values(self, file: impl AsRef<std::path::Path>) -> Self {
            // Helm reads this flag as a row of CSV.
            self.arg(format!("--values=\"{}\"", file.as_ref().display().to_string().replace('"', "\"\"")))
        }

        /// Passes Helm one more argument, such as `--version=1.2.3`.
        pub fn arg(mut self, argument: impl Into<std::ffi::OsString>) -> Self {
            self.options.arguments.push(argument.into());
            self
        }

        /// Leaves out Helm's `--wait`, for a chart that is ready only after its post-install hooks have run.
        /// kindtest still waits for the workloads.
        pub fn no_wait(mut self) -> Self {
            self.options.waits = false;
            self
        }

        /// For the path of a [`LocalChart`](crate::LocalChart), whose dependencies need no second look.
        pub(crate) fn prepared(mut self) -> Self {
            self.options.is_prepared = true;
            self
        }
    };
}

pub(super) use value_methods;

const SOURCE_FLAGS: [&str; 9] = [
    "--repository-config",
    "--repository-cache",
    "--version",
    "--repo",
    "--username",
    "--password",
    "--ca-file",
    "--cert-file",
    "--key-file",
];
const SOURCE_SWITCHES: [&str; 4] =
    ["--devel", "--plain-http", "--insecure-skip-tls-verify", "--pass-credentials"];

const POST_RENDERER: [&str; 2] = ["--post-renderer", "--post-renderer-args"];

/// What is installed, and how.
#[derive(Clone)]
pub(super) struct Options {
    pub chart: OsString,
    pub arguments: Vec<OsString>,
    pub waits: bool,
    /// It is a [`LocalChart`] already.
    pub is_prepared: bool,
    pub settings: Vec<Setting>,
}

impl Options {
    pub fn new(chart: OsString) -> Self {
        Self { chart, arguments: Vec::new(), waits: true, is_prepared: false, settings: Vec::new() }
    }

    /// Helm applies its flags by kind and not in order, so those that this one overrides are taken out.
    pub fn set(mut self, flag: &str, key: &str, value: &str) -> Self {
        let is_overridden =
            |it: &mut Setting| is_within(&it.key, key) || (is_within(key, &it.key) && !it.is_json);
        for earlier in self.settings.extract_if(.., is_overridden) {
            self.arguments.retain(|argument| *argument != earlier.argument);
        }
        let argument = pair(flag, key, value);
        self.arguments.push(argument.clone());
        self.settings.push(Setting { key: key.to_owned(), is_json: flag == SET_JSON, argument });
        self
    }

    pub fn has(&self, flag: &str) -> bool {
        self.arguments.iter().any(|it| {
            it.to_string_lossy().split('=').next() == Some(flag) && !it.to_string_lossy().ends_with("=false")
        })
    }

    /// `None` where the arguments ask Helm itself to fetch it in some way.
    pub async fn local_chart(&self, context: &Context) -> Result<Option<LocalChart>> {
        let flags = ["--repo", "--verify", "--dependency-update", "--repository-config"];
        if self.is_prepared || flags.iter().any(|flag| self.has(flag)) {
            return Ok(None);
        }
        Box::pin(LocalChart::get(context, &self.chart, &self.source(), &Building::default())).await.map(Some)
    }

    /// The files that its arguments name.
    pub fn files(&self) -> Vec<PathBuf> {
        let words = self.picked(&["--values", "-f", "--set-file"], &[]);
        let paths = words.iter().flat_map(|it| {
            it.to_string_lossy().split(['=', ',', '"']).map(PathBuf::from).collect::<Vec<_>>()
        });
        paths.filter(|path| path.is_file()).collect()
    }

    /// Those of the arguments that say where the chart comes from.
    pub fn source(&self) -> Vec<OsString> {
        self.picked(&SOURCE_FLAGS, &SOURCE_SWITCHES)
    }

    /// Those of the arguments on which it depends what Helm renders.
    pub fn rendering(&self) -> Vec<OsString> {
        const FLAGS: [&str; 7] =
            ["--set", "--set-string", "--set-json", "--set-file", "--set-literal", "--values", "-f"];
        const SWITCHES: [&str; 4] =
            ["--no-hooks", "--dependency-update", "--enable-dns", "--skip-schema-validation"];
        self.picked(&[&SOURCE_FLAGS[..], &FLAGS].concat(), &[SOURCE_SWITCHES, SWITCHES].concat())
    }

    /// The user's post-renderer, and its arguments.
    pub fn post_renderer(&self) -> Option<(OsString, Vec<OsString>)> {
        Some((self.values_of(POST_RENDERER[0]).pop()?, self.values_of(POST_RENDERER[1])))
    }

    /// Those of the arguments that Helm gets. kindtest runs the post-renderer itself.
    pub fn for_helm(&self) -> Vec<OsString> {
        self.parted(&POST_RENDERER, &[]).1
    }

    fn values_of(&self, flag: &str) -> Vec<OsString> {
        let (prefix, words) = (format!("{flag}="), self.picked(&[flag], &[]));
        let value = |word: &OsString| {
            word.to_str().and_then(|it| it.strip_prefix(&prefix)).map_or(word.clone(), Into::into)
        };
        words.iter().filter(|word| *word != flag).map(value).filter(|value| !value.is_empty()).collect()
    }

    fn picked(&self, flags: &[&str], switches: &[&str]) -> Vec<OsString> {
        self.parted(flags, switches).0
    }

    /// The switches and the flags with their values; and the rest.
    fn parted(&self, flags: &[&str], switches: &[&str]) -> (Vec<OsString>, Vec<OsString>) {
        let mut takes_next = false;
        let is_picked = |argument: &OsString| {
            let text = argument.to_string_lossy();
            let flag = text.split('=').next().unwrap_or_default();
            std::mem::replace(&mut takes_next, flags.contains(&&*text))
                || flags.contains(&flag)
                || switches.contains(&flag)
        };
        self.arguments.iter().cloned().partition(is_picked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_place_of_those_that_it_overrides() {
        let settings = [
            ("--set", "a", "1"),
            ("--set", "ab", "1"),
            ("--set-string", "b.c[0]", "1"),
            (SET_JSON, "b", "{}"),
            ("--set", "b.d", "1"),
            (SET_JSON, "a.e", "2"),
        ];
        let options = settings
            .iter()
            .fold(Options::new("chart".into()), |it, (flag, key, value)| it.set(flag, key, value));
        assert_eq!(options.arguments, ["--set=ab=1", "--set-json=b={}", "--set=b.d=1", "--set-json=a.e=2"]);
    }
}
