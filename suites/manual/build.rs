//! Makes a module of each Rust example. Doctests would not do: they leave out the bodies of tests.

use std::fmt::Write;
use std::path::{Path, PathBuf};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages = vec![PathBuf::from("../../README.md")];
    for entry in std::fs::read_dir("../../docs")? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|it| it == "md")));
    }
    let mut modules = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        for (number, rest) in std::fs::read_to_string(&page)?.split("```rust\n").enumerate().skip(1) {
            let example = rest.split("```").next().unwrap_or_default();
            let _ = writeln!(modules, "mod {name}_{number} {{\nuse super::*;\n{example}}}");
        }
    }
    std::fs::write(Path::new(&std::env::var_os("OUT_DIR").unwrap_or_default()).join("examples.rs"), modules)
}
