//! Reads the objects that Helm prints.

use std::collections::HashSet;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::Result;
use crate::manifest::{Document, printed_by_helm};

/// As `printed_by_helm`, with a digest in place of each CRD's schemas. Those can be megabytes, and only the server reads them.
pub(super) fn skimmed(printed: &str) -> Result<Vec<Document>> {
    let (mut text, mut lines) = (String::new(), printed.lines().peekable());
    let indent = |line: &str| line.len() - line.trim_start().len();
    while let Some(line) = lines.next() {
        text.push_str(line);
        if line.trim() == "openAPIV3Schema:" {
            let mut digest = DefaultHasher::new();
            while let Some(inner) = lines.next_if(|it| it.trim().is_empty() || indent(it) > indent(line)) {
                inner.hash(&mut digest);
            }
            let _ = write!(text, " {{digest: '{:x}'}}", digest.finish());
        }
        text.push('\n');
    }
    // An anchor may have been within a schema.
    printed_by_helm(&text).or_else(|_| printed_by_helm(printed))
}

/// Parts what `helm template --include-crds` prints into the files of `crds/`, and the rest.
pub(super) fn by_folder(printed: &str) -> (String, String) {
    const HEADING: &str = "\n---\n# Source: ";
    let (mut definitions, mut others) = (String::new(), String::new());
    for file in format!("\n{printed}").split(HEADING).skip(1) {
        let mut path: Vec<_> = file.lines().next().unwrap_or_default().split('/').collect();
        // A chart's name comes first, and a subchart's after `charts`. Either may be `crds` too.
        while path.len() > 2 && path[1] == "charts" {
            path.drain(..2);
        }
        let is_definition = matches!(path[..], [_, "crds", _, ..] | ["crds", _]);
        let part = if is_definition { &mut definitions } else { &mut others };
        part.extend([HEADING, file]);
    }
    (definitions, others)
}

/// Has `edit` change the objects among what Helm has rendered. Those for which it returns false stay as they were written,
/// and those that it sets to null are left out.
pub(super) fn edited(rendered: &str, edit: impl Fn(&mut Value) -> bool) -> String {
    let edit_one = |text: &str| {
        // Parsing a large CRD takes seconds.
        let may_change = !text.contains("openAPIV3Schema") || text.contains("conversionReviewVersions");
        let mut objects = printed_by_helm(Some(text).filter(|_| may_change)?).ok()?;
        let edits = objects.iter_mut().filter_map(|it| edit(&mut it.body).then_some(())).count();
        let source = text.lines().find(|line| line.starts_with("# Source: ")).unwrap_or("#");
        let texts: Vec<_> = objects
            .iter()
            .filter(|it| !it.body.is_null())
            .map(|it| format!("\n{source}\n{:#}\n", it.body))
            .collect();
        (edits > 0).then(|| texts.join("---"))
    };
    let texts: Vec<_> =
        rendered.split("\n---").map(|text| edit_one(text).unwrap_or_else(|| text.to_owned())).collect();
    texts.join("\n---")
}

/// Helm 3 prints the files of `crds/` with no `---` between them. A file begins where a top-level key comes
/// for the second time, or where JSON begins or has ended.
pub(super) fn separated(files: &str) -> String {
    let (mut text, mut keys) = (String::new(), HashSet::new());
    for line in files.lines().map(|line| line.trim_start_matches('\u{feff}')) {
        let key = if line.starts_with('{') { Some("{") } else { line.split_once(':').map(|(key, _)| key) };
        if line.starts_with("---") {
            keys.clear();
        } else if let Some(key @ ("{" | "apiVersion" | "kind" | "metadata" | "spec")) = key {
            if keys.contains(key) || keys.contains("{") || (key == "{" && !keys.is_empty()) {
                text.push_str("---\n");
                keys.clear();
            }
            keys.insert(key);
        }
        text.extend([line, "\n"]);
    }
    text
}

#[cfg(test)]
mod tests {
    use crate::timeline::Object;

    const YAML: &str = "# One.\napiVersion: v1\nkind: A\nmetadata:\n  name: NAME\nspec:\n  kind: B\n";
    const SORTED_OTHERWISE: &str = "\u{feff}kind: A\r\nmetadata: {name: NAME}\r\napiVersion: v1\r\n";
    const MARKED: &str = "---\napiVersion: v1\nkind: A\nmetadata: {name: NAME}\n";
    const JSON: &str =
        "{\n  \"apiVersion\": \"v1\", \"kind\": \"A\",\n  \"metadata\": {\"name\": \"NAME\"}\n}\n";

    #[rstest::rstest]
    #[case("shop/crds/a.yaml", true)]
    #[case("crds/a.yaml", true)]
    #[case("shop/charts/crds/crds/v1/a.yaml", true)]
    #[case("shop/templates/crds/a.yaml", false)]
    #[case("shop/charts/crds/templates/a.yaml", false)]
    #[case("crds/templates/a.yaml", false)]
    fn a_definition_is_known_by_its_folder(#[case] path: &str, #[case] is_definition: bool) {
        let (definitions, others) =
            super::by_folder(&format!("Pulled: it\n---\n# Source: {path}\n{YAML}{MARKED}"));
        let counts = [definitions, others].map(|text| super::printed_by_helm(&text).unwrap().len());
        assert_eq!(counts, if is_definition { [2, 0] } else { [0, 2] });
    }

    #[test]
    fn only_what_is_edited_is_written_anew() {
        let set = |name| {
            format!("---\n# Source: a\napiVersion: v1\nkind: DaemonSet\nmetadata: {{name: {name}}} # mine\n")
        };
        let rename = |body: &mut serde_json::Value| {
            let is_it = body.name() == "b";
            body["metadata"]["name"] = "edited".into();
            is_it
        };
        let text = super::edited(&["a", "b", "c"].map(set).concat(), rename);
        let names: Vec<_> =
            super::printed_by_helm(&text).unwrap().iter().map(|it| it.body.name().to_owned()).collect();
        assert_eq!(
            (names, text.matches("# mine").count()),
            (["a", "edited", "c"].map(String::from).into(), 2)
        );
    }

    #[test]
    fn no_file_of_definitions_is_lost() {
        let forms = [YAML, SORTED_OTHERWISE, MARKED, JSON];
        for (first, second) in forms.iter().flat_map(|first| forms.map(|second| (first, second))) {
            let printed =
                format!("Pulled: it\n{}\n{}", first.replace("NAME", "a"), second.replace("NAME", "b"));
            let documents = super::printed_by_helm(&super::separated(&printed)).unwrap();
            assert_eq!(
                documents.iter().map(|it| it.body.name()).collect::<Vec<_>>(),
                ["a", "b"],
                "{printed}"
            );
        }
    }
}
