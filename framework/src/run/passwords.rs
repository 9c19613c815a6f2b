//! Which values an upgrade has changed under a workload whose data may have been locked with the old ones.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::inventory::Inventory;
use super::uses::{self, has_claim};
use crate::isolation::Located;
use crate::kinds;
use crate::timeline::{Fields, Object};

const OF_CREDENTIALS: [&str; 6] = ["pass", "pwd", "secret", "token", "cookie", "key"];
const OF_SETTINGS: [&str; 10] =
    ["level", "debug", "timeout", "interval", "enable", "format", "port", "size", "limit", "version"];

pub(super) struct Changed<'a> {
    /// The Secret, or a workload that has the value in its own template.
    pub source: &'a Located,
    pub reader: &'a Located,
    pub keys: BTreeSet<String>,
    /// The Secret that had the old value, if that is another.
    pub former: Option<&'a Located>,
}

/// One value, as a workload reads it.
struct Reading<'a> {
    source: &'a Located,
    key: String,
    place: String,
    value: String,
}

/// A workload is followed by its claims, since it may have a new name.
pub(super) fn changed<'a>(
    before: &'a Inventory,
    after: &'a Inventory,
    claims: &[&Located],
    is_to_itself: bool,
) -> Vec<Changed<'a>> {
    let users_changes = changed_values(&before.revision.values, &after.revision.values);
    let is_harmless = |old: &Reading<'_>, new: &Reading<'_>| {
        old.value == new.value
            || users_changes.iter().any(|given| explains(given, old) || explains(given, new))
            || (is_salted(old) && is_salted(new))
            || (!is_to_itself && only_settings_differ(old, new))
    };
    let mut changed = BTreeMap::new();
    for reader in after.workloads() {
        let shares_claim =
            |old: &&Located| claims.iter().any(|claim| has_claim(old, claim) && has_claim(reader, claim));
        let earlier: Vec<_> =
            before.workloads().filter(shares_claim).flat_map(|old| readings(before, old)).collect();
        let current = readings(after, reader);
        for new in &current {
            let olds = predecessors(new, &earlier, &current);
            if let Some(old) = olds.first().filter(|_| !olds.iter().any(|old| is_harmless(old, new))) {
                let former = Some(old.source).filter(|old| old.name() != new.source.name());
                let first = Changed { source: new.source, reader, keys: BTreeSet::new(), former };
                changed.entry(new.source.key()).or_insert(first).keys.insert(new.key.clone());
            }
        }
    }
    changed.into_values().collect()
}

fn readings<'a>(inventory: &'a Inventory, workload: &'a Located) -> Vec<Reading<'a>> {
    let mut readings = Vec::new();
    for read in uses::secrets(workload) {
        let Some(source) = inventory.secret(workload.namespace(), read.secret) else { continue };
        for (key, encoded) in source.object["data"].pairs() {
            let place = match read.key {
                Some(wanted) if wanted != key => continue,
                Some(_) => read.place.clone(),
                None => format!("{}{key}", read.place),
            };
            let bytes = BASE64_STANDARD.decode(&encoded).unwrap_or_default();
            readings.push(Reading { source, key, place, value: String::from_utf8(bytes).unwrap_or(encoded) });
        }
    }
    let variables =
        kinds::pod_template(&workload.object).containers().flat_map(|container| container["env"].items());
    for variable in
        variables.filter(|it| it["value"].is_string() && mentions(it["name"].text(), &OF_CREDENTIALS))
    {
        let (key, value) = (variable["name"].text().to_owned(), variable["value"].text().to_owned());
        readings.push(Reading { source: workload, place: format!("${key}"), key, value });
    }
    readings
}

/// What it was before: the same key, or else what was read in its place, or else a credential that its Secret has lost.
fn predecessors<'r, 'a>(
    new: &Reading<'_>,
    earlier: &'r [Reading<'a>],
    current: &[Reading<'_>],
) -> Vec<&'r Reading<'a>> {
    let is_same = |one: &Reading<'_>, other: &Reading<'_>| {
        one.source.key() == other.source.key() && one.key == other.key
    };
    let is_renamed = |old: &Reading<'_>| {
        old.source.key() == new.source.key()
            && [&old.key, &new.key].into_iter().all(|key| mentions(key, &OF_CREDENTIALS))
            && !current.iter().any(|other| is_same(old, other) || other.value == old.value)
    };
    let tests: [&dyn Fn(&Reading<'_>) -> bool; 3] =
        [&|old| is_same(old, new), &|old| old.place == new.place, &is_renamed];
    let matches = tests.into_iter().map(|test| earlier.iter().filter(|old| test(old)).collect::<Vec<_>>());
    matches.into_iter().find(|olds| !olds.is_empty()).unwrap_or_default()
}

fn mentions(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.to_lowercase().contains(word))
}

/// The text of each value that the user has given one revision, and not the other.
fn changed_values(before: &Value, after: &Value) -> Vec<String> {
    match (before, after) {
        _ if before == after => Vec::new(),
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let keys: BTreeSet<_> =
                [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
            keys.into_iter().flat_map(|key| changed_values(&before[key], &after[key])).collect()
        }
        (Value::Array(_) | Value::Null, Value::Array(_) | Value::Null) => {
            (0..before.items().len().max(after.items().len()))
                .flat_map(|at| changed_values(&before[at], &after[at]))
                .collect()
        }
        _ => {
            let given = [before, after].into_iter().filter(|value| !value.is_null());
            given.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).collect()
        }
    }
}

/// Whether a value of the user's is in that one, or names its Secret. A short one would be in any.
fn explains(given: &str, Reading { source, value, .. }: &Reading<'_>) -> bool {
    given == value
        || given == source.name()
        || given == BASE64_STANDARD.encode(value)
        || (given.len() > 3 && value.contains(given))
}

/// Helm's `htpasswd` and `bcrypt` give another text each time for the same password.
fn is_salted(reading: &Reading<'_>) -> bool {
    reading.value.contains("$2a$")
}

/// Charts keep settings in Secrets too, even whole files of them, and a new version may well change those.
fn only_settings_differ(old: &Reading<'_>, new: &Reading<'_>) -> bool {
    let is_plain_setting = mentions(&new.key, &OF_SETTINGS) && !mentions(&new.key, &OF_CREDENTIALS);
    let is_variable = !old.source.is_a("Secret") && !new.source.is_a("Secret");
    let keeps_credentials = |(old, new): (BTreeSet<_>, BTreeSet<_>)| {
        let is_replaced = |(name, _): &(String, String)| new.difference(&old).any(|(other, _)| other == name);
        !old.difference(&new).any(is_replaced)
    };
    is_plain_setting
        || is_variable
        || credentials_in(&old.value).zip(credentials_in(&new.value)).is_some_and(keeps_credentials)
}

/// Each with its name, or with its user if it is in a URL. `None` unless that is a file of settings.
fn credentials_in(text: &str) -> Option<BTreeSet<(String, String)>> {
    if !text.trim().contains('\n') || text.trim_start().starts_with("-----") {
        return None;
    }
    let settings = text.lines().filter_map(|line| line.trim().split_once([':', '=', ' ']));
    let of_urls = text
        .split("://")
        .skip(1)
        .filter_map(|rest| rest.split_whitespace().next()?.rsplit_once('@')?.0.split_once(':'));
    let unquoted = |text: &str| text.trim_matches([' ', '"', '\'', ',', '=']).to_owned();
    let all = settings.filter(|(name, _)| mentions(name, &OF_CREDENTIALS)).chain(of_urls);
    Some(all.map(|(name, value)| (unquoted(name), unquoted(value))).collect())
}
