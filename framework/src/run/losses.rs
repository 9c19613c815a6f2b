//! What an upgrade has destroyed. These rules are pure.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::effects::label;
use super::inventory::{CLAIM, Inventory};
use super::uses::{self, has_claim};
use crate::helm::is_kept;
use crate::isolation::{DEFINITION, Located};
use crate::timeline::{Fields, Object};
use crate::{Error, ErrorKind};

const KEEP: &str = "keep it in the chart, or first release a version that gives it the annotation helm.sh/resource-policy: keep";
const CREDENTIAL_WORDS: [&str; 5] = ["pass", "secret", "token", "cookie", "key"];

pub(super) struct Loss {
    /// The label of the object, as `--allow` takes it.
    pub subject: String,
    pub error: Error,
}

impl Loss {
    fn new(object: &Located, headline: &str, advice: &str) -> Self {
        Self { subject: label(object), error: Error::new(ErrorKind::Failed, headline).advise(advice) }
    }
}

pub(super) fn between(before: &Inventory, after: &Inventory, is_to_itself: bool) -> Vec<Loss> {
    let survivor = |old: &Located| after.objects.get(&old.key()).filter(|new| new.uid() == old.uid());
    let mut losses = Vec::new();
    for (kind, contents) in
        [(DEFINITION, "every object of that kind"), ("Namespace", "all that is in it"), (CLAIM, "its data")]
    {
        for deleted in before.of_kind(kind).filter(|old| survivor(old).is_none()) {
            let headline = format!("the upgrade has deleted {}, and with it {contents}", label(deleted));
            losses.push(Loss::new(deleted, &headline, KEEP));
        }
    }
    let claims: Vec<_> = before.of_kind(CLAIM).filter_map(survivor).collect();
    for claim in
        claims.iter().filter(|claim| !is_kept(**claim) && !after.workloads().any(|it| has_claim(it, claim)))
    {
        if let Some(user) = before.workloads().find(|workload| has_claim(workload, claim)) {
            let headline = format!(
                "the upgrade leaves {} to no workload: {} had its data there",
                label(claim),
                label(user)
            );
            losses.push(Loss::new(
                claim,
                &headline,
                "keep the names of the workload and of its claim, or use the old claim",
            ));
        }
    }
    losses.extend(changed_secrets(before, after, &claims, is_to_itself));
    losses
}

/// One key of a Secret, as a workload reads it.
struct Reading<'a> {
    secret: &'a Located,
    key: String,
    place: String,
    value: Vec<u8>,
}

fn readings<'a>(inventory: &'a Inventory, workload: &Located) -> Vec<Reading<'a>> {
    let mut readings = Vec::new();
    for read in uses::secrets(workload) {
        let Some(secret) = inventory.secret(workload.namespace(), read.secret) else { continue };
        for (key, encoded) in secret.object["data"].pairs() {
            let place = match read.key {
                Some(wanted) if wanted != key => continue,
                Some(_) => read.place.clone(),
                None => format!("{}{key}", read.place),
            };
            readings.push(Reading {
                secret,
                key,
                place,
                value: BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            });
        }
    }
    readings
}

