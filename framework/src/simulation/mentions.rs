//! The evidence that a program is told to create a Secret or a ConfigMap of some name.

use std::collections::HashSet;

use serde_json::Value;

use super::needs;
use crate::timeline::{Fields, Kind, Object};

/// Beside one of these, a name is not just that of a host or an account.
const SIGNS: [&str; 5] = ["secret", "cert", "tls", "configmap", "resourcenames"];

#[derive(Default)]
pub(super) struct Mentions {
    words: HashSet<String>,
    beside_a_sign: HashSet<String>,
    /// Those of the test's Services, accounts and servers. Settings are full of these.
    other_names: HashSet<String>,
}

impl Mentions {
    pub fn add(&mut self, body: &Value) {
        if matches!(
            body["kind"].text(),
            "Service" | "ServiceAccount" | "Deployment" | "StatefulSet" | "DaemonSet"
        ) {
            self.other_names.insert(body.name().to_owned());
        }
        // A pod that repeats what it needs, mistake and all, tells nobody to create that.
        let needed: HashSet<_> = pods(body)
            .into_iter()
            .flat_map(needs)
            .filter(|need| matches!(need.kind, "Secret" | "ConfigMap"))
            .map(|need| need.name)
            .collect();
        let is_separator = |character: char| !character.is_ascii_alphanumeric() && !"-.".contains(character);
        for (key, text) in instructions(body) {
            for line in text.lines() {
                let context = format!("{key} {line}").to_lowercase().replace(['-', '_'], "");
                let words =
                    line.split(is_separator).filter(|word| !needed.contains(*word)).map(str::to_owned);
                if SIGNS.iter().any(|sign| context.contains(sign)) {
                    self.beside_a_sign.extend(words);
                } else if !context.contains("host") {
                    self.words.extend(words);
                }
            }
        }
    }

    pub fn tell_to_create(&self, name: &str) -> bool {
        self.beside_a_sign.contains(name) || (self.words.contains(name) && !self.other_names.contains(name))
    }
}

/// The Secret that a custom resource is there to have made, as a `Certificate` or an `ExternalSecret` is. Other fields
/// mostly name one that the resource needs.
pub(super) fn ordered_secret(body: &Value) -> Option<&str> {
    let (kind, spec) = (Kind::of(body), &body["spec"]);
    if !kind.is_extension() {
        None
    } else if kind.name.ends_with("Secret") {
        let places = ["/target/name", "/destination/name", "/template/metadata/name", "/secretName"];
        places.into_iter().find_map(|place| spec.pointer(place)?.as_str()).or(Some(body.name()))
    } else {
        let of_certificate = spec["secretName"].as_str().filter(|_| kind.name.contains("Cert"));
        of_certificate.or(spec["writeConnectionSecretToRef"]["name"].as_str())
    }
}

fn pods(body: &Value) -> [&Value; 3] {
    [body, &body["spec"]["template"], &body["spec"]["jobTemplate"]["spec"]["template"]]
}

/// The texts of an object that can tell a program what to create, each after its key: arguments, variables, settings,
/// annotations, a role's `resourceNames`, and all of a custom resource.
fn instructions(body: &Value) -> Vec<(&str, &str)> {
    let mut parts = vec![("", &body["metadata"]["annotations"])];
    if Kind::of(body).is_extension() {
        parts.push(("", &body["spec"]));
    } else if body["kind"] == "ConfigMap" {
        parts.push(("", &body["data"]));
    }
    parts.extend(body["rules"].items().iter().map(|rule| ("resourceNames", &rule["resourceNames"])));
    parts.extend(body["spec"]["tls"].items().iter().map(|certificate| ("tls", &certificate["secretName"])));
    for container in pods(body).into_iter().flat_map(Value::containers) {
        let words = || container["command"].items().iter().chain(container["args"].items());
        let flags = words().map(Value::text).map(|word| if word.contains('=') { "" } else { word });
        parts.extend(std::iter::once("").chain(flags).zip(words()));
        parts.extend(
            container["env"].items().iter().map(|variable| (variable["name"].text(), &variable["value"])),
        );
    }
    let mut texts = Vec::new();
    while let Some((key, part)) = parts.pop() {
        match part {
            Value::String(text) => texts.push((key, text.as_str())),
            Value::Array(items) => parts.extend(items.iter().map(|item| (key, item))),
            Value::Object(fields) => parts.extend(fields.iter().map(|(key, field)| (key.as_str(), field))),
            _ => {}
        }
    }
    texts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[rstest::rstest]
    #[case("Certificate", json!({"secretName": "tls"}), Some("tls"))]
    #[case("ExternalSecret", json!({"target": {"name": "login"}}), Some("login"))]
    #[case("SealedSecret", json!({}), Some("own"))]
    #[case("Database", json!({"secretName": "login"}), None)]
    fn a_resource_orders(#[case] kind: &str, #[case] spec: Value, #[case] secret: Option<&str>) {
        let resource =
            json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "own"}, "spec": spec});
        assert_eq!(ordered_secret(&resource), secret);
    }

    #[rstest::rstest]
    #[case::an_argument(json!({"args": ["--target=login"]}), "login", true)]
    #[case::a_longer_word(json!({"args": ["--target=login-2"]}), "login", false)]
    #[case::a_host(json!({"env": [{"name": "DB_HOST", "value": "elsewhere"}]}), "elsewhere", false)]
    #[case::a_service(json!({"args": ["--target=db"]}), "db", false)]
    #[case::its_own_account(json!({"args": ["--secret=maker"]}), "maker", true)]
    #[case::a_host_that_is_a_secret_too(json!({"args": ["--secret-name", "db"]}), "db", true)]
    #[case::its_own_need(json!({"args": ["--secret=login"], "envFrom": [{"secretRef": {"name": "login"}}]}), "login", false)]
    fn evidence_is(#[case] container: Value, #[case] name: &str, #[case] counts: bool) {
        let mut mentions = Mentions::default();
        mentions.add(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}}));
        mentions.add(&json!({"apiVersion": "v1", "kind": "Pod", "spec": {"serviceAccountName": "maker", "containers": [container]}}));
        assert_eq!(mentions.tell_to_create(name), counts);
    }
}
