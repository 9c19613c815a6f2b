//! Changes a release's objects between Helm's rendering and its requests.
//!
//! Helm pipes them through one post-renderer. Ours is a script that hands them to this process, by way of two files. Here
//! they pass through the user's own post-renderer, and are then adapted.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::operation::Helm;
use super::values::Options;
use super::{plugins, printed};
use crate::base::names;
use crate::isolation::TestSession;
use crate::{Context, ErrorKind, Program, Result};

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
    users_own: Option<Program>,
    adapts: bool,
}

impl Helm {
    /// `None` if it would have nothing to do.
    pub async fn post_renderer(
        &self,
        context: &Context,
        options: &Options,
        adapts: bool,
    ) -> Result<Option<PostRenderer>> {
        let users_own = match options.post_renderer() {
            Some((name, arguments)) => {
                Some(arguments.into_iter().fold(plugins::post_renderer(context, name).await?, Program::arg))
            }
            None if adapts => None,
            None => return Ok(None),
        };
        let (tools_folder, is_helm_3) = (self.test.folder()?, self.is_helm_3(context).await?);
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
        Ok(Some(PostRenderer { folder, flags: [program.into(), script], users_own, adapts }))
    }

    /// Runs `work`, whose Helm has the renderer's flags.
    pub async fn rendering<T>(
        &self,
        context: &Context,
        renderer: Option<&PostRenderer>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(renderer) = renderer else { return work.await };
        tokio::select! {
            ended = work => ended,
            Err(error) = Box::pin(self.serve(context, renderer)) => Err(error),
        }
    }

    async fn serve(&self, context: &Context, renderer: &PostRenderer) -> Result<std::convert::Infallible> {
        let [input, part, output] = ["in", "out.part", "out"].map(|name| renderer.folder.join(name));
        loop {
            if input.exists() {
                let mut objects = std::fs::read_to_string(&input)?;
                if let Some(program) = &renderer.users_own {
                    objects = self.piped(context, program.clone().stdin(objects)).await?;
                }
                if renderer.adapts {
                    objects = printed::edited(&objects, |body| adapt(&self.session, body));
                }
                std::fs::write(&part, objects)?;
                std::fs::remove_file(&input).and_then(|()| std::fs::rename(&part, &output))?;
            }
            tokio::time::sleep(LOOKING).await;
        }
    }

    async fn piped(&self, context: &Context, program: Program) -> Result<String> {
        // One that wraps kustomize commonly writes its input to a file of a fixed name.
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = ONE_AT_A_TIME.lock().await;
        let mut started = self.start(context, program).await?;
        let output = started.output(context).await?;
        if output.exit_code() != 0 {
            let error = started.failure(context, ErrorKind::Manifest).await;
            return Err(error.because(ErrorKind::Manifest, "the post-renderer has failed"));
        }
        started.unreported();
        Ok(output.stdout().to_owned())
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
