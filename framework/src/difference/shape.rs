//! What two objects have in common, and where a third departs from that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::timeline::Fields;

pub(crate) enum Shape {
    /// The two have differed here.
    Any,
    Exact(Value),
    Map {
        fields: BTreeMap<String, Shape>,
        /// How many further keys each of the two has had. `None` if they have differed in that too.
        further: Option<usize>,
    },
    List(Vec<Shape>),
}

pub(crate) struct Departure {
    /// Such as `status.conditions.Ready.reason`.
    pub path: String,
    pub expected: Value,
    pub seen: Value,
}

impl Shape {
    pub fn of_both(one: &Value, other: &Value) -> Self {
        match (one, other) {
            (Value::Object(one), Value::Object(other)) => {
                let common = one
                    .iter()
                    .filter_map(|(key, it)| Some((key.clone(), Self::of_both(it, other.get(key)?))));
                let fields: BTreeMap<_, _> = common.collect();
                Self::Map { further: (one.len() == other.len()).then_some(one.len() - fields.len()), fields }
            }
            (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
                Self::List(one.iter().zip(other).map(|(one, other)| Self::of_both(one, other)).collect())
            }
            _ if one == other => Self::Exact(one.clone()),
            _ => Self::Any,
        }
    }

    pub fn departures(&self, seen: &Value) -> Vec<Departure> {
        let mut found = Vec::new();
        self.compare("", seen, &mut found);
        found
    }

    fn compare(&self, path: &str, seen: &Value, found: &mut Vec<Departure>) {
        match (self, seen) {
            (Self::Any, seen) if !seen.is_null() => {}
            (Self::Exact(expected), seen) if expected == seen => {}
            (Self::Map { fields, further: usual }, Value::Object(_) | Value::Null) => {
                for (key, field) in fields {
                    field.compare(&join(path, key), &seen[key], found);
                }
                let further: Vec<_> = seen
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| !fields.contains_key(*key))
                    .collect();
                if usual.is_none_or(|count| count == further.len()) {
                    return;
                } else if *usual != Some(0) {
                    let keys: Vec<_> = further.iter().map(|(key, _)| key.as_str()).collect();
                    let expected = format!("{} with generated keys", usual.unwrap_or_default()).into();
                    return found.push(Departure { path: join(path, "*"), expected, seen: keys.into() });
                }
                for (key, field) in further {
                    let absent = if field.is_object() {
                        Self::Map { fields: BTreeMap::new(), further: Some(0) }
                    } else {
                        Self::Exact(Value::Null)
                    };
                    absent.compare(&join(path, key), field, found);
                }
            }
            (Self::List(items), Value::Array(seen)) if items.len() == seen.len() => {
                for (index, (item, seen)) in items.iter().zip(seen).enumerate() {
                    item.compare(&join(path, &index.to_string()), seen, found);
                }
            }
            _ => {
                found.push(Departure { path: path.to_owned(), expected: self.example(), seen: seen.clone() });
            }
        }
    }

    /// Where the two have differed. A path that ends with `<generated>` is a mapping in which their keys have.
    pub fn loose_paths(&self, path: &str) -> Vec<String> {
        match self {
            Self::Any => vec![path.to_owned()],
            Self::Exact(_) => Vec::new(),
            Self::Map { fields, further } => {
                let within = fields.iter().flat_map(|(key, field)| field.loose_paths(&join(path, key)));
                within.chain((*further != Some(0)).then(|| join(path, "<generated>"))).collect()
            }
            Self::List(items) => items
                .iter()
                .enumerate()
                .flat_map(|(index, item)| item.loose_paths(&join(path, &index.to_string())))
                .collect(),
        }
    }

    fn example(&self) -> Value {
        match self {
            Self::Any => "<any>".into(),
            Self::Exact(value) => value.clone(),
            Self::Map { fields, .. } => fields.iter().map(|(key, it)| (key.clone(), it.example())).collect(),
            Self::List(items) => items.iter().map(Self::example).collect(),
        }
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

/// Where the two differ.
pub(crate) fn paths_between(one: &Value, other: &Value) -> Vec<String> {
    Shape::of_both(one, one).departures(other).into_iter().map(|it| it.path).collect()
}

/// Turns each list whose items have a name, a type or a key of their own, as conditions and taints do, into a mapping.
pub(crate) fn key_lists(value: &mut Value) {
    if let Value::Array(items) = value {
        let is_key = |key: &&str| {
            let keys: BTreeSet<_> = items.iter().filter_map(|item| item[*key].as_str()).collect();
            !items.is_empty() && keys.len() == items.len()
        };
        if let Some(key) = ["name", "type", "key"].into_iter().find(is_key) {
            *value = items.drain(..).map(|item| (item[key].text().to_owned(), item)).collect();
        }
    }
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Array(items) if is_ordered(key) => items.iter_mut().for_each(key_lists),
                    field => key_lists(field),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(key_lists),
        _ => {}
    }
}

/// The lists of a pod in which another order means another pod.
pub(crate) fn is_ordered(field: &str) -> bool {
    matches!(
        field,
        "containers" | "initContainers" | "command" | "args" | "env" | "envFrom" | "volumes" | "volumeMounts"
    )
}
