//! The files of a git revision, in a folder of kindtest's own.

use std::path::{Path, PathBuf};

use crate::host::process::Command;
use crate::{Context, Error, ErrorKind, Result};

/// How git begins the entry of a submodule in a tree.
const SUBMODULE: &str = "160000 commit ";

pub(super) struct Checkout<'a> {
    /// A file for git to use in place of the repository's own index.
    pub index: &'a Path,
    /// Where the charts will be. A submodule in one must be at hand, and any other is left empty if it is not.
    pub charts: &'a [PathBuf],
}

impl Checkout<'_> {
    /// `repository` is the top of a work tree.
    pub async fn write(&self, context: &Context, repository: &Path, commit: &str, to: &Path) -> Result {
        let git = || {
            Command::new("git", ErrorKind::Usage).arg("-C").arg(repository).env("GIT_INDEX_FILE", self.index)
        };
        std::fs::create_dir_all(to)?;
        drop(std::fs::remove_file(self.index));
        let words = [
            "-c",
            "core.sparseCheckout=false",
            "read-tree",
            "--no-recurse-submodules",
            "--reset",
            "-u",
            commit,
        ];
        git().arg("--work-tree").arg(to).args(words).run(context).await?;

        let entries = git().args(["ls-tree", "-r", "-z", commit]).run(context).await?;
        for (commit, path) in
            entries.split('\0').filter_map(|it| it.strip_prefix(SUBMODULE)?.split_once('\t'))
        {
            let (submodule, to) = (repository.join(path), to.join(path));
            let written = if submodule.join(".git").exists() {
                Box::pin(self.write(context, &submodule, commit, &to)).await
            } else {
                Err(Error::new(ErrorKind::Usage, format!("the submodule {path} is not checked out")))
            };
            if self.charts.iter().any(|chart| to.starts_with(chart)) {
                written.map_err(|error| {
                    error.advise("run `git submodule update --init`, and fetch its history")
                })?;
            }
        }
        Ok(())
    }
}
