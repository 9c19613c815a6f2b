//! Whether the fields of an expectation or a patch exist. A misspelled one is always absent, so `null` would match it, or
//! remove nothing.

use serde_json::{Value, json};

use crate::base::text;
use crate::timeline::Fields;
use crate::wait::Terms;
use crate::waiting::Subject;
use crate::{Error, ErrorKind, Result};

/// No kind has it, so the request ends before any admission sees it.
const UNKNOWN: &str = "kindtestProbe";

/// Has the server decode the outline of `expected`, which makes it name each unknown field. That takes the right to
/// create the kind. Returns whether the cluster has the kind yet.
pub(super) async fn check_fields(
    subject: &Subject,
    terms: &Terms,
    what: &str,
    expected: &Value,
) -> Result<bool> {
    let api = subject.scope.api.under(&terms.context);
    let Ok(Some(collection)) = api.discover(&subject.kind, &subject.scope.namespace).await else {
        return Ok(false);
    };
    let mut body = outline(expected);
    let metadata = body["metadata"].as_object().cloned().unwrap_or_default();
    body["metadata"] = metadata.into_iter().chain([(UNKNOWN.to_owned(), json!(true))]).collect();
    (body["apiVersion"], body["kind"]) =
        (subject.kind.api_version.as_ref().into(), subject.kind.name.as_ref().into());

    let refusal = api.json::<Value>(&collection.strict_dry_run(&body)).await.err();
    let message = refusal.as_ref().and_then(Error::status).map_or("", |status| &status.message);
    let fields = message.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
    let unknown = text::abridged(fields.filter(|field| !field.ends_with(UNKNOWN)).map(str::to_owned), 10);
    if unknown.is_empty() {
        return Ok(true);
    }
    let headline = format!("{what} has what no {} has: {}", subject.kind.name, unknown.join(", "));
    Err(Error::new(ErrorKind::Usage, headline).advise("check the spelling, and where it stands"))
}

/// Its mappings and lists, with null for each value and constraint, since that fits every type.
fn outline(expected: &Value) -> Value {
    match expected {
        Value::Object(fields) if fields.contains_key("$exactly") => {
            expected["$exactly"].items().iter().map(outline).collect()
        }
        Value::Object(fields) if fields.contains_key("$all") => json!([outline(&expected["$all"])]),
        Value::Object(fields) if fields.contains_key("$anyOf") => {
            expected["$anyOf"].items().iter().map(outline).fold(Value::Null, union)
        }
        Value::Object(fields) if !fields.keys().any(|key| key.starts_with('$')) => {
            fields.iter().map(|(key, field)| (key.clone(), outline(field))).collect()
        }
        Value::Array(items) => items.iter().map(outline).collect(),
        _ => Value::Null,
    }
}

/// An outline with the fields of both.
fn union(one: Value, other: Value) -> Value {
    match (one, other) {
        (Value::Object(mut fields), Value::Object(others)) => {
            for (key, other) in others {
                let both = union(fields.remove(&key).unwrap_or_default(), other);
                fields.insert(key, both);
            }
            fields.into()
        }
        (Value::Array(items), Value::Array(others)) => items.into_iter().chain(others).collect(),
        (Value::Null, other) => other,
        (one, _) => one,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_has_the_fields_of_every_choice() {
        let choices = json!([null, {"a": {"b": 1}, "list": [{"c": 1}]}, {"a": {"d": 1}, "list": [{"e": 1}]}]);
        let all = json!({"a": {"b": null, "d": null}, "list": [{"c": null}, {"e": null}]});
        assert_eq!(outline(&json!({"status": {"$anyOf": choices}})), json!({"status": all}));
    }
}
