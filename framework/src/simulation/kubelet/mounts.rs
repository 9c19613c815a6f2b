//! What is wrong with the paths at which a container mounts its volumes.

use std::path::Path;

use serde_json::Value;

use super::objects::{CONFIG_MAP, Objects, SECRET};
use crate::timeline::Fields;

/// Stands for a value that is set, and not known here.
const SOMETHING: &str = "value";

pub(super) fn fault(pod: &Value, container: &Value, objects: &Objects) -> Option<String> {
    let mounts = container["volumeMounts"].items();
    let is_of = |mount: &Value, types: &[&str]| {
        let mut volumes = pod["spec"]["volumes"].items().iter();
        volumes.any(|it| it["name"] == mount["name"] && types.iter().any(|kind| it[kind].is_object()))
    };
    let of_mount = |mount: &Value| {
        let path = Path::new(mount["mountPath"].text());
        // The kubelet makes a folder there to mount it on.
        let holds_it = |outer: &Value| {
            outer != mount
                && path.starts_with(outer["mountPath"].text())
                && outer["subPath"].is_null()
                && is_of(outer, &["configMap", "secret", "projected", "downwardAPI"])
        };
        let is_file = mount["subPath"].is_string() && is_of(mount, &["configMap", "secret"]);
        match expand(mount["subPathExpr"].text(), |name| variable(pod, container, objects, name)) {
            Err(name) => Some(format!("missing value for {name}")),
            Ok(part) if part.starts_with('/') => {
                Some(format!("error SubPath `{part}` must not be an absolute path"))
            }
            Ok(part) if part.split('/').any(|it| it == "..") => {
                Some(format!("unable to provision SubPath `{part}`: must not contain '..'"))
            }
            Ok(_) if path == Path::new("/") => Some("no volume can be mounted at /".to_owned()),
            Ok(_) if is_file && mounts.iter().any(holds_it) => {
                Some(format!("the file {} cannot be mounted inside a ConfigMap or a Secret", path.display()))
            }
            Ok(_) => None,
        }
    };
    mounts.iter().find_map(of_mount)
}

/// The error is the name of a variable that is not set. An empty one counts as such.
fn expand(expression: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let expression = expression.replace("$$", "");
    let mut parts = expression.split("$(");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.try_fold(start, |text, part| match part.split_once(')') {
        Some((name, rest)) => Ok(text + &value_of(name).filter(|it| !it.is_empty()).ok_or(name)? + rest),
        None => Ok(text + part),
    })
}

fn variable(pod: &Value, container: &Value, objects: &Objects, name: &str) -> Option<String> {
    let may_supply = |source: &Value| {
        let Some(key) = name.strip_prefix(source["prefix"].text()) else { return false };
        let (kind, field) = if source["secretRef"].is_object() {
            (SECRET, "secretRef")
        } else {
            (CONFIG_MAP, "configMapRef")
        };
        // An optional one has not been read.
        let object = objects.get(&(kind, source[field]["name"].text().to_owned()));
        object.is_none_or(|it| it.is_null() || it["data"].get(key).is_some())
    };
    let Some(own) = container["env"].items().iter().rfind(|it| it["name"] == name) else {
        let is_of_service = name.contains("_SERVICE_") || name.contains("_PORT");
        return (is_of_service || container["envFrom"].items().iter().any(may_supply))
            .then(|| SOMETHING.to_owned());
    };
    // Such as `metadata.labels['app']`.
    let field = own["valueFrom"]["fieldRef"]["fieldPath"].text();
    let entry = field.strip_prefix("metadata.").and_then(|it| it.strip_suffix("']")?.split_once("['"));
    let value = match entry {
        Some((map, key)) => pod["metadata"][map][key].text(),
        None if own["valueFrom"].is_object() => SOMETHING,
        None => own["value"].text(),
    };
    Some(value.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[rstest::rstest]
    #[case(json!({"subPathExpr": "$(APP)/$(NAME)"}), "")]
    #[case(json!({"subPathExpr": "$(TIER)"}), "missing value for TIER")]
    #[case(json!({"subPathExpr": "$(ROOT)"}), "absolute")]
    #[case(json!({"subPathExpr": "a/$(UP)"}), "must not contain")]
    #[case(json!({"mountPath": "/etc/app/file", "subPath": "file"}), "inside a ConfigMap")]
    #[case(json!({"mountPath": "/etc/apple", "subPath": "file"}), "")]
    fn a_path_is_judged_with_its_variables(#[case] mut mount: Value, #[case] why: &str) {
        let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let variables = [
            field("APP", "metadata.labels['app']"),
            field("TIER", "metadata.labels['tier']"),
            field("NAME", "metadata.name"),
            json!({"name": "ROOT", "value": "/a"}),
            json!({"name": "UP", "value": ".."}),
        ];
        mount["name"] = "map".into();
        let container =
            json!({"env": variables, "volumeMounts": [mount, {"name": "map", "mountPath": "/etc/app"}]});
        let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"volumes": [{"name": "map", "configMap": {}}]}});
        let fault = fault(&pod, &container, &Objects::new()).unwrap_or_default();
        assert!(fault.contains(why) && fault.is_empty() == why.is_empty(), "{fault}");
    }
}