/// The data on a claim may have been locked with the old value. A workload is followed by its claim, and a value by its
/// key or else by where it is read, since either may have a new name.
fn changed_secrets(
    before: &Inventory,
    after: &Inventory,
    claims: &[&Located],
    is_to_itself: bool,
) -> Vec<Loss> {
    let users_changes = changed_values(&before.revision.values, &after.revision.values);
    let mut changed: BTreeMap<String, (&Located, &Located, BTreeSet<String>)> = BTreeMap::new();
    for workload in after.workloads() {
        let shares_claim =
            |old: &&Located| claims.iter().any(|claim| has_claim(old, claim) && has_claim(workload, claim));
        let earlier: Vec<_> =
            before.workloads().filter(shares_claim).flat_map(|old| readings(before, old)).collect();
        for new in readings(after, workload) {
            let mut olds: Vec<_> = earlier
                .iter()
                .filter(|old| old.secret.name() == new.secret.name() && old.key == new.key)
                .collect();
            if olds.is_empty() {
                olds.extend(earlier.iter().filter(|old| old.place == new.place));
            }
            let is_harmless = |old: &&Reading<'_>| {
                old.value == new.value
                    || users_changes.iter().any(|text| explains(text, old) || explains(text, &new))
                    || (is_salted(&old.value) && is_salted(&new.value))
                    || (!is_to_itself && are_settings_alike_in_credentials(&old.value, &new.value))
            };
            if !olds.is_empty() && !olds.iter().any(is_harmless) {
                changed
                    .entry(new.secret.key())
                    .or_insert((new.secret, workload, BTreeSet::new()))
                    .2
                    .insert(new.key);
            }
        }
    }
    let loss = |(secret, workload, keys): (&Located, &Located, BTreeSet<String>)| {
        let (keys, reader) = (Vec::from_iter(keys).join(", "), label(workload));
        let headline = format!(
            "the upgrade has changed {keys} of {}, which {reader} reads; its claim has data from before",
            label(secret)
        );
        Loss::new(secret, &headline, "have the template keep the value that is there, as with `lookup`")
    };
    changed.into_values().map(loss).collect()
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
fn explains(given: &str, Reading { secret, value, .. }: &Reading<'_>) -> bool {
    let text = String::from_utf8_lossy(value);
    given == text
        || given == secret.name()
        || given == BASE64_STANDARD.encode(value)
        || (given.len() > 3 && text.contains(given))
}

/// Helm's `htpasswd` and `bcrypt` give another text each time for the same password.
fn is_salted(value: &[u8]) -> bool {
    String::from_utf8_lossy(value).contains("$2a$")
}

