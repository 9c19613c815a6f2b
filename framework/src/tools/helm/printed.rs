//! Reads the objects that Helm prints.

use std::collections::HashSet;

use crate::manifest::Document;
use crate::{Manifest, Result};

pub(super) fn documents(printed: &str) -> Result<Vec<Document>> {
    // Helm may begin with lines about the chart that it has pulled.
    let is_notice = |line: &&str| line.starts_with("Pulled: ") || line.starts_with("Digest: ");
    let text = printed.lines().skip_while(is_notice).collect::<Vec<_>>().join("\n");
    Manifest::text(text).nameless().allow_other_namespaces().documents_if_any()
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

    #[test]
    fn no_file_of_definitions_is_lost() {
        let forms = [YAML, SORTED_OTHERWISE, MARKED, JSON];
        for (first, second) in forms.iter().flat_map(|first| forms.map(|second| (first, second))) {
            let printed =
                format!("Pulled: it\n{}\n{}", first.replace("NAME", "a"), second.replace("NAME", "b"));
            let documents = super::documents(&super::separated(&printed)).unwrap();
            assert_eq!(
                documents.iter().map(|it| it.body.name()).collect::<Vec<_>>(),
                ["a", "b"],
                "{printed}"
            );
        }
    }
}
