//! Lets a program find files at paths that this machine does not have, as a container's mounts do.
//!
//! The files are in a folder, which becomes the program's root. Links fill the rest of that folder, and lead into the machine's
//! own root, which is mounted there for this program alone.

use std::ffi::OsString;
use std::path::Path;

use tokio::sync::OnceCell;

use super::process::Command;
use crate::{Context, ErrorKind, Result};

const MACHINE: &str = ".host";

/// The words that go before the command. `None` where the system lets no process have its own mounts.
pub(crate) async fn enter(
    context: &Context,
    root: &Path,
    working_folder: &Path,
) -> Result<Option<Vec<OsString>>> {
    let Some(flags) = usable_flags(context).await? else { return Ok(None) };
    link_the_rest(root, Path::new("/"))?;
    std::fs::create_dir(root.join(MACHINE))?;
    Ok(Some(words(flags, root, working_folder)))
}

fn words(flags: &[&str], root: &Path, working_folder: &Path) -> Vec<OsString> {
    let script = format!(
        r#"folder=$1; shift; mount --rbind / "$0/{MACHINE}" && exec unshare --root="$0" --wd="$folder" -- "$@""#
    );
    let fixed = [&["unshare", "--mount", "--propagation=slave"], flags, &["sh", "-c", &script]].concat();
    fixed.into_iter().map(OsString::from).chain([root.into(), working_folder.into()]).collect()
}

/// Root needs no user namespace, and in one it would lose its rights to others' files.
async fn usable_flags(context: &Context) -> Result<Option<&'static [&'static str]>> {
    static FOUND: OnceCell<Option<&[&str]>> = OnceCell::const_new();
    let find = async || {
        let root = tempfile::tempdir()?;
        link_the_rest(root.path(), Path::new("/"))?;
        std::fs::create_dir(root.path().join(MACHINE))?;
        for flags in [&[][..], &["--map-root-user"]] {
            let words = words(flags, root.path(), Path::new("/"));
            match Command::new(&words[0], ErrorKind::Other).args(&words[1..]).arg("true").run(context).await {
                Ok(_) => return Ok(Some(flags)),
                Err(error) if error.is_interruption() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(None)
    };
    FOUND.get_or_try_init(find).await.copied()
}

/// Gives `folder`, and each folder in it, a link for all that the machine has at `path` and it lacks.
fn link_the_rest(folder: &Path, path: &Path) -> std::io::Result<()> {
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        let own = folder.join(entry.file_name());
        if own.is_dir() && !own.is_symlink() {
            link_the_rest(&own, &entry.path())?;
        } else if !own.exists() && entry.file_name() != MACHINE {
            std::os::unix::fs::symlink(Path::new("/").join(MACHINE).join(relative(&entry.path())), own)?;
        }
    }
    Ok(())
}

/// Without its root, and without any step that leads upwards.
pub(crate) fn relative(path: &Path) -> std::path::PathBuf {
    path.components().filter(|step| matches!(step, std::path::Component::Normal(_))).collect()
}
