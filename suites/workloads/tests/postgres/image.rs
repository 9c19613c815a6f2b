//! An image of the PostgreSQL that this machine has from Debian's package.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use support::{image, node};

pub const IMAGE: &str = "localhost/postgres-for-tests:1";
pub const USER: u32 = 999;
const PROGRAMS: [&str; 7] = ["postgres", "initdb", "psql", "pg_isready", "pg_dump", "pg_restore", "createdb"];

/// Builds it unless the engine has it.
pub fn build() {
    let lock = File::create(std::env::current_exe().unwrap().with_file_name("postgres.lock")).unwrap();
    lock.lock().unwrap();
    if !node::run(&["images", "--quiet", IMAGE]).is_empty() {
        return;
    }
    let versions = fs::read_dir("/usr/lib/postgresql").expect("the package postgresql is installed");
    let home = versions
        .map(|entry| entry.unwrap().path())
        .filter(|home| home.join("bin/postgres").exists())
        .max()
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap());

    fs::create_dir_all(root.join("usr/bin")).unwrap();
    for program in PROGRAMS {
        std::os::unix::fs::symlink(home.join("bin").join(program), root.join("usr/bin").join(program))
            .unwrap();
    }
    let programs = PROGRAMS.map(|program| home.join("bin").join(program));
    let modules = ["plpgsql.so", "dict_snowball.so"].map(|module| home.join("lib").join(module));
    let tools = ["/bin/sh", "/bin/cat", "/bin/sleep", "/usr/bin/locale"].map(PathBuf::from);
    for file in programs.iter().chain(&modules).chain(&tools) {
        image::copy_with_libraries(file, &inside(file), &root);
    }
    for data in [Path::new("/usr/share/postgresql"), Path::new("/usr/share/zoneinfo")] {
        fs::create_dir_all(inside(data)).unwrap();
        duct::cmd!("cp", "-R", data.join("."), inside(data)).run().unwrap();
    }
    fs::create_dir(root.join("etc")).unwrap();
    fs::write(root.join("etc/passwd"), format!("postgres:x:{USER}:{USER}::/:/bin/sh\n")).unwrap();
    image::import(IMAGE, &root);
}
