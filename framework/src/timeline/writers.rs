//! Who wrote a state, as far as `managedFields` tell.

use serde_json::Value;

use super::Fields;

/// The managers that own a field which differs between the two states. Their entries' times cannot tell,
/// since those have whole seconds. A field that was only removed has no owner, and so no known writer.
pub(super) fn writers(managed_fields: &Value, before: &Value, after: &Value) -> Vec<String> {
    let owners = |whole_maps| -> Vec<_> {
        let entries = managed_fields.items().iter();
        let owners = entries.filter(|it| owns_change(&it["fieldsV1"], before, after, whole_maps));
        owners.map(|entry| entry["manager"].text().to_owned()).collect()
    };
    // One who owns a map as a whole looks just like one who has lost each of its fields to others.
    let mut names = Some(owners(false)).filter(|names| !names.is_empty()).unwrap_or_else(|| owners(true));
    names.sort();
    names.dedup();
    names
}

fn owns_change(owned: &Value, before: &Value, after: &Value, whole_maps: bool) -> bool {
    let Some(parts) = owned.as_object().filter(|_| before != after) else { return false };
    let owns = |(part, within): (&String, &Value)| match part.split_once(':') {
        Some(("f", field)) => owns_change(within, &before[field], &after[field], whole_maps),
        Some((form @ ("k" | "v"), key)) => {
            let key: Value = serde_json::from_str(key).unwrap_or_default();
            let is_it = |item: &&Value| match key.as_object().filter(|_| form == "k") {
                Some(fields) => fields.iter().all(|(field, value)| item[field] == *value),
                None => **item == key,
            };
            let [before, after] =
                [before, after].map(|it| it.items().iter().find(is_it).unwrap_or(&Value::Null));
            owns_change(within, before, after, whole_maps)
        }
        // It is `.`, which stands for the field's being there.
        _ => before.is_null(),
    };
    if parts.is_empty() { whole_maps || !before.is_object() } else { parts.iter().any(owns) }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::a_field("/spec/size", json!(2), &["helm"])]
    #[case::an_item_by_its_key("/status/conditions/1/status", json!("True"), &["operator"])]
    #[case::an_item_by_its_value("/finalizers", json!(["guard"]), &["guard"])]
    #[case::a_whole_map("/selector", json!({"a": 1}), &["ousted"])]
    #[case::nobodys("/version", json!(2), &[])]
    fn the_writer_owns_what_changed(#[case] path: &str, #[case] value: Value, #[case] expected: &[&str]) {
        let condition = |kind: &str| json!({"f:status": {"f:conditions": {".": {}, format!(r#"k:{{"type":"{kind}"}}"#): {".": {}, "f:status": {}}}}});
        let managed = json!([
            {"manager": "helm", "fieldsV1": {"f:spec": {".": {}, "f:size": {}}}},
            {"manager": "ousted", "fieldsV1": {"f:spec": {}, "f:selector": {}}},
            {"manager": "guard", "fieldsV1": {"f:finalizers": {r#"v:"guard""#: {}}}},
            {"manager": "scheduler", "fieldsV1": condition("Placed")},
            {"manager": "operator", "fieldsV1": condition("Ready")},
        ]);
        let conditions = json!([{"type": "Placed", "status": "True"}, {"type": "Ready", "status": "False"}]);
        let before = json!({"version": 1, "finalizers": [], "selector": {}, "spec": {"size": 1}, "status": {"conditions": conditions}});
        let mut after = before.clone();
        *after.pointer_mut(path).unwrap() = value;
        assert_eq!(writers(&managed, &before, &after), expected);
    }
}
