//! Images made without a registry or a build tool.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::node;

/// Makes a local image out of programs of this machine, with their libraries, and text files.
pub fn build(name: &str, programs: &[&Path], files: &[(&str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    fs::create_dir(&root).unwrap();
    for program in programs {
        copy_with_libraries(program, &root.join(program.file_name().unwrap()), &root);
    }
    for (file, text) in files {
        fs::write(root.join(file), text).unwrap();
    }
    import(name, &root);
}

/// Copies a program to `target`, and its libraries to their places under `root`.
pub fn copy_with_libraries(program: &Path, target: &Path, root: &Path) {
    let libraries = duct::cmd!("ldd", program).read().unwrap();
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    for (from, to) in
        libraries.map(|path| (Path::new(path), root.join(&path[1..]))).chain([(program, target.to_owned())])
    {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    }
}

/// Makes a local image of that folder, and leaves an archive beside it.
pub fn import(name: &str, root: &Path) {
    let archive = root.with_extension("tar");
    duct::cmd!("tar", "-C", root, "-cf", &archive, ".").run().unwrap();
    duct::cmd!(node::engine(), "import", &archive, name).stdout_null().stderr_null().run().unwrap();
}

/// Writes what `docker save` writes for a pulled image with the containerd store: an index of two platforms,
/// and the content of only this machine's. Its one layer has the file `/content`.
pub fn save_one_of_two_platforms(name: &str, content: &str, archive: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let blobs = folder.path().join("blobs/sha256");
    fs::create_dir_all(&blobs).unwrap();
    let blob = |media_type: &str, bytes: Vec<u8>| {
        let sum = duct::cmd!("sha256sum").stdin_bytes(bytes.clone()).read().unwrap();
        fs::write(blobs.join(&sum[..64]), &bytes).unwrap();
        let media_type = format!("application/vnd.oci.image.{media_type}");
        json!({"mediaType": media_type, "digest": format!("sha256:{}", &sum[..64]), "size": bytes.len()})
    };
    let document = |kind: &str, value: Value| blob(&format!("{kind}.v1+json"), value.to_string().into());
    fs::write(folder.path().join("content"), content).unwrap();
    let tar = duct::cmd!("tar", "-C", folder.path(), "-cf", "-", "content").stdout_capture().run().unwrap();
    let layer = blob("layer.v1.tar", tar.stdout);

    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let rootfs = json!({"type": "layers", "diff_ids": [layer["digest"]]});
    let config = document("config", json!({"os": "linux", "architecture": architecture, "rootfs": rootfs}));
    let mut ours = document("manifest", json!({"schemaVersion": 2, "config": config, "layers": [layer]}));
    ours["platform"] = json!({"os": "linux", "architecture": architecture});
    let mut absent = ours.clone();
    absent["digest"] = format!("sha256:{}", "0".repeat(64)).into();
    absent["platform"]["architecture"] = "s390x".into();
    let mut index = document("index", json!({"schemaVersion": 2, "manifests": [ours, absent]}));
    index["annotations"] = json!({"io.containerd.image.name": format!("docker.io/library/{name}")});
    fs::write(
        folder.path().join("index.json"),
        json!({"schemaVersion": 2, "manifests": [index]}).to_string(),
    )
    .unwrap();
    fs::write(folder.path().join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
    duct::cmd!("tar", "-C", folder.path(), "-cf", archive, "oci-layout", "index.json", "blobs")
        .run()
        .unwrap();
}

/// Removes a local image.
pub fn remove(name: &str) {
    node::run(&["rmi", name]);
}
