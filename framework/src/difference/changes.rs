//! What differs between two states of an object, field by field.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::base::text::{self, secrets};
use crate::timeline::Fields;

const MOST_LINES: usize = 200;
const LONGEST_BRIEF: usize = 60;

/// Each side is YAML, or `None` where the field was absent.
#[derive(Debug, Serialize)]
pub(crate) struct Difference {
    pub path: String,
    before: Option<String>,
    after: Option<String>,
}

impl Difference {
    /// The path, and both sides if those are short.
    pub fn in_brief(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|side| side.as_deref().unwrap_or("nothing"));
        let is_short = |side: &str| side.len() <= LONGEST_BRIEF && !side.contains('\n');
        if is_short(before) && is_short(after) {
            format!("{} ({before} -> {after})", self.path)
        } else {
            self.path.clone()
        }
    }

    pub fn size(&self) -> usize {
        self.before.iter().chain(&self.after).chain([&self.path]).map(String::len).sum()
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [before, after] = [&self.before, &self.after]
            .map(|side| side.as_deref().unwrap_or("nothing").replace('\n', "\n    "));
        write!(out, "{}: {before} -> {after}", self.path)
    }
}

pub(crate) fn between(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    // Which of a Secret's values has changed is not told either.
    if after["kind"] == "Secret" {
        compare("", &secrets::redacted(before), &secrets::redacted(after), &mut found);
    } else {
        compare("", before, after, &mut found);
    }
    found
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    if before == after || path == ".metadata.resourceVersion" {
        return;
    }
    if let (Value::Object(old), Value::Object(new)) = (before, after) {
        for field in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            compare(&format!("{path}.{field}"), &before[field], &after[field], found);
        }
    } else if let Some(key) = list_key(before, after) {
        let names = before.items().iter().chain(after.items()).map(|item| key_of(item, key));
        for name in names.collect::<BTreeSet<_>>() {
            let [before, after] = [before, after].map(|list| {
                list.items().iter().find(|item| key_of(item, key) == name).unwrap_or(&Value::Null)
            });
            compare(&format!("{path}[{name}]"), before, after, found);
        }
    } else {
        found.push(Difference { path: text::quoted(&path[1..]), before: yaml(before), after: yaml(after) });
    }
}

/// The field that tells the items of both lists apart, as a condition's type does.
fn list_key(before: &Value, after: &Value) -> Option<&'static str> {
    let is_key = |key: &str, list: &Value| {
        let names: BTreeSet<_> = list.items().iter().filter_map(|item| item.pointer(key)?.as_str()).collect();
        list.is_array() && names.len() == list.items().len()
    };
    ["/name", "/type", "/metadata/name"].into_iter().find(|key| is_key(key, before) && is_key(key, after))
}

fn key_of<'a>(item: &'a Value, key: &str) -> &'a str {
    item.pointer(key).map(Fields::text).unwrap_or_default()
}

fn yaml(value: &Value) -> Option<String> {
    let yaml = (!value.is_null()).then(|| text::yaml(value))?;
    Some(text::abridged(yaml.lines().map(text::quoted), MOST_LINES).join("\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::text::secrets::Secrets;

    #[test]
    fn items_are_compared_by_their_key() {
        let before = json!({"gone": 1, "list": [{"type": "A", "n": 1}, {"type": "B", "n": 1}]});
        let after = json!({"list": [{"type": "B", "n": 2}, {"type": "A", "n": 1}]});
        assert_eq!(
            json!(between(&before, &after)),
            json!([{"path": "gone", "before": "1", "after": null}, {"path": "list[B].n", "before": "1", "after": "2"}])
        );
    }

    #[test]
    fn no_secret_shows_on_either_side() {
        let secret = |data: Value| json!({"apiVersion": "v1", "kind": "Secret", "data": data});
        let found = std::sync::Arc::<Secrets>::default().within(|| {
            secrets::learn(&json!({"stringData": {"a": "hunter2"}}));
            let copied = json!({"hunter2": 1, "metadata": {"name": "hunter2"}});
            let short = between(&secret(json!({"a": "azl6"})), &secret(json!({"a": "azl7", "b": "azl8"})));
            format!("{short:?}{:?}", between(&json!({}), &copied))
        });
        assert!(found.contains("data.b") && !found.contains("azl") && !found.contains("hunter2"), "{found}");
    }
}
