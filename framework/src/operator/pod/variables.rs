//! A container's variables and arguments, as the kubelet works them out.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::{Pod, contents, name_in};
use crate::Result;
use crate::api::Api;
use crate::timeline::{Fields, Object};
use crate::verdict::quantity;

pub(super) type Variables = BTreeMap<String, String>;

pub(super) async fn of(pod: &Pod, api: &Api) -> Result<Variables> {
    let mut variables = Variables::new();
    for source in pod.container["envFrom"].items() {
        for (kind, field) in [("ConfigMap", "configMapRef"), ("Secret", "secretRef")] {
            let pairs = pairs(pod, api, kind, &source[field]).await?;
            variables.extend(
                pairs.into_iter().map(|(key, value)| (format!("{}{key}", source["prefix"].text()), value)),
            );
        }
    }
    for variable in pod.container["env"].items() {
        let source = &variable["valueFrom"];
        let mut value = if source.is_object() {
            downward(pod, source)
        } else {
            Some(expanded(variable["value"].text(), &variables))
        };
        for (kind, field) in [("ConfigMap", "configMapKeyRef"), ("Secret", "secretKeyRef")] {
            let Some(key) = source[field]["key"].as_str() else { continue };
            value = pairs(pod, api, kind, &source[field]).await?.remove(key);
            if value.is_none() && source[field]["optional"] != true {
                return Err(pod.lacks(&format!(
                    "key {key} in {} {}",
                    kind.to_lowercase(),
                    name_in(&source[field])
                )));
            }
        }
        variables.extend(value.map(|value| (variable["name"].text().to_owned(), value)));
    }
    Ok(variables)
}

async fn pairs(pod: &Pod, api: &Api, kind: &str, source: &Value) -> Result<Variables> {
    if source.is_null() {
        return Ok(Variables::new());
    }
    let text = |(key, bytes): (String, Vec<u8>)| (key, String::from_utf8_lossy(&bytes).into_owned());
    match pod.read(api, kind, source).await? {
        Some(object) => Ok(contents(&object).into_iter().map(text).collect()),
        None if source["optional"] == true => Ok(Variables::new()),
        None => Err(pod.lacks(&format!("{} {}", kind.to_lowercase(), name_in(source)))),
    }
}

/// The value of a `fieldRef` or a `resourceFieldRef`.
pub(super) fn downward(pod: &Pod, source: &Value) -> Option<String> {
    if let Some(path) = source["fieldRef"]["fieldPath"].as_str() {
        return Some(field(&pod.object, path));
    }
    let reference = &source["resourceFieldRef"];
    let (bound, resource) = reference["resource"].as_str()?.split_once('.')?;
    let container =
        reference["containerName"].as_str().map_or(&pod.container, |name| pod.object.container(name));
    // Without a limit it is what the node has. A request that is not given is the limit.
    let of_a_node = Value::from(if resource == "cpu" { "2" } else { "8Gi" });
    let given = [bound, "limits"].into_iter().find_map(|bound| container["resources"][bound].get(resource));
    let amount = given.unwrap_or(if bound == "limits" { &of_a_node } else { &Value::Null });
    let divisor = Some(quantity::approximate(&reference["divisor"])).filter(|divisor| *divisor > 0.0);
    // A quotient that is a hair over a whole number is that number.
    Some((quantity::approximate(amount) / divisor.unwrap_or(1.0) * (1.0 - 1e-14)).ceil().to_string())
}

fn field(pod: &Value, path: &str) -> String {
    let (path, key) =
        path.split_once("['").map_or((path, None), |(path, key)| (path, key.strip_suffix("']")));
    match path.split('.').chain(key).fold(pod, |value, step| &value[step]) {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("\n")
        }
        value => value.text().to_owned(),
    }
}

/// The options in its `command`, and its `args`.
pub(super) fn args(container: &Value, variables: &Variables) -> Vec<String> {
    let options = container["command"].items().iter().skip_while(|word| !word.text().starts_with('-'));
    options.chain(container["args"].items()).map(|word| expanded(word.text(), variables)).collect()
}

fn expanded(text: &str, variables: &Variables) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\$|\$\(([^)]*)\)").expect("the pattern is fixed"));
    let value = |found: &Captures<'_>| match found.get(1) {
        Some(name) => variables.get(name.as_str()).map_or(found[0].to_owned(), String::clone),
        None => "$".to_owned(),
    };
    REFERENCE.replace_all(text, value).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_are_expanded_as_the_kubelet_does() {
        let container = json!({"command": ["python", "main.py", "-v"], "args": ["$(A)/$(B)", "$$(A)", "$A"]});
        assert_eq!(
            args(&container, &[("A".to_owned(), "1".to_owned())].into()),
            ["-v", "1/$(B)", "$(A)", "$A"]
        );
    }

    #[rstest::rstest]
    #[case("metadata.name", "a")]
    #[case("metadata.labels['example.com/b']", "c")]
    #[case("metadata.labels['absent']", "")]
    #[case("metadata.labels", r#"example.com/b="c""#)]
    fn a_field_of_the_pod(#[case] path: &str, #[case] value: &str) {
        assert_eq!(field(&json!({"metadata": {"name": "a", "labels": {"example.com/b": "c"}}}), path), value);
    }
}
