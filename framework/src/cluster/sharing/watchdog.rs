//! Deletes a cluster that nobody has used for a while.
//!
//! The watchdog is the current program started again, so nothing has to be installed. It takes over
//! before `main`, since a test harness gives a library no other chance to.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::base::settings;
use crate::cluster::kind::engine::Engine;
use crate::host::lock::{self, Access};
use crate::host::messages::announce;
use crate::host::state_file;
use crate::{Context, Result};

/// The path of the cluster's watchdog lock. A process is the watchdog only if it also has that very file
/// as its standard input, so no value of the variable alone keeps a program from running.
const LOCK_VARIABLE: &str = "KINDTEST_WATCHDOG_FOR";
const LOCK: &str = "watchdog";
/// How long a kept namespace keeps its cluster alive.
const LONGEST_KEEP: Duration = Duration::from_hours(24);

/// `used.json`. Its modification time is the last use.
#[derive(Serialize, Deserialize)]
struct Used {
    engine: Engine,
    /// How long the cluster may go unused. `None` is for ever.
    idle_ms: Option<u64>,
}

/// Notes a use of the cluster, and starts a watchdog unless there is one.
pub(super) fn ensure(folder: &Folder, engine: Engine) -> Result {
    let settings = settings::get()?;
    let idle_ms = settings.idle.map(|idle| u64::try_from(idle.as_millis()).unwrap_or(u64::MAX));
    state_file::write(&folder.file("used.json"), &Used { engine, idle_ms })?;
    if idle_ms.is_some()
        && let Some(lock) = lock::try_acquire(&folder.lock(LOCK), Access::Exclusive)?
        && let Err(error) = spawn(folder, &settings.home, lock)
    {
        announce(&format!("cluster {} will not be deleted when idle: {error}", folder.name));
    }
    Ok(())
}

/// The watchdog inherits the lock, so there is never a second one.
fn spawn(folder: &Folder, home: &Path, lock: File) -> std::io::Result<()> {
    // Keeps the linker from dropping the entry point.
    std::hint::black_box(&BEFORE_MAIN);
    let mut command = std::process::Command::new(std::env::current_exe()?);
    // Should the program reach its `main` after all, this unknown flag stops it.
    command.arg0("kindtest-watchdog").arg(format!("--watchdog-for={}", folder.name));
    command.env(LOCK_VARIABLE, folder.lock(LOCK)).env("KINDTEST_HOME", home).current_dir("/");
    // It leaves the test's session, and does not inherit the pipes and locks that a shell or make has
    // passed down. Whoever waits for those would otherwise wait for the watchdog.
    let detach = || {
        close_fds::set_fds_cloexec(3, &[]);
        Ok(rustix::process::setsid().map(drop)?)
    };
    #[allow(unsafe_code, reason = "std has no safe way to do either between fork and exec")]
    // SAFETY: both calls are async-signal-safe, and neither closes a descriptor.
    unsafe {
        command.pre_exec(detach);
    }
    let mut child = command.stdin(lock).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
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
    if let Some((cluster, lock)) = inherited_lock() {
        std::process::exit(i32::from(
            Folder::new(&cluster).and_then(|folder| watch(&folder, &lock)).is_err(),
        ));
    }
}

/// The cluster's name and its watchdog lock, if `spawn` has started this process.
fn inherited_lock() -> Option<(String, File)> {
    let path = PathBuf::from(std::env::var_os(LOCK_VARIABLE)?);
    let stdin = File::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    let cluster = path.file_stem()?.to_str()?.to_owned();
    (path.extension()? == LOCK && is_at(&stdin, &path)).then_some((cluster, stdin))
}

/// Whether the path leads to this open file.
fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
    file.metadata().is_ok_and(|open| path.metadata().is_ok_and(|named| identity(open) == identity(named)))
}

fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn has_kept_namespace(folder: &Folder) -> bool {
    lock::files_in(&folder.file("kept")).any(|mark| age(&mark).is_some_and(|age| age < LONGEST_KEEP))
}

fn watch(folder: &Folder, own_lock: &File) -> Result {
    let (use_path, used_path) = (folder.lock("use"), folder.file("used.json"));
    let use_lock = lock::open(&use_path)?;
    let (mut used, mut last_seen_in_use) = (None, SystemTime::now());
    // `kindtest down` dismisses the watchdog by removing its lock file.
    while is_at(own_lock, &folder.lock(LOCK)) && is_at(&use_lock, &use_path) {
        let is_free = lock::try_lock(&use_lock, &use_path, Access::Exclusive)?;
        // The file is missing while the cluster is being replaced.
        used = state_file::read(&used_path)?.or(used);
        let Some(Used { engine, idle_ms: Some(idle_ms) }) = used else { return Ok(()) };
        let idle = Duration::from_millis(idle_ms);
        if !is_free {
            last_seen_in_use = SystemTime::now();
        }
        let unused =
            last_seen_in_use.elapsed().unwrap_or_default().min(age(&used_path).unwrap_or(Duration::MAX));
        if is_free && unused >= idle && !has_kept_namespace(folder)
            // The kind of a killed process may still be creating nodes.
            && let Some(_creating) = lock::try_acquire(&folder.lock("create"), Access::Exclusive)?
        {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let deleted = runtime.block_on(
                folder.delete_cluster(&Context::new().with_timeout(Duration::from_mins(2)), engine),
            );
            // Released before the cluster's lock, so that its next user sees that there is no watchdog.
            own_lock.unlock()?;
            return deleted;
        }
        use_lock.unlock()?;
        std::thread::sleep((idle / 4).clamp(Duration::from_millis(100), Duration::from_secs(5)));
    }
    Ok(())
}