/// Charts keep whole files of settings in Secrets, and a new version may well change those.
fn are_settings_alike_in_credentials(old: &[u8], new: &[u8]) -> bool {
    let credentials = |value: &[u8]| {
        let text = std::str::from_utf8(value)
            .ok()
            .filter(|text| text.trim().contains('\n') && !text.starts_with("-----"))?;
        let settings = text.lines().filter_map(|line| line.trim().split_once([':', '=', ' ']));
        let is_credential =
            |(name, _): &(&str, &str)| CREDENTIAL_WORDS.iter().any(|word| name.to_lowercase().contains(word));
        let unquoted = |text: &str| text.trim_matches([' ', '"', '\'', ',', '=']).to_owned();
        Some(
            settings
                .filter(is_credential)
                .map(|(name, value)| (unquoted(name), unquoted(value)))
                .collect::<BTreeSet<_>>(),
        )
    };
    credentials(old).zip(credentials(new)).is_some_and(|(old, new)| {
        let is_replaced = |(name, _): &(String, String)| new.difference(&old).any(|(other, _)| other == name);
        !old.difference(&new).any(is_replaced)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::api::Collection;
    use crate::helm::Revision;

    fn object(kind: &str, name: &str, rest: &Value) -> Located {
        let mut object = json!({"metadata": {"name": name, "namespace": "a", "uid": name}});
        json_patch::merge(&mut object, rest);
        Located { collection: Collection::of(kind, "a"), object }
    }

    fn inventory(objects: &[Located], values: Value) -> Inventory {
        let mut inventory = Inventory {
            revision: Arc::new(Revision { values, ..Revision::default() }),
            ..Inventory::default()
        };
        inventory.add(objects.to_vec());
        inventory
    }

    fn lost(before: &Inventory, after: &Inventory) -> Vec<String> {
        between(before, after, false).into_iter().map(|loss| loss.subject).collect()
    }

    fn set(name: &str, container: &Value) -> Located {
        let pod = json!({"containers": [container], "volumes": [{"name": "login", "secret": {"secretName": "login"}}]});
        let spec =
            json!({"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]});
        object("StatefulSet", name, &json!({"spec": spec}))
    }

    fn secret(name: &str, value: &str) -> Located {
        object("Secret", name, &json!({"data": {"password": BASE64_STANDARD.encode(value), "user": "YQ=="}}))
    }

    fn variable(secret: &str, key: &str) -> Value {
        json!({"env": [{"name": "P", "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}]})
    }

    fn claim(rest: &Value) -> Located {
        object(CLAIM, "data-db-2", rest)
    }

    #[rstest]
    #[case::it_stays("db", json!({}), false)]
    #[case::its_workload_is_renamed("database", json!({}), true)]
    #[case::but_it_is_kept("database", json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}), false)]
    #[case::it_is_made_anew("db", json!({"metadata": {"uid": "other"}}), true)]
    #[case::it_is_being_deleted("db", json!({"metadata": {"deletionTimestamp": "now"}}), true)]
    fn a_claim_is_lost(#[case] workload: &str, #[case] claim_after: Value, #[case] is_lost: bool) {
        let before = inventory(&[set("db", &json!({})), claim(&json!({}))], Value::Null);
        let after = inventory(&[set(workload, &json!({})), claim(&claim_after)], Value::Null);
        assert_eq!(
            lost(&before, &after),
            Vec::from_iter(is_lost.then_some("persistentvolumeclaim data-db-2"))
        );
    }

    #[rstest]
    #[case::a_variable(variable("login", "password"), true)]
    #[case::another_key(variable("login", "user"), false)]
    #[case::all_variables(json!({"envFrom": [{"secretRef": {"name": "login"}}]}), true)]
    #[case::a_folder(json!({"volumeMounts": [{"name": "login", "mountPath": "/login"}]}), true)]
    #[case::another_file(json!({"volumeMounts": [{"name": "login", "mountPath": "/user", "subPath": "user"}]}), false)]
    #[case::not_at_all(json!({}), false)]
    fn a_new_password_counts_if_it_is_read_as(#[case] container: Value, #[case] is_lost: bool) {
        let with = |password| {
            inventory(&[set("db", &container), claim(&json!({})), secret("login", password)], Value::Null)
        };
        assert_eq!(lost(&with("one"), &with("two")), Vec::from_iter(is_lost.then_some("secret login")));
    }

    #[rstest]
    #[case::drawn_anew("one", "two", json!({"replicas": 2}), true)]
    #[case::given_by_the_user("one", "two", json!({"auth": {"password": "two"}}), false)]
    #[case::within_a_url("db://one", "db://second", json!({"users": [{"password": "second"}]}), false)]
    #[case::salted("a:$2a$10$one", "a:$2a$10$two", Value::Null, false)]
    #[case::settings("level: 1\npassword: one", "level: 2\npassword: one\ntoken: new", Value::Null, false)]
    #[case::a_password_among_settings(
        "level: 1\npassword: one",
        "level: 1\npassword: two",
        Value::Null,
        true
    )]
    #[case::a_private_key("-----BEGIN\none\n-----END", "-----BEGIN\ntwo\n-----END", Value::Null, true)]
    fn a_value_of_a_renamed_secret(
        #[case] old: &str,
        #[case] new: &str,
        #[case] values: Value,
        #[case] is_lost: bool,
    ) {
        let with = |name, value, values| {
            inventory(
                &[set("db", &variable(name, "password")), claim(&json!({})), secret(name, value)],
                values,
            )
        };
        let lost = lost(&with("login", old, Value::Null), &with("auth", new, values));
        assert_eq!(lost, Vec::from_iter(is_lost.then_some("secret auth")));
    }

    #[test]
    fn a_workload_without_a_claim_may_get_a_new_password() {
        let with = |password| {
            inventory(&[set("db", &variable("login", "password")), secret("login", password)], Value::Null)
        };
        assert_eq!(lost(&with("one"), &with("two")), [""; 0]);
    }
}
