//! Who is waiting for a processor. Only Linux tells; elsewhere nobody seems to be.

use std::fs::{read_dir, read_to_string};

/// Whether a thread of the process or of its descendants is running, waits for its turn or for a disk, or is stopped.
pub(crate) fn is_at_work(process: u32) -> bool {
    read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten().any(|thread| {
        let read = |file: &str| read_to_string(thread.path().join(file)).unwrap_or_default();
        read("stat").rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['R', 'D', 'T']))
            || read("children").split_whitespace().flat_map(str::parse).any(is_at_work)
    })
}

/// Whether more work would only have to queue. `None` if that is not known.
pub(crate) fn is_saturated() -> Option<bool> {
    let averages = read_to_string("/proc/loadavg").ok()?;
    let runnable: usize = averages.split(' ').nth(3)?.split_once('/')?.0.parse().ok()?;
    // The thread that asks is one of them.
    Some(runnable > std::thread::available_parallelism().ok()?.get() + 1)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::host::process::Command;
    use crate::{Context, ErrorKind};

    #[rstest::rstest]
    #[case("sleep 600", false)]
    #[case("sh -c 'while :; do :; done'", true)]
    #[tokio::test]
    async fn a_process_is_at_work_if_its_child_is(#[case] child: &str, #[case] expected: bool) {
        let shell =
            Command::new("sh", ErrorKind::Other).args(["-c", &format!("{child} & echo started; wait")]);
        let running = shell.start().unwrap();
        let is_so = async || {
            let has_started = !running.printed().0.is_empty();
            Ok((has_started && (0..100).all(|_| is_at_work(running.id()) == expected)).then_some(()))
        };
        let context = Context::new().with_timeout(Duration::from_mins(1));
        context.poll("that", Duration::from_millis(10), is_so).await.unwrap();
    }
}
