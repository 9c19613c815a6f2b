//! Images made without a registry or a build tool.

use std::fs;
use std::path::Path;

use crate::node;

/// Makes a local image out of programs of this machine, with their libraries, and text files.
pub fn build(name: &str, programs: &[&Path], files: &[(&str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    fs::create_dir(&root).unwrap();
    for program in programs {
        fs::copy(program, root.join(program.file_name().unwrap())).unwrap();
        let libraries = duct::cmd!("ldd", program).read().unwrap();
        for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
            fs::create_dir_all(root.join(library).parent().unwrap()).unwrap();
            fs::copy(Path::new("/").join(library), root.join(library)).unwrap();
        }
    }
    for (file, text) in files {
        fs::write(root.join(file), text).unwrap();
    }
    let archive = folder.path().join("root.tar");
    duct::cmd!("tar", "-C", &root, "-cf", &archive, ".").run().unwrap();
    duct::cmd!(node::engine(), "import", &archive, name).stdout_null().stderr_null().run().unwrap();
}

/// Removes a local image.
pub fn remove(name: &str) {
    node::run(&["rmi", name]);
}
