//! The files of `--each-values`.

use std::path::{Path, PathBuf};

use crate::host::announce;
use crate::manifest::entries;
use crate::{Error, ErrorKind, Result};

pub(super) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    Ok(paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat())
}

/// Those in its folder `ci`, if it has that.
pub(super) fn of_chart(chart: &Path) -> Vec<PathBuf> {
    entries(&chart.join("ci")).unwrap_or_default().into_iter().filter(|file| is_one(file)).collect()
}

fn is_one(file: &Path) -> bool {
    ["-values.yaml", "-values.yml"].iter().any(|ending| file.to_string_lossy().ends_with(ending))
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = entries(path)?;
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
        assert_eq!(files, ["a-values.yaml", "b-values.yml"].map(|name| folder.path().join(name)));
    }
}
