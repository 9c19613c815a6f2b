//! What an upgrade changes in a release's manifest.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Hook;
use crate::difference::changes;
use crate::manifest::Document;
use crate::state::Scope;

/// Adds it to what the `helm upgrade` that has just ended has printed.
pub(super) fn add_to_report(scope: &Scope, before: &[Document], after: &[Document]) {
    let Some(test) = &scope.test else { return };
    let lines = lines(before, after);
    let added = format!(
        "\nThe changes to the manifest:\n{}\n",
        if lines.is_empty() { "none".to_owned() } else { lines.join("\n") }
    );
    let mut timeline = test.recorder.timeline();
    if let Some(upgrade) = timeline.programs.iter_mut().rfind(|it| it.command.starts_with("helm upgrade")) {
        upgrade.output.push(added.as_bytes());
        timeline.grow(added.len());
    }
}

fn by_label(documents: &[Document]) -> BTreeMap<String, &Value> {
    documents.iter().filter(|it| Hook::of_document(it).is_none()).map(|it| (it.label(), &it.body)).collect()
}

fn lines(before: &[Document], after: &[Document]) -> Vec<String> {
    let (before, after) = (by_label(before), by_label(after));
    let removed = before.keys().filter(|label| !after.contains_key(*label));
    let mut lines: Vec<_> = removed.map(|label| format!("{label} is removed")).collect();
    for (label, body) in &after {
        match before.get(label) {
            Some(earlier) => {
                lines.extend(changes::between(earlier, body).iter().map(|it| format!("{label}: {it}")));
            }
            None => lines.push(format!("{label} is added")),
        }
    }
    lines
}
