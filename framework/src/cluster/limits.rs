//! The kernel's limits that nodes and tests run into.

use rustix::process::{Resource, getrlimit};

use crate::Result;
use crate::host::descriptors;
use crate::host::messages::unusable;

/// Each watch and each followed log takes a file.
const FEWEST_FILES: u64 = 256;
/// The kernel's own defaults, which are enough for one node.
const FEWEST_INOTIFY: (u64, u64) = (128, 8192);
/// What kind's list of known issues asks for.
const AMPLE_INOTIFY: (u64, u64) = (512, 524_288);

pub(super) fn open_files() -> Result<String> {
    descriptors::raise_limit();
    let Some(limit) = getrlimit(Resource::Nofile).current else { return Ok("no limit".to_owned()) };
    let found = format!("a process may open {limit} files");
    if limit < FEWEST_FILES {
        return Err(unusable(found).advise(format!("raise `ulimit -n` to at least {FEWEST_FILES}")));
    }
    Ok(found)
}

/// `None` where the nodes run on another kernel, as on macOS.
pub(super) fn inotify() -> Option<Result<String>> {
    let read = |name: &str| {
        std::fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{name}")).ok()?.trim().parse().ok()
    };
    Some(judge_inotify(read("instances")?, read("watches")?))
}

fn judge_inotify(instances: u64, watches: u64) -> Result<String> {
    let found = format!("{instances} instances and {watches} watches");
    let raise = format!(
        "run `sudo sysctl fs.inotify.max_user_instances={} fs.inotify.max_user_watches={}`",
        instances.max(AMPLE_INOTIFY.0),
        watches.max(AMPLE_INOTIFY.1)
    );
    if instances < FEWEST_INOTIFY.0 || watches < FEWEST_INOTIFY.1 {
        Err(unusable(format!("{found} are too few for a node")).advise(raise))
    } else if instances < AMPLE_INOTIFY.0 {
        Ok(format!("{found}; for several nodes or many pods, {raise}"))
    } else {
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_inotify_instances_get_advice_and_too_few_fail() {
        assert_eq!(judge_inotify(1024, 65536).unwrap(), "1024 instances and 65536 watches");
        let advice = "max_user_instances=512 fs.inotify.max_user_watches=1000000`";
        assert!(judge_inotify(128, 1_000_000).unwrap().ends_with(advice));
        assert!(judge_inotify(64, 1_000_000).unwrap_err().to_string().contains(advice));
    }
}
