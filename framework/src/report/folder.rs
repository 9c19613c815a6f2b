//! Writes a report to disk.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Report;
use crate::text;
use crate::timeline::Fields;
use crate::{Error, ErrorKind, Result, settings};

/// What the page may hold of all logs together. The files beside it have the rest.
const PAGE_LOG_BYTES: usize = 16 << 20;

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
    fn logs(&self) -> impl Iterator<Item = (&String, &String)> {
        let attempts = self.objects.iter().flat_map(|object| &object.attempts).map(|it| (&it.file, &it.log));
        attempts.chain(self.programs.iter().map(|it| (&it.file, &it.log)))
    }

    fn page(&self) -> String {
        let share = PAGE_LOG_BYTES / self.logs().filter(|(_, log)| !log.is_empty()).count().max(1);
        let shown = |(file, log): (&String, &String)| {
            let from = log.ceil_char_boundary(log.len().saturating_sub(share));
            let cut = (from > 0).then(|| format!("[... the rest is in {file} ...]"));
            let lines: Vec<_> = cut.into_iter().chain(log[from..].lines().map(text::quoted)).collect();
            (file.clone(), lines.join("\n").into())
        };
        let logs: serde_json::Map<_, _> = self.logs().map(shown).collect();
        // Without a `<`, no text can close the element that holds the data.
        let data = json!({"report": self, "logs": logs}).to_string().replace('<', "\\u003c");
        include_str!("page.html")
            .replacen("/*STYLE*/", include_str!("page.css"), 1)
            .replacen("/*SCRIPT*/", include_str!("page.js"), 1)
            .replacen("/*DATA*/", &data, 1)
    }
}

/// Removes the files that an earlier report lists as its own, and no others.
fn remove_earlier(folder: &Path) {
    let earlier: Value =
        serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap_or_default()).unwrap_or_default();
    let objects = earlier["objects"]
        .items()
        .iter()
        .chain(earlier["programs"].items())
        .filter(|_| earlier["generator"] == "kindtest");
    for entry in objects.flat_map(|object| object["attempts"].items().iter().chain([object])) {
        if let Some((part @ ("objects" | "logs"), name)) =
            entry["file"].text().split_once('/').filter(|it| !it.1.contains('/'))
        {
            let _ = fs::remove_file(folder.join(part).join(name));
        }
    }
}
