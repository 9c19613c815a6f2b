//! The values of every Secret that this process has met, so that no message repeats one.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::timeline::{Fields, Kind, SECRET};

const HIDDEN: &str = "[secret]";
/// Hiding shorter values, such as `admin` or `1`, would garble ordinary words.
const SHORTEST: usize = 6;

/// Longest first, so that a value that contains another is hidden whole.
static VALUES: RwLock<BTreeSet<(Reverse<usize>, String)>> = RwLock::new(BTreeSet::new());

/// Takes the body of a Secret, or of a patch to one.
pub(crate) fn learn(secret: &Value) {
    let mut forms = Vec::new();
    for encoded in secret["data"].pairs().into_values() {
        forms.extend(BASE64_STANDARD.decode(&encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()));
        forms.push(encoded);
    }
    for plain in secret["stringData"].pairs().into_values() {
        forms.extend([BASE64_STANDARD.encode(&plain), plain]);
    }
    // Messages are built a line at a time.
    let lines =
        forms.iter().flat_map(|form| form.lines()).map(str::trim).filter(|line| line.len() >= SHORTEST);
    let mut values = VALUES.write().unwrap_or_else(PoisonError::into_inner);
    values.extend(lines.map(|line| (Reverse(line.len()), line.to_owned())));
}

pub(crate) fn hide(text: &str) -> Cow<'_, str> {
    let values = VALUES.read().unwrap_or_else(PoisonError::into_inner);
    values.iter().fold(text.into(), |text, (_, value)| {
        if text.contains(value) { text.replace(value, HIDDEN).into() } else { text }
    })
}

/// An object as it may be written to a report.
pub(crate) fn redacted(object: &Value) -> Value {
    let mut object = object.clone();
    if Kind::of(&object) == SECRET {
        for field in ["/data", "/stringData", "/metadata/annotations"] {
            let values = object.pointer_mut(field).and_then(Value::as_object_mut);
            values.into_iter().flatten().for_each(|(_, value)| *value = HIDDEN.into());
        }
    }
    hide_within(&mut object);
    object
}

fn hide_within(value: &mut Value) {
    match value {
        Value::String(text) => *text = hide(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(hide_within),
        Value::Object(fields) => fields.values_mut().for_each(hide_within),
        _ => {}
    }
}
