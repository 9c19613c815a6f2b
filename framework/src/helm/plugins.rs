//! The program behind a `--post-renderer`. Helm 3 takes a program's name, and Helm 4 a plugin's.

use std::env::consts::{ARCH, OS};
use std::ffi::OsString;
use std::path::Path;

use serde_json::Value;

use crate::host::lock;
use crate::host::process::Command;
use crate::manifest::{plain_yaml, read_file};
use crate::timeline::Fields;
use crate::{Context, Error, ErrorKind, Program, Result};

/// That of the user's plugin of this name, or else the program of this name.
pub(super) async fn post_renderer(context: &Context, name: OsString) -> Result<Program> {
    if !name.as_encoded_bytes().contains(&b'/') {
        let places =
            Command::new("helm", ErrorKind::Usage).args(["env", "HELM_PLUGINS"]).run(context).await?;
        for folder in std::env::split_paths(places.trim_end()).flat_map(|place| lock::files_in(&place)) {
            let plugin = read_file(&folder.join("plugin.yaml")).and_then(|text| plain_yaml("", &text));
            if let Some(plugin) =
                plugin.ok().filter(|it| it["type"] == "postrenderer/v1" && name == it["name"].text())
            {
                return program_of(&plugin, &folder);
            }
        }
    }
    Ok(Program::new([name]))
}

fn program_of(plugin: &Value, folder: &Path) -> Result<Program> {
    let name = plugin["name"].text();
    let here = [OS.replace("macos", "darwin"), ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")];
    let platform = |command: &Value| ["os", "arch"].map(|field| command[field].text().to_lowercase());
    let fits =
        |command: &&Value| platform(command).iter().zip(&here).all(|(it, here)| it.is_empty() || it == here);
    let commands = plugin["runtimeConfig"]["platformCommand"].items().iter().rev();
    let command = commands.filter(fits).max_by_key(|command| platform(command)).ok_or_else(|| {
        Error::new(ErrorKind::Usage, format!("the plugin {name} has no program for this machine"))
            .advise("give --post-renderer a program, or a plugin whose runtime is subprocess")
    })?;
    let path = folder.to_string_lossy();
    let words = command["command"].text().split(' ').chain(command["args"].items().iter().map(Fields::text));
    let words =
        words.map(|word| word.replace("${HELM_PLUGIN_DIR}", &path).replace("$HELM_PLUGIN_DIR", &path));
    Ok(Program::new(words).env("HELM_PLUGIN_DIR", folder).env("HELM_PLUGIN_NAME", name))
}
