//! Who is waiting for a processor. Only Linux tells; elsewhere nobody seems to be.

use std::fs::{read_dir, read_to_string};
use std::time::Duration;

/// Whether a thread of the process or of its descendants is running, waits for its turn or for a disk, or is stopped.
pub(crate) fn is_at_work(process: u32) -> bool {
    read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten().any(|thread| {
        let read = |file: &str| read_to_string(thread.path().join(file)).unwrap_or_default();
        read("stat").rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['R', 'D', 'T']))
            || read("children").split_whitespace().flat_map(str::parse).any(is_at_work)
    })
}

/// Whether the processors are idle for a tenth of the next `period`. `None` if that is not known.
pub(crate) async fn has_spare_time(period: Duration) -> Option<bool> {
    let before = ticks();
    tokio::time::sleep(period).await;
    let (before, after) = before.zip(ticks())?;
    Some(10 * after.idle.saturating_sub(before.idle) >= after.all.saturating_sub(before.all))
}

struct Ticks {
    idle: u64,
    all: u64,
}

fn ticks() -> Option<Ticks> {
    let statistics = read_to_string("/proc/stat").ok()?;
    let counts: Vec<u64> = statistics.lines().next()?.split_whitespace().flat_map(str::parse).collect();
    Some(Ticks { idle: *counts.get(3)?, all: counts.iter().sum() })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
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
