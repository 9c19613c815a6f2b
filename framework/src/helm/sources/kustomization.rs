//! Builds a kustomization, also one with `helmCharts`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::copy::Copies;
use super::dependencies;
use super::repositories::Repositories;
use crate::host::process::Command;
use crate::manifest::{plain_yaml, read_file};
use crate::timeline::Fields;
use crate::wait::Defaults;
use crate::{Context, ErrorKind, Manifest, Result, Wait};

/// kubectl 1.34 takes only Helm 3, and asks for its version by a flag that Helm 4 refuses.
const HELM: &str = "#!/bin/sh\nif [ \"$1\" = version ]; then echo v3.99.0; else exec helm \"$@\"; fi\n";

impl Manifest {
    /// Builds a folder with a `kustomization.yaml`, by `kubectl kustomize`. One with `helmCharts` needs `helm` too, and is
    /// built in a copy, since kustomize pulls charts into the folder.
    #[track_caller]
    pub fn kustomization(folder: impl AsRef<Path>) -> Wait<Self> {
        let folder = folder.as_ref().to_owned();
        Wait::new(&Defaults::default(), async move |terms| {
            let mut parts = Vec::new();
            find_parts(&folder, &mut parts);
            let kustomize = Command::new("kubectl", ErrorKind::Manifest).arg("kustomize");
            let text = match parts.first() {
                Some((root, _)) if parts.iter().any(|(_, it)| it["helmCharts"].is_array()) => {
                    with_charts(&terms.context, kustomize, root, &parts).await?
                }
                _ => kustomize.arg("--").arg(&folder).run(&terms.context).await?,
            };
            Ok(Self::named_text(&format!("`kubectl kustomize {}`", folder.display()), &text))
        })
    }
}

/// Adds the folder and those that it builds on, each with its kustomization. What cannot be read is left to kustomize.
fn find_parts(folder: &Path, parts: &mut Vec<(PathBuf, Value)>) {
    let Some(folder) =
        folder.canonicalize().ok().filter(|it| it.is_dir() && parts.iter().all(|(known, _)| known != it))
    else {
        return;
    };
    let read = |name| plain_yaml("", read_file(&folder.join(name)).ok()?.trim_start_matches('\u{feff}')).ok();
    let kustomization = ["kustomization.yaml", "kustomization.yml", "Kustomization"]
        .into_iter()
        .find_map(read)
        .unwrap_or_default();
    parts.push((folder.clone(), kustomization.clone()));
    for field in ["resources", "bases", "components", "generators", "transformers"] {
        for part in kustomization[field].items() {
            find_parts(&folder.join(part.text()), parts);
        }
    }
}

async fn with_charts(
    context: &Context,
    kustomize: Command,
    root: &Path,
    parts: &[(PathBuf, Value)],
) -> Result<String> {
    let mut copies = Copies::new()?;
    let helm = Repositories::of_user(context, &copies.folder).await?;
    for (folder, kustomization) in parts {
        copies.add(folder)?;
        let home = folder.join(kustomization["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
        for chart in kustomization["helmCharts"].items() {
            if let Ok(local) = home.join(chart["name"].text()).canonicalize() {
                dependencies::build(context, &mut copies, &helm, &local, &dependencies::Building::default())
                    .await?;
                // Unlike Helm, kustomize cannot do without this file.
                std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(copies.path_of(&local).join("values.yaml"))?;
            }
        }
    }
    let program = copies.folder.join("helm-3");
    std::fs::write(&program, HELM)?;
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700))?;
    let kustomize =
        kustomize.args(["--enable-helm", "--helm-command"]).arg(program).arg("--").arg(copies.path_of(root));
    helm.lend_to(kustomize).run(context).await
}
