//! A chart's `.helmignore`.

use std::path::Path;

use regex::Regex;

use crate::manifest::read_file;

/// Whether Helm leaves that file of the chart out. With an exception among the patterns no file counts as left out, since
/// Helm reads those in a way of its own, and a chart had better be run in vain than not at all.
pub(super) fn is_ignored(chart: &Path, file: &Path) -> bool {
    let text = read_file(&chart.join(".helmignore")).unwrap_or_default();
    let mut patterns =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with('#'));
    !patterns.clone().any(|pattern| pattern.starts_with('!'))
        && patterns.any(|pattern| !pattern.is_empty() && covers(pattern, &file.to_string_lossy()))
}

fn covers(pattern: &str, file: &str) -> bool {
    let end = if pattern.ends_with('/') { "/" } else { "(/|$)" };
    let pattern = pattern.trim_end_matches('/');
    let start = if pattern.contains('/') { "^" } else { "(^|/)" };
    let glob = regex::escape(pattern.trim_start_matches('/')).replace(r"\*", "[^/]*").replace(r"\?", "[^/]");
    Regex::new(&format!("{start}{glob}{end}")).is_ok_and(|pattern| pattern.is_match(file))
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("*.md", "docs/a.md", true)]
    #[case("*.md", "a.mdx", false)]
    #[case("ci/", "ci/a-values.yaml", true)]
    #[case("ci/", "ci", false)]
    #[case("/tests", "templates/tests/a.yaml", false)]
    #[case("tests", "templates/tests/a.yaml", true)]
    #[case("templates/?.yaml", "templates/a.yaml", true)]
    fn a_pattern_covers(#[case] pattern: &str, #[case] file: &str, #[case] covers: bool) {
        assert_eq!(super::covers(pattern, file), covers);
    }
}
