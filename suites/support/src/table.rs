//! Reads the `expected.tsv` of a folder of `fixtures/`. The library's replay tier includes this file too.

use std::path::Path;

/// What `kindtest run` should say of one case.
pub struct Row {
    /// The name of a file or folder, and any flags.
    pub command: String,
    /// The exit code.
    pub code: i32,
    /// Texts that the output must contain, or must not where they start with `!`.
    pub texts: Vec<String>,
}

/// Those of that folder.
pub fn rows(folder: &Path) -> Vec<Row> {
    let row = |line: &str| {
        let mut columns = line.split('\t').map(str::to_owned);
        Row {
            command: columns.next().unwrap(),
            code: columns.next().unwrap().parse().unwrap(),
            texts: columns.collect(),
        }
    };
    let table = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    table.lines().filter(|line| !line.starts_with('#')).map(row).collect()
}

impl Row {
    /// Asserts that the output has the texts that it must have, and none of the others.
    #[track_caller]
    pub fn assert_texts(&self, output: &str) {
        for text in &self.texts {
            let is_wanted = !text.starts_with('!');
            assert_eq!(output.contains(text.trim_start_matches('!')), is_wanted, "{text:?} in:\n{output}");
        }
    }
}
