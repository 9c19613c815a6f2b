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
        let is_one = |file: &Path| {
            ["-values.yaml", "-values.yml"].iter().any(|ending| file.to_string_lossy().ends_with(ending))
        };
        for other in files.extract_if(.., |file| !is_one(file)) {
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_folders_files_of_values_have_either_extension() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a-values.yaml", "b-values.yml", "notes.txt"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let files = super::find(&[folder.path().to_owned()]).unwrap();
        assert_eq!(files.iter().map(|file| &file.title).collect::<Vec<_>>(), ["a-values", "b-values"]);
    }
}
