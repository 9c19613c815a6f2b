//! Remembers which set-up a cluster has had, so that it is done once across all test processes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::folder::Folder;
use super::json;
use super::lock::{self, Access};
use crate::manifest::Document;
use crate::{Context, Result, names};

/// `once/KEY.json`.
#[derive(Serialize, Deserialize)]
struct Done {
    input: String,
}

/// Runs `apply` unless these documents are installed as they stand, and returns whether it ran.
pub(crate) async fn unless_installed(
    context: &Context,
    folder: &Folder,
    documents: &[Document],
    apply: impl Future<Output = Result>,
) -> Result<bool> {
    // The same objects are the same set-up, wherever their text came from.
    let objects: Vec<_> = documents.iter().map(|it| json!([it.label(), it.namespace()])).collect();
    let key = format!("install {}", json!(objects));
    let input = names::fingerprint(documents.iter().map(|document| document.body.clone()).collect());
    let setup = async {
        // Another manifest with some of the same objects is out of date from here on.
        forget_overlapping(folder, &objects)?;
        apply.await?;
        json::write(&record_of(folder, &key).with_extension("objects"), &json!({"objects": objects}))
    };
    unless_done(context, folder, &key, input, Box::pin(setup)).await
}

fn forget_overlapping(folder: &Folder, objects: &[Value]) -> Result {
    for entry in std::fs::read_dir(folder.file("once")).into_iter().flatten().flatten() {
        let earlier: Value = json::read(&entry.path())?.unwrap_or_default();
        if earlier["objects"].as_array().is_some_and(|earlier| earlier.iter().any(|it| objects.contains(it)))
        {
            let _ = std::fs::remove_file(entry.path().with_extension("json"));
        }
    }
    Ok(())
}

fn record_of(folder: &Folder, key: &str) -> PathBuf {
    folder.file("once").join(format!("{}.json", &names::fingerprint(key.into())[..20]))
}

/// Runs `setup` unless it has succeeded with this `key` and `input`, and returns whether it ran.
pub(crate) async fn unless_done(
    context: &Context,
    folder: &Folder,
    key: &str,
    input: String,
    setup: impl Future<Output = Result>,
) -> Result<bool> {
    let path = record_of(folder, key);
    let _lock =
        lock::acquire(context, "another test's set-up", &path.with_extension("lock"), Access::Exclusive)
            .await?;
    if json::read::<Done>(&path)?.is_some_and(|done| done.input == input) {
        return Ok(false);
    }
    // A set-up that fails halfway leaves neither the old input in place nor the new.
    let _ = std::fs::remove_file(&path);
    setup.await?;
    json::write(&path, &Done { input })?;
    Ok(true)
}
