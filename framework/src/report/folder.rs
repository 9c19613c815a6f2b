//! Writes a report to disk.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use super::Report;
use crate::base::settings;
use crate::timeline::Fields;
use crate::{Error, ErrorKind, Result};

/// `KINDTEST_REPORT_DIR`, or `kindtest` in cargo's target folder.
pub(crate) fn default_root() -> Result<PathBuf> {
    let program = std::env::current_exe().unwrap_or_default();
    let target = program.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists());
    let default = || target.unwrap_or(Path::new("target")).join("kindtest");
    Ok(settings::get()?.report_dir.clone().unwrap_or_else(default))
}

impl Report {
    pub fn write(&self, folder: &Path) -> Result {
        self.write_files(folder).map_err(|error| {
            Error::new(ErrorKind::Other, format!("cannot write the report to {}: {error}", folder.display()))
        })
    }

    fn write_files(&self, folder: &Path) -> io::Result<()> {
        remove_earlier(folder);
        for part in ["objects", "logs"] {
            fs::create_dir_all(folder.join(part))?;
        }
        for object in &self.objects {
            fs::write(folder.join(&object.file), &object.yaml)?;
        }
        self.logs().try_for_each(|(file, log)| fs::write(folder.join(file), log))?;
        let events = self.events.iter().map(|event| {
            let kind = if event.warning { "Warning" } else { "Normal" };
            format!("{:8.3}s {kind:7} {}: {}: {}\n", event.at, event.subject, event.reason, event.message)
        });
        fs::write(folder.join("events.txt"), events.collect::<Vec<_>>().concat())?;
        fs::write(folder.join("index.html"), self.page())?;
        fs::write(folder.join("report.json"), serde_json::to_string_pretty(self)? + "\n")
    }

    /// Each log's file and text.
    pub(super) fn logs(&self) -> impl Iterator<Item = (&String, &String)> {
        let attempts = self.objects.iter().flat_map(|object| &object.attempts).map(|it| (&it.file, &it.log));
        attempts.chain(self.programs.iter().map(|it| (&it.file, &it.log)))
    }
}

/// The JSON of that file if kindtest has written it, or else null.
pub(crate) fn read_own(file: &Path) -> Value {
    let json: Value = serde_json::from_slice(&fs::read(file).unwrap_or_default()).unwrap_or_default();
    if json["generator"] == "kindtest" { json } else { Value::Null }
}

/// Removes the files of an earlier report, and no others. Returns whether there was one.
pub(crate) fn remove_earlier(folder: &Path) -> bool {
    let earlier = read_own(&folder.join("report.json"));
    if earlier.is_null() {
        return false;
    }
    let owners = earlier["objects"].items().iter().chain(earlier["programs"].items());
    for entry in owners.flat_map(|owner| owner["attempts"].items().iter().chain([owner])) {
        if let Some((part @ ("objects" | "logs"), name)) = entry["file"].text().split_once('/')
            && !name.contains('/')
        {
            drop(fs::remove_file(folder.join(part).join(name)));
        }
    }
    for part in ["objects", "logs"] {
        drop(fs::remove_dir(folder.join(part)));
    }
    // Only a run has verdicts, and writes JUnit.
    let junit = earlier.get("verdicts").map(|_| "junit.xml");
    for file in junit.into_iter().chain(["index.html", "events.txt", "report.json"]) {
        drop(fs::remove_file(folder.join(file)));
    }
    true
}

/// The line that tells where the page of a report is.
pub(crate) fn pointer_to(folder: &Path) -> String {
    let shown = std::env::current_dir().ok().and_then(|here| folder.strip_prefix(here).ok());
    format!("report: {}", shown.unwrap_or(folder).join("index.html").display())
}
