//! What an expectation can say of a field beside its value, as in `{"$gte": 2}`.

use std::cmp::Ordering;

use regex::Regex;
use serde_json::{Map, Value};

use super::quantity::number;

const NAMES: [&str; 7] = ["$present", "$regex", "$length", "$gt", "$gte", "$lt", "$lte"];

/// Any other key that begins with a dollar sign, such as `$ref`, is a field's name.
pub(super) fn are_among(fields: &Map<String, Value>) -> bool {
    NAMES.iter().any(|name| fields.contains_key(*name))
}

/// It has to match the whole text, so that `Ready` does not match `NotReady`.
fn regex(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(pattern).and_then(|_| Regex::new(&format!("(?s)^(?:{pattern})$")))
}

pub(super) fn misuse(path: &str, fields: &Map<String, Value>) -> Option<String> {
    fields.iter().find_map(|(name, argument)| {
        let takes = match (name.as_str(), argument) {
            ("$present", Value::Bool(_)) => return None,
            ("$present", _) => "true or false",
            ("$regex", Value::String(pattern)) => {
                let why = regex(pattern).err()?.to_string();
                return Some(format!(
                    "$regex at {path} is not valid: {}",
                    why.lines().last().unwrap_or_default()
                ));
            }
            ("$regex", _) => "a string",
            ("$length", Value::Object(bounds))
                if !bounds.is_empty() && bounds.keys().all(|it| NAMES[3..].contains(&&**it)) =>
            {
                return misuse(path, bounds);
            }
            ("$length", length) if length.is_u64() => return None,
            ("$length", _) => "a number or a comparison",
            (name, bound) if NAMES.contains(&name) && number(bound).is_some() => return None,
            (name, _) if NAMES.contains(&name) => "a number or a quantity",
            _ => return Some(format!("{name} at {path} stands beside a constraint, and is none")),
        };
        Some(format!("{name} at {path} takes {takes}"))
    })
}

/// A field that is absent meets none of them but `$present: false` and `$length: 0`, so a misspelled one does not pass.
pub(super) fn hold(fields: &Map<String, Value>, seen: &Value) -> bool {
    fields.iter().all(|(name, argument)| {
        let order = || number(seen).zip(number(argument)).and_then(|(seen, bound)| seen.partial_cmp(&bound));
        match (name.as_str(), argument) {
            ("$present", _) => *argument == !seen.is_null(),
            ("$regex", Value::String(pattern)) => {
                seen.as_str().is_some_and(|text| regex(pattern).is_ok_and(|it| it.is_match(text)))
            }
            ("$length", Value::Object(bounds)) => {
                seen.as_array().is_some_and(|items| hold(bounds, &items.len().into()))
            }
            ("$length", length) => {
                seen.as_array().map_or(seen.is_null() && *length == 0, |items| *length == items.len())
            }
            ("$gt", _) => order().is_some_and(Ordering::is_gt),
            ("$gte", _) => order().is_some_and(Ordering::is_ge),
            ("$lt", _) => order().is_some_and(Ordering::is_lt),
            ("$lte", _) => order().is_some_and(Ordering::is_le),
            _ => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use crate::verdict::matching::{differences, why_vacuous};

    fn field(text: &str) -> serde_json::Value {
        crate::manifest::plain_yaml("", &format!("a: {text}")).unwrap()
    }

    #[rstest]
    #[case("{$present: true}", &["0", "''", "[]"], &["null"])]
    #[case("{$present: false}", &["null"], &["false"])]
    #[case("{$regex: 'Ready|Done'}", &["Ready", "Done"], &["NotReady", "ReadyNot", "null", "[Ready]"])]
    #[case("{$regex: '.*b.*'}", &[r#""a\nb\nc""#], &["a"])]
    #[case("{$gt: 1, $lte: 3}", &["1.5", "3", "'2'", "1001m"], &["1", "4", "null", "x", "[2]"])]
    #[case("{$gte: 1Gi}", &["1024Mi", "2G"], &["1G"])]
    #[case("{$lt: 1}", &["0", "-1"], &["1", "null", "''", "false"])]
    #[case("{$length: 2}", &["[1, 1]"], &["[1]", "ab", "null"])]
    #[case("{$length: 0}", &["[]", "null"], &["[1]", "x"])]
    #[case("{$length: {$lt: 2}}", &["[]", "[1]"], &["[1, 2]", "null"])]
    #[case("[{$gt: 1}, {$gt: 2}]", &["[3, 2]"], &["[3]", "[2, 2]"])]
    #[case("{$ref: x}", &["{$ref: x}"], &["x"])]
    fn a_constraint_matches(#[case] expected: &str, #[case] fitting: &[&str], #[case] others: &[&str]) {
        assert_eq!(why_vacuous(&field(expected)), None);
        for seen in fitting.iter().chain(others) {
            assert_eq!(
                differences(&field(expected), &field(seen)).is_empty(),
                fitting.contains(seen),
                "{seen}"
            );
        }
    }

    #[rstest]
    #[case("{$present: 1}", "takes true or false")]
    #[case("{$regex: 'a)|(b'}", "is not valid")]
    #[case("{$gt: many}", "takes a number")]
    #[case("{$length: -1}", "takes a number")]
    #[case("{$length: {}}", "takes a number")]
    #[case("{$length: {$gt: x}}", "takes a number")]
    #[case("{$gt: 1, b: 2}", "stands beside")]
    #[case("{$gt: 1, $exactly: []}", "stands beside")]
    fn misuse_is_refused(#[case] expected: &str, #[case] why: &str) {
        assert!(why_vacuous(&field(expected)).is_some_and(|it| it.contains(why)));
    }
}
