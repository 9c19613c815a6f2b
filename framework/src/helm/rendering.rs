//! Changes a release's objects between Helm's rendering and its requests.
//!
//! Helm pipes them through a post-renderer. Ours is a script that hands them to this process, by way of two files.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::printed;
use crate::Result;
use crate::base::names;
use crate::isolation::TestSession;

const SCRIPT: &str = r#"set -e
cd "${0%/*}"
cat >in.part
mv in.part in
until [ -e out ]; do sleep 0.02; done
cat out
rm out
"#;

/// Helm 4 runs only plugins as post-renderers. This one is the shell.
const PLUGIN: &str = "{apiVersion: v1, type: postrenderer/v1, name: kindtest-sh, version: 1.0.0, runtime: subprocess, \
                      runtimeConfig: {platformCommand: [{command: sh}]}}";
const LOOKING: Duration = Duration::from_millis(10);

pub(super) struct PostRenderer {
    folder: PathBuf,
    pub flags: [OsString; 2],
}

impl PostRenderer {
    pub fn new(tools_folder: &std::path::Path, is_helm_3: bool) -> Result<Self> {
        let folder = tools_folder.join(format!("rendering-{}", names::random(8)));
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("script"), SCRIPT)?;
        if !is_helm_3 {
            let plugin = tools_folder.join("data/plugins/kindtest-sh");
            std::fs::create_dir_all(&plugin)?;
            std::fs::write(folder.join("plugin.yaml"), PLUGIN)?;
            // Another Helm of this test may be reading it.
            std::fs::rename(folder.join("plugin.yaml"), plugin.join("plugin.yaml"))?;
        }
        let mut script = OsString::from("--post-renderer-args=");
        script.push(folder.join("script"));
        let program = if is_helm_3 { "--post-renderer=sh" } else { "--post-renderer=kindtest-sh" };
        Ok(Self { folder, flags: [program.into(), script] })
    }

    /// Returns only if a file cannot be used.
    pub async fn serve(&self, session: &TestSession) -> Result<std::convert::Infallible> {
        let [input, part, output] = ["in", "out.part", "out"].map(|name| self.folder.join(name));
        loop {
            if input.exists() {
                let rendered = std::fs::read_to_string(&input)?;
                std::fs::write(&part, printed::edited(&rendered, |body| adapt(session, body)))?;
                std::fs::remove_file(&input).and_then(|()| std::fs::rename(&part, &output))?;
            }
            tokio::time::sleep(LOOKING).await;
        }
    }
}

/// Returns whether that has changed the object. One that is left out becomes null.
pub(super) fn adapt(session: &TestSession, body: &mut serde_json::Value) -> bool {
    if session.leaves_out(body) {
        body.take();
        return true;
    }
    session.adapt(body)
}
