//! Values as Helm's flags.

use std::ffi::OsString;

/// Helm reads a comma as the start of another pair, and a brace as the start of a list.
pub(super) fn pair(flag: &str, key: &str, value: &str) -> OsString {
    let key = key.replace(',', r"\,").replace('=', r"\=");
    format!("{flag}={key}={}", value.replace('\\', r"\\").replace(',', r"\,").replace('{', r"\{")).into()
}

/// The methods that an install and an upgrade share. They are a macro so that both pages of the
/// documentation list them.
macro_rules! value_methods {
    () => {
        /// Sets one value, as `--set` does: `true`, `false`, `null` and whole numbers are not strings. Commas
        /// and braces in it are only text.
        pub fn set(self, key: &str, value: impl std::fmt::Display) -> Self {
            self.arg(super::values::pair("--set", key, &value.to_string()))
        }

        /// Sets one value that is a string whatever it looks like.
        pub fn set_string(self, key: &str, value: impl std::fmt::Display) -> Self {
            self.arg(super::values::pair("--set-string", key, &value.to_string()))
        }

        /// Sets a list, a mapping or any other value.
        pub fn set_json(self, key: &str, value: impl Into<serde_json::Value>) -> Self {
            let mut flag = super::values::pair("--set-json", key, "");
            flag.push(value.into().to_string());
            self.arg(flag)
        }

        /// Adds a file of values.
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
    };
}

pub(super) use value_methods;

const SOURCE_FLAGS: [&str; 7] =
    ["--version", "--repo", "--username", "--password", "--ca-file", "--cert-file", "--key-file"];
const SOURCE_SWITCHES: [&str; 4] =
    ["--devel", "--plain-http", "--insecure-skip-tls-verify", "--pass-credentials"];

/// What is installed, and how.
#[derive(Clone)]
pub(super) struct Options {
    pub chart: OsString,
    pub arguments: Vec<OsString>,
    pub waits: bool,
}

impl Options {
    pub fn new(chart: OsString) -> Self {
        Self { chart, arguments: Vec::new(), waits: true }
    }

    pub fn has(&self, flag: &str) -> bool {
        self.arguments.iter().any(|it| {
            it.to_string_lossy().split('=').next() == Some(flag) && !it.to_string_lossy().ends_with("=false")
        })
    }

    /// Those of the arguments that say where the chart comes from.
    pub fn source(&self) -> Vec<OsString> {
        self.picked(&SOURCE_FLAGS, &SOURCE_SWITCHES)
    }

    /// Those of the arguments on which it depends what Helm renders.
    pub fn rendering(&self) -> Vec<OsString> {
        const FLAGS: [&str; 9] = [
            "--set",
            "--set-string",
            "--set-json",
            "--set-file",
            "--set-literal",
            "--values",
            "-f",
            "--post-renderer",
            "--post-renderer-args",
        ];
        const SWITCHES: [&str; 4] =
            ["--no-hooks", "--dependency-update", "--enable-dns", "--skip-schema-validation"];
        self.picked(&[&SOURCE_FLAGS[..], &FLAGS].concat(), &[SOURCE_SWITCHES, SWITCHES].concat())
    }

    /// The switches, and the flags with their values.
    fn picked(&self, flags: &[&str], switches: &[&str]) -> Vec<OsString> {
        let mut takes_next = false;
        let is_picked = |argument: &&OsString| {
            let text = argument.to_string_lossy();
            let flag = text.split('=').next().unwrap_or_default();
            std::mem::replace(&mut takes_next, flags.contains(&&*text))
                || flags.contains(&flag)
                || switches.contains(&flag)
        };
        self.arguments.iter().filter(is_picked).cloned().collect()
    }
}
