//! The files of `--each-values`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::host::announce;
use crate::manifest::entries;
use crate::{Error, ErrorKind, Result};

pub(super) struct ValueFile {
    pub path: PathBuf,
    /// Its name without the extension, made unique. It names a folder, and stands in a link.
    pub title: String,
    /// From 1.
    pub number: usize,
}

pub(super) fn find(paths: &[PathBuf]) -> Result<Vec<ValueFile>> {
    let mut files: Vec<ValueFile> = Vec::new();
    for path in paths {
        for path in files_at(path)? {
            let number = files.len() + 1;
            let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let mut title = stem.replace(|character| !is_plain(character), "_");
            while files.iter().any(|other| other.title.eq_ignore_ascii_case(&title)) {
                let _ = write!(title, "-{number}");
            }
            files.push(ValueFile { path, title, number });
        }
    }
    Ok(files)
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = entries(path)?;
        for other in
            files.extract_if(.., |file| !file.as_os_str().as_encoded_bytes().ends_with(b"-values.yaml"))
        {
            announce(&format!(
                "warning: {} is left out, since its name does not end in -values.yaml",
                other.display()
            ));
        }
    }
    if files.is_empty() {
        Err(Error::new(ErrorKind::Usage, format!("the folder {} holds no *-values.yaml", path.display())))
    } else if let Some(absent) = files.iter().find(|file| !file.is_file()) {
        Err(Error::new(ErrorKind::Usage, format!("there is no file {}", absent.display())))
    } else {
        Ok(files)
    }
}
