//! Stops a build for Windows with one message. A `compile_error!` would be lost among the errors that follow.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_UNIX").is_none() {
        println!("cargo::error=kindtest needs Linux or macOS. On Windows, build and run the tests in WSL 2.");
    }
}
