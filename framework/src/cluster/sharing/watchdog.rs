//! Deletes a cluster that nobody has used for a while.
//!
//! The watchdog is the current program started again, so nothing has to be installed. A variable
//! turns it aside before `main`, which a test harness does not let a library do any other way.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::json;
use super::lock::{self, Access};
use crate::cluster::kind::engine::Engine;
use crate::cluster::messages::announce;
use crate::{Context, Result, settings};

const ROLE: &str = "KINDTEST_WATCHDOG_FOR";
/// How long a kept namespace keeps its cluster alive.
const LONGEST_KEEP: Duration = Duration::from_hours(24);

/// `used.json`. Its modification time is the last use.
#[derive(Serialize, Deserialize)]
struct Used {
    engine: Engine,
    idle_ms: Option<u64>,
}

/// Notes a use of the cluster, and starts a watchdog unless there is one.
pub(super) fn ensure(folder: &Folder, engine: Engine) -> Result {
    let settings = settings::get()?;
    let idle_ms = settings.idle.map(|idle| u64::try_from(idle.as_millis()).unwrap_or(u64::MAX));
    json::write(&folder.file("used.json"), &Used { engine, idle_ms })?;
    if idle_ms.is_some()
        && lock::try_acquire(&folder.lock("watchdog"), Access::Exclusive)?.is_some()
        && let Err(error) = spawn(folder, &settings.home)
    {
        announce(&format!("cluster {} will not be deleted when idle: {error}", folder.name));
    }
    Ok(())
}

fn spawn(folder: &Folder, home: &Path) -> std::io::Result<()> {
    // Keeps the linker from dropping the entry point.
    std::hint::black_box(&BEFORE_MAIN);
    let mut command = std::process::Command::new(std::env::current_exe()?);
    // Should the variable go unheeded, no program accepts this flag.
    command.arg0("kindtest-watchdog").arg(format!("--watchdog-for={}", folder.name));
    command.env(ROLE, &folder.name).env("KINDTEST_HOME", home).current_dir("/");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    std::thread::Builder::new().spawn(move || child.wait()).map(drop)
}

#[used]
#[allow(
    unsafe_code,
    reason = "the loader calls the functions in this section, and this one takes no arguments"
)]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    if let Ok(name) = std::env::var(ROLE) {
        detach();
        std::process::exit(i32::from(Folder::new(&name).and_then(|folder| guard(&folder)).is_err()));
    }
}

/// Leaves the test's session, and closes what a shell or make passed down without close-on-exec.
fn detach() {
    let _ = rustix::process::setsid();
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is closed by now.
    for descriptor in
        open.into_iter().filter(|it| *it > 2 && std::fs::symlink_metadata(format!("/dev/fd/{it}")).is_ok())
    {
        #[allow(unsafe_code, reason = "before main, nothing in this process owns an inherited descriptor")]
        // SAFETY: see the reason above; the descriptor was just seen to be open.
        unsafe {
            rustix::io::close(descriptor);
        }
    }
}

fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn guard(folder: &Folder) -> Result {
    let (duty_path, use_path, used_path) =
        (folder.lock("watchdog"), folder.lock("use"), folder.file("used.json"));
    // Whoever checks for a watchdog holds this lock for an instant.
    let mut tries = (0..50).map(|_| {
        std::thread::sleep(lock::RETRY);
        lock::try_acquire(&duty_path, Access::Exclusive)
    });
    let Some(duty) = tries.find_map(Result::transpose).transpose()? else { return Ok(()) };
    let usage = lock::open(&use_path)?;
    let is_current =
        |file: &File, path: &Path| Some(file.metadata().ok()?.ino() == path.metadata().ok()?.ino());
    let (mut terms, mut last_use) = (None, SystemTime::now());
    // `kindtest down` dismisses the watchdog by removing its lock file.
    while is_current(&duty, &duty_path) == Some(true) && is_current(&usage, &use_path) == Some(true) {
        let is_free = lock::try_lock(&usage, &use_path, Access::Exclusive)?;
        terms = json::read(&used_path)?.or(terms);
        let Some(Used { engine, idle_ms: Some(idle_ms) }) = terms else { return Ok(()) };
        let idle = Duration::from_millis(idle_ms);
        if !is_free {
            last_use = SystemTime::now();
        }
        let unused = last_use.elapsed().unwrap_or_default().min(age(&used_path).unwrap_or(Duration::MAX));
        let mut kept = std::fs::read_dir(folder.file("kept")).into_iter().flatten().flatten();
        if is_free
            && unused >= idle
            && !kept.any(|mark| age(&mark.path()).is_some_and(|age| age < LONGEST_KEEP))
        {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let deleted = runtime.block_on(
                folder.delete_cluster(&Context::new().with_timeout(Duration::from_mins(2)), engine),
            );
            // Before the cluster's lock, so that its next user sees that there is no watchdog.
            drop(duty);
            return deleted;
        }
        usage.unlock()?;
        std::thread::sleep((idle / 4).clamp(Duration::from_millis(100), Duration::from_secs(5)));
    }
    Ok(())
}
