//! Bytes to text, from files, standard input and commands.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rlsp_yaml_parser::encoding::{EncodingError, decode};

use super::invalid;
use crate::Result;
use crate::base::text::{command_line, last_lines};

pub(super) const MOST_BYTES: usize = 32 << 20;

pub(super) fn too_large(name: &str) -> crate::Error {
    invalid(format!("{name}: larger than 32 MiB"))
}

pub(super) fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let listing = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listing.map_err(|error| invalid(format!("{}: {error}", path.display())))?;
    files.retain(|file| {
        let is_manifest =
            |it: &std::ffi::OsStr| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end));
        // Editors and macOS leave hidden files beside the real ones.
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden && !file.is_dir() && file.extension().is_some_and(is_manifest)
    });
    files.sort();
    if files.is_empty() {
        return Err(invalid(format!("{}: the folder holds no .yaml, .yml or .json file", path.display())));
    }
    Ok(files)
}

pub(crate) fn read_file(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| {
        let error = invalid(format!("{name}: {error}"));
        match std::env::current_dir() {
            Ok(folder) if path.is_relative() => error.detail(format!("looked in {}", folder.display())),
            _ => error,
        }
    })?;
    read(&name, file)
}

pub(super) fn read(name: &str, reader: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    let mut limited = reader.take(MOST_BYTES as u64 + 1);
    limited.read_to_end(&mut bytes).map_err(|error| invalid(format!("{name}: {error}")))?;
    if bytes.len() > MOST_BYTES {
        return Err(too_large(name));
    }
    decode(&bytes).map_err(|error| {
        let why = match error {
            EncodingError::InvalidBytes => format!("{name}:{}: not valid UTF-8", first_invalid_line(&bytes)),
            other => format!("{name}: not valid UTF-16 or UTF-32: {other}"),
        };
        invalid(why).advise("save it as UTF-8")
    })
}

fn first_invalid_line(bytes: &[u8]) -> usize {
    bytes.utf8_chunks().next().map_or(1, |chunk| chunk.valid().split('\n').count())
}

/// The command as a name for errors, and what it printed.
pub(super) fn output(words: &[OsString]) -> Result<(String, String)> {
    let name = format!("`{}`", command_line(words));
    let Some((program, arguments)) = words.split_first() else { return Err(invalid("the command is empty")) };
    let command = duct::cmd(program, arguments).stdin_null().stderr_capture().unchecked();
    let child = command.reader().map_err(|error| invalid(format!("{name} did not start: {error}")))?;
    let text = read(&name, &child).inspect_err(|_| drop(child.kill()))?;
    match child.try_wait()? {
        Some(output) if !output.status.success() => {
            let said =
                last_lines(&String::from_utf8_lossy(&output.stderr), 20).map(|line| format!("| {line}"));
            Err(invalid(format!("{name} failed with {}", output.status)).details(said))
        }
        _ => Ok((name, text)),
    }
}
