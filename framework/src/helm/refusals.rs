//! The API server's refusals in what Helm prints, where those hide the cause.

use std::sync::LazyLock;

use regex::Regex;

use crate::Error;
use crate::base::text;
use crate::difference::changes;
use crate::manifest::Document;
use crate::timeline::Object;

/// The server blames the whole `spec` of these kinds, though these of its fields may change.
const MUTABLE: [(&str, &[&str]); 2] = [
    (
        "StatefulSet",
        &[
            "replicas",
            "ordinals",
            "template",
            "updateStrategy",
            "revisionHistoryLimit",
            "persistentVolumeClaimRetentionPolicy",
            "minReadySeconds",
        ],
    ),
    ("PersistentVolumeClaim", &["resources", "volumeAttributesClassName"]),
];
const MOST_FIELDS: usize = 4;

fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap_or_else(|error| unreachable!("{error}"))
}

/// For a chart that puts objects into a namespace which does not exist.
pub(super) fn name_namespace(error: Error, printed: &str, is_run: bool) -> Error {
    static ABSENT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"namespaces "([a-z0-9-]+)" not found|in namespace ([a-z0-9-]+) because it is being terminated"#,
        )
    });
    let Some((_, [name])) = ABSENT.captures(printed).map(|found| found.extract()) else { return error };
    let way = if is_run {
        format!("pass --namespace {name}")
    } else {
        format!("make the test's namespace with `exact_name({name:?})`")
    };
    error.advise(format!("if the chart must be installed into namespace {name}, {way}"))
}

/// An error with a line for each immutable field that an upgrade would change. `None` if it was refused for anything else.
pub(super) fn of_immutable_fields(
    error: &Error,
    printed: &str,
    before: &[Document],
    after: &[Document],
) -> Option<Error> {
    static OBJECT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"([A-Z]\w+)[\w.]* "([^"\\]+)" is invalid: "#));
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"([a-z][\w.\[\]/-]*): (?:Invalid value|Forbidden|Required value|Unsupported value|Duplicate value)",
        )
    });
    static IMMUTABLE: LazyLock<Regex> =
        LazyLock::new(|| pattern("immutable|updates to .* are forbidden|cannot change|may not change"));

    let mut lines = Vec::new();
    for (object, causes) in OBJECT.captures_iter(printed).zip(OBJECT.split(printed).skip(1)) {
        let (_, [kind, name]) = object.extract();
        for (field, why) in FIELD.captures_iter(causes).zip(FIELD.split(causes).skip(1)) {
            IMMUTABLE.find(why)?;
            let is_it = |document: &&Document| document.kind().name == kind && document.body.name() == name;
            let versions = before.iter().find(is_it).zip(after.iter().find(is_it));
            let mut fields =
                versions.map(|(old, new)| changed_within(&field[1], old, new)).unwrap_or_default();
            if fields.is_empty() {
                fields.push(field[1].to_owned());
            }
            let line = format!(
                "{} is immutable in {}",
                text::name(&kind.to_lowercase(), name),
                text::abridged(fields, MOST_FIELDS).join(", ")
            );
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
    }
    let shorter = Error::new(error.kind(), format!("it is refused, since {}", lines.first()?));
    let advice = "keep that as it was, or else every user has to delete the object first";
    Some(shorter.details(&lines[1..]).advise(advice).about(error.topic().cloned()))
}

fn changed_within(field: &str, old: &Document, new: &Document) -> Vec<String> {
    let is_within = |path: &str, whole: &str| {
        path.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let mutable = MUTABLE.iter().filter(|(kind, _)| field == "spec" && new.kind().name == *kind);
    let mutable: Vec<_> = mutable.flat_map(|(_, names)| *names).map(|name| format!("spec.{name}")).collect();
    let mut differences = changes::between(&old.body, &new.body);
    differences
        .retain(|it| is_within(&it.path, field) && !mutable.iter().any(|free| is_within(&it.path, free)));
    // A claim's template may spell out its kind or not, and that is no change.
    differences.retain(|it| !it.path.ends_with("].apiVersion") && !it.path.ends_with("].kind"));
    differences.iter().map(changes::Difference::in_brief).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{ErrorKind, Manifest};

    fn set(version: &str) -> Vec<Document> {
        let claim = json!({"metadata": {"name": "data", "labels": {"chart": version}}});
        let spec = json!({"template": {"metadata": {"labels": {"chart": version}}}, "volumeClaimTemplates": [claim]});
        let set =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec});
        Manifest::from(set).documents().unwrap()
    }

    #[rstest::rstest]
    #[case(
        r#"cannot patch "db" with kind StatefulSet: StatefulSet.apps "db" is invalid: spec: Forbidden: updates to statefulset spec for fields other than 'replicas' are forbidden"#,
        Some("statefulset db is immutable in spec.volumeClaimTemplates[data].metadata.labels.chart (v1 -> v2)")
    )]
    #[case(
        r#"RoleBinding.rbac.authorization.k8s.io "a" is invalid: roleRef: Invalid value: {"Name":"b"}: cannot change roleRef"#,
        Some("rolebinding a is immutable in roleRef")
    )]
    #[case(
        r#"Job.batch "a" is invalid: [spec.parallelism: Invalid value: -1: must be positive, spec.template: Invalid value: {}: field is immutable]"#,
        None
    )]
    #[case("no matches for kind", None)]
    fn an_immutable_field_is_named(#[case] printed: &str, #[case] cause: Option<&str>) {
        let error =
            of_immutable_fields(&Error::new(ErrorKind::Manifest, ""), printed, &set("v1"), &set("v2"));
        assert_eq!(error.map(|it| it.headline().replace("it is refused, since ", "")).as_deref(), cause);
    }
}
